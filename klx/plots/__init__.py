"""Pictures of results, in one style. A function returns its axes, or a whole figure.

Names and labels are drawn as typed, `$` included, but formulas and settings as mathematics.
Nothing here changes matplotlib's settings or picks a back end, so it works without a display.
"""

from klx.plots.canvas import panels, save
from klx.plots.curves import lines, regret
from klx.plots.grids import ratio_map, sweep_map
from klx.plots.maps import heat_map, sensitivity_map
from klx.plots.questions import stopping_times, tail
from klx.plots.runs import boxes, indices
from klx.plots.style import style_of
from klx.plots.sweeps import sweep

__all__ = [
    "boxes",
    "heat_map",
    "indices",
    "lines",
    "panels",
    "ratio_map",
    "regret",
    "save",
    "sensitivity_map",
    "stopping_times",
    "style_of",
    "sweep",
    "sweep_map",
    "tail",
]
