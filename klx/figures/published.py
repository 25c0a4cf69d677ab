"""Published values, and how far a simulation is from them.

`curves.csv` holds Figures 1 to 3 of Garivier and Cappé, "The KL-UCB Algorithm for Bounded
Stochastic Bandits and Beyond", COLT 2011 (PMLR 19): the mean pulls of the worse arm for the first,
and mean regret for the others. The values were read from the figures' vector paths, and
interpolated in log time. A curve that stops early has left the chart. The paper's "MOSS" and
"CP-UCB" are matched only by variants of those policies, and go by the variants' names here.

`regrets.csv` holds final regrets from the papers that `other_papers` cites, each beside an
independent program's regret and its standard error.
"""

from pathlib import Path

import pandas as pd

TOLERANCE = "1% of the published value + 0.5 + 3 standard errors"


def rows_of(figure: str, file: str) -> pd.DataFrame:
    """Return one figure's rows of `curves.csv` or `regrets.csv`."""
    return pd.read_csv(Path(__file__).with_name(file), index_col="figure").loc[[figure]]


def beside(table: pd.DataFrame, figure: str) -> pd.DataFrame:
    """Add the column `published` to a table of policies and times; it is NaN where none is."""
    curves = rows_of(figure, "curves.csv").melt("policy", var_name="time", value_name="published")
    return table.merge(curves.astype({"time": int}), how="left")


def compared(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that have a published value, with the `share` of the tolerance used."""
    rows = table.dropna(subset="published")
    tolerance = 0.01 * rows.published + 0.5 + 3 * rows.stderr
    share = (rows["mean"] - rows.published).abs() / tolerance
    return rows.assign(share=share.fillna(float("inf")))


def worst_points(table: pd.DataFrame) -> pd.DataFrame:
    """Return, for each curve, the row of `compared` that uses the most of its tolerance."""
    rows = compared(table)
    return rows.loc[rows.groupby("policy", sort=False).share.idxmax()]
