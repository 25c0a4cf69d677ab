"""The figures of the two talks, and of work beyond them. This module loads no JAX."""

import re

NAMES = (
    "ucb-in-action",
    "kl-bound",
    "pinsker",
    "two-arms",
    "ten-arms",
    "truncated-exponentials",
    "exponential-rewards",
    "simplex",
    "exploration-functions",
    "optimality",
    "limit",
    "ucrl",
    "changing-means",
    "several-plays",
    "cascades",
    "best-arm",
    "fragility",
    "unimodal",
    "duels",
    "information",
    "cvar",
)


def name_of(text: str) -> str:
    """Return the figure that a name or a number stands for.

    >>> name_of("Two_Arms"), name_of("3")
    ('two-arms', 'pinsker')
    """
    from klx._checks import unknown

    name = re.sub(r"[\s_]+", "-", text.strip().lower())
    name = {str(number): known for number, known in enumerate(NAMES, 1)}.get(name.lstrip("0"), name)
    if name not in NAMES:
        raise unknown("figure", text, NAMES)
    return name
