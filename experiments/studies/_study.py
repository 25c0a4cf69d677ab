"""What the studies share: their flags, and computing kept apart from drawing."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import klx

VERSION = 1


def final_regret(policy: Any, arms: Any, key: Any, horizon: int, runs: int) -> list[float]:
    """The mean regret at the horizon, counting the unlucky runs, and its standard error."""
    out = klx.mean_regret(policy, arms, key, horizon, runs, at=[])
    return [float(out.mean_regret[-1]), float(out.stderr[-1])]


def main(
    script: str, compute: Callable[[bool], dict], draw: Callable[[dict], Any], about: str
) -> None:
    """Write NAME.json from `compute(quick)`, and then NAME.png from that file alone."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to see that it runs")
    parser.add_argument("--redraw", action="store_true", help="draw the numbers already in --out")
    parser.add_argument("--out", type=Path, default=Path(), help="a folder; by default, this one")
    flags = parser.parse_args()
    # A quick run has files of its own, so that it never replaces a full one.
    path = flags.out / f"{Path(script).stem}{'_quick' * flags.quick}.json"
    if flags.redraw and not path.is_file():
        parser.error(f"there is no {path} to redraw")
    if not flags.redraw:
        flags.out.mkdir(parents=True, exist_ok=True)
        numbers = {"version": VERSION, "klx": klx.__version__, **compute(flags.quick)}
        path.write_text(json.dumps(numbers, default=lambda x: np.asarray(x).tolist()) + "\n")
    klx.plots.save(draw(json.loads(path.read_text())), path.with_suffix(".png"))
    print(f"{path} holds the numbers of {path.with_suffix('.png')}")
