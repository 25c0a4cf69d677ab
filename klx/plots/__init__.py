"""Pictures of results, in one style. Each function takes an optional `ax`, and returns its axes.

Names and labels are drawn as typed, `$` included, but a legend shows a formula of g as mathematics.
Nothing here changes matplotlib's settings or picks a back end, so it works without a display.
"""

from klx.plots.canvas import panels, save
from klx.plots.curves import lines, regret
from klx.plots.maps import heat_map, sensitivity_map
from klx.plots.questions import stopping_times, tail
from klx.plots.runs import boxes, indices
from klx.plots.style import style_of

__all__ = [
    "boxes",
    "heat_map",
    "indices",
    "lines",
    "panels",
    "regret",
    "save",
    "sensitivity_map",
    "stopping_times",
    "style_of",
    "tail",
]
