"""The command line that plays one cell of a sweep again, to settle a fragile mean."""

import re
import shlex
from collections.abc import Mapping
from typing import Any


def remedy_for_fragile(
    spec: Mapping[str, Any], policy: str, instance: str, values: Mapping[str, float], horizon: int
) -> str:
    """Say how to settle a cell's mean. `spec` is as `written` gives it."""
    arms = spec["arms"][instance] if instance else spec["arms"]
    flag = "policy" if policy in spec["policy"] else "g"
    flags = {"arms": arms, flag: spec[flag][policy], "family": spec.get("family")}
    texts = {name: text for name, text in flags.items() if text is not None}
    if any(text.startswith("<") for text in texts.values()):
        return "add runs, or call klx.tail"
    # Of the built-in laws, only this one cannot be tilted.
    if re.match(r"\s*beta\s*:", arms, re.IGNORECASE):
        return "add runs"
    words = (f"--{name} {shlex.quote(_at(text, values))}" for name, text in texts.items())
    return f"settle it with: klx tail {' '.join(words)} --horizon {horizon}"


def _at(text: str, values: Mapping[str, float]) -> str:
    """The text, with each name of the grid given its value."""
    for name, value in values.items():
        number = f"{value:.15g}" if value >= 0 else f"({value:.15g})"
        # Before a setting of that name, the name is that setting. Nor is a kind's name a value.
        mark = re.search(rf"\b{name}\s*=(?!=)", text) or re.match(r".*?:|", text)
        head, rest = text[: mark.end()], text[mark.end() :]  # type: ignore[union-attr]
        text = head + re.sub(rf"(?<![\w.]){name}\b(?!\s*[(=:])", number, rest)
    return text
