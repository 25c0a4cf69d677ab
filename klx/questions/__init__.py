"""What a sweep can ask of each policy: its regret, its draws to name the best arm, or its tail.

A question of your own is a subclass of `Question`.
"""

from klx.questions.base import Cell, Column, Panel, Point, Question, Variable
from klx.questions.catalogue import question_of
from klx.questions.selection import select
from klx.questions.versus import judged, ratios
from klx.results.statistics import Totals
from klx.results.sums import Histogram, Number

__all__ = [
    "Cell",
    "Column",
    "Histogram",
    "Number",
    "Panel",
    "Point",
    "Question",
    "Totals",
    "Variable",
    "judged",
    "question_of",
    "ratios",
    "select",
]
