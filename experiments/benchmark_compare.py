"""Time each step of a whole `klx compare`, by the clock and in CPU time, and print its summary.

With a folder as its argument, it saves the report there. `verdicts.png` is the manual's picture.
"""

import sys
import time

import klx

G = "0.574*log+(T/(K*n))"
start, begun = time.perf_counter(), []


def note(step, share=0.0):
    if step not in begun:
        begun.append(step)
        print(f"{time.perf_counter() - start:4.0f} s, {time.process_time():4.0f} s of CPU: {step}")


folder = sys.argv[1] if sys.argv[1:] else None
found = klx.compare({G: f"kl-ucb:{G}"}, "kl-ucb++", out=folder, progress=note)
note("done")
print(found)
