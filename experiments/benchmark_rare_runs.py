"""What counting rare runs costs: the time for the same standard error, and the memory.

    python experiments/benchmark_rare_runs.py EARLIER

EARLIER is a checkout of a klx that plays plain runs alone, such as 0.2.0. Times are CPU seconds of
one core, on Linux. In a sweep, the ratio of the variances is the median over the cells.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from baseline import TEN_ARMS, TWO_ARMS, use_one_core

HERE = Path(__file__).resolve().parent
SIZES = {
    "a run": {"g": "log(t)", "runs": 4096},
    "a sweep": {"g": "c * log(t)", "runs": 256, "grid": {"c": np.linspace(0.5, 2, 256).tolist()}},
}
PROGRAM = """
import json, sys, time, klx
for spec in json.loads(sys.argv[1]):
    start = time.process_time()
    stderr = klx.sweep(spec).final_stderr.values.ravel().tolist()
    peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 2**10
    print(json.dumps([time.process_time() - start, stderr, peak]))
"""


def play(checkout: Path, means: tuple[float, ...], specs: list[dict]) -> list[list]:
    """Play the specs in one new process, and give the seconds, the errors and the peak MiB."""
    common = {"arms": f"bernoulli:{','.join(map(str, means))}", "horizon": 100_000}
    command = [sys.executable, "-Wignore", "-c", PROGRAM, json.dumps([common | x for x in specs])]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    lines = subprocess.check_output(command, cwd=checkout, env=environment).splitlines()
    return [json.loads(line) for line in lines]


def main(earlier: Path) -> None:
    for arms, means in (("two arms", TWO_ARMS), ("ten arms", TEN_ARMS)):
        specs = [spec for spec in SIZES.values() for _ in range(2)]
        before, after = (play(checkout, means, specs) for checkout in (earlier, HERE.parent))
        for name, i in zip(SIZES, (0, 2), strict=True):
            (old, old_errors, _), (new, new_errors, _) = before[i + 1], after[i + 1]
            variance = np.median(np.divide(new_errors, old_errors) ** 2)
            print(
                f"{name} on {arms}: {old:.2f} -> {new:.2f} s, variance × {variance:.2f}, so "
                f"{new / old * variance:.2f} times as long for the same error; first call "
                f"{before[i][0]:.1f} -> {after[i][0]:.1f} s",
                flush=True,
            )
    for runs in (10**5, 10**6):
        ((*_, peak),) = play(HERE.parent, TWO_ARMS, [{"horizon": 200, "runs": runs}])
        print(f"{runs:,} runs: {peak:.0f} MiB", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    use_one_core()
    main(Path(sys.argv[1]).resolve())
