"""The CPU time and the memory that `klx.arms.from_table` takes for a million rows.

The target is under 5 s, and under 400 MB above start-up. Each file is read by a fresh process,
whose peak resident memory is read from Linux's /proc.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROWS, ARMS, REWARDS = 1_000_000, 100, 1_000
# Each file's header, the form of its rows, and its settings.
FILES = {
    "two columns": ("arm,reward", "page {arm},{reward}", {}),
    "five columns": (
        "user;time;item;position;paid",
        "{row};2024-03-01 09:00:{row};page {arm};3;{reward}5",
        {"arm": "item", "reward": "paid"},
    ),
    "weights": ("arm,reward,count", "page {arm},{reward},{count}", {"weight": "count"}),
}


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 976.5625


def measure(name, path):
    from klx.arms import from_table

    before, start = megabytes("VmRSS"), time.process_time()
    arms = from_table(path, **FILES[name][2])
    seconds, peak = time.process_time() - start, megabytes("VmHWM") - before
    assert arms.probabilities.shape == (ARMS, REWARDS)
    size = Path(path).stat().st_size / 1e6
    print(f"{name}, a file of {size:.0f} MB: {seconds:.1f} s, {peak:.0f} MB above start-up")


def main():
    draws = np.random.default_rng(0).integers([ARMS, REWARDS, 5000], size=(ROWS, 3)).tolist()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rewards.csv"
        for name, (header, form, _) in FILES.items():
            rows = (
                form.format(row=row, arm=arm, reward=f"{reward / REWARDS:.3f}", count=count + 1)
                for row, (arm, reward, count) in enumerate(draws)
            )
            path.write_text("\n".join([header, *rows]))
            subprocess.run([sys.executable, __file__, name, path], check=True)


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
