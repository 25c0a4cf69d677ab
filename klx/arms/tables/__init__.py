"""Arms from a table of rewards.

`sources` opens a file or a data frame, `cells` reads the numbers in it, `layouts` counts the
rewards, `doubts` refuses what is ambiguous, and `reader` checks the settings and joins the rest.
"""

from klx.arms.tables.reader import NamedDiscrete, from_table
from klx.arms.tables.sources import ENDINGS

__all__ = ["ENDINGS", "NamedDiscrete", "from_table"]
