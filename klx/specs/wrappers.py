"""The settings that put arms into an environment, scale a policy's g, or make it forget."""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
from jax.typing import ArrayLike

import klx
from klx import contrib
from klx._checks import as_floats, positive, require
from klx._errors import InputError
from klx.arms import Arms
from klx.environments import Environment
from klx.policies.base import AnyPolicy
from klx.policies.forgetting import Discounted, Restarting, SlidingWindow
from klx.policies.rescaling import Rescaled
from klx.sensitivity.paired import Scaled
from klx.sensitivity.parameters import g_of, role_in, with_g

# Each setting, and whether it holds a list.
OF_ARMS: dict[str, bool] = {
    "changes": True,
    "cvar": False,
    "plays": False,
    "cascade": False,
    "delay": False,
    "mean_delay": False,
    "batch": False,
    "batch_ends": True,
}
_FORGETTING = ("window", "discount", "restart")
OF_POLICIES: tuple[str, ...] = (*_FORGETTING, "g_scale")
_NICKNAMES = {"sw": "window=200", "d": "discount=0.99", "glr": "restart=glr"}
_RIVALS = (("plays", "cascade"), ("delay", "mean_delay"), ("batch", "batch_ends"), _FORGETTING)


def refuse_rivals(given: Collection[str]) -> None:
    """Refuse two settings of which only one can hold."""
    for names in _RIVALS:
        if len(both := [name for name in names if name in given]) > 1:
            raise InputError(f"give {both[0]} or {both[1]}, not both")


def refuse_nickname(name: str) -> None:
    """Say how to write what papers call SW-UCB, D-UCB or GLR-klUCB."""
    prefix, _, rest = name.lower().partition("-")
    if prefix in _NICKNAMES and rest:
        raise InputError(f"forgetting is a setting of a policy, as in kl-ucb:{_NICKNAMES[prefix]}")


def written(policy: AnyPolicy) -> str:
    """Write the setting by which a policy forgets, as it would follow a formula; or nothing."""
    if isinstance(policy, Restarting):
        return "; restart=glr"
    if isinstance(policy, SlidingWindow):
        return f"; window={policy.window}"
    if isinstance(policy, Discounted):
        return f"; discount={policy.discount:.12g}"
    return written(policy.policy) if isinstance(policy, Rescaled) else ""


def in_segments(
    make: Callable[..., Arms], settings: Mapping[str, object], changes: Sequence[int] | None
) -> Arms | Environment:
    """Make arms; or, if some settings have rows, a segment of arms for each row."""
    if make is contrib.rank_one:
        if changes is not None:
            raise InputError("| separates rank-one's u and v, so changing arms are built in Python")
        return make(**settings)  # type: ignore[arg-type]
    rows = {key: x for key, x in settings.items() if isinstance(x, list) and x and np.ndim(x[0])}
    counts = {len(x) for x in rows.values()}
    if not rows and changes is not None:
        raise InputError("changes needs a row of means for each segment, as in 0.9,0.5 | 0.1,0.5")
    if len(counts) > 1:
        raise InputError(f"{' and '.join(rows)} must have the same number of rows")
    if not rows:
        return make(**settings)
    for key, x in rows.items():
        if len(sizes := list(dict.fromkeys(map(len, x)))) > 1:
            raise InputError(
                f"{key}: the rows must be of equal length, but one has {sizes[0]:,} numbers and "
                f"another {sizes[1]:,}"
            )
    # A row of one number, such as a variance, is for all the arms of its segment.
    rows = {key: [row[0] if len(row) == 1 else row for row in x] for key, x in rows.items()}
    parts = [{**settings, **{key: x[i] for key, x in rows.items()}} for i in range(counts.pop())]
    return klx.environments.Changing([make(**part) for part in parts], changes)


def _require_whole(given: Mapping[str, object]) -> None:
    """Refuse a count that a grid has made fractional, and say how to round it."""
    for name in sorted(given.keys() & {"plays", "cascade", "delay", "batch", "window"}):
        rule = f"{name} must be a whole number (a formula can round it, as in {name}=floor(x))"
        require(as_floats(given[name], name), lambda x: x == np.floor(x), rule)


def in_environment(arms: Arms | Environment, given: Mapping[str, object]) -> Arms | Environment:
    """Put the arms inside each environment that the settings name."""
    _require_whole(given)
    kinds = klx.environments
    wrappers: dict[str, Callable[..., Arms | Environment]] = {
        "cvar": contrib.cvar,
        "plays": kinds.MultiplePlays,
        "cascade": kinds.Cascade,
        "delay": kinds.Delayed,
        "mean_delay": lambda arms, mean: kinds.Delayed(arms, mean_delay=mean),
        "batch": kinds.Batched,
        "batch_ends": lambda arms, ends: kinds.Batched(arms, ends=ends),
    }
    for name, wrap in wrappers.items():
        arms = wrap(arms, given[name]) if name in given else arms
    return arms


def scaled(policy: AnyPolicy, g_scale: ArrayLike) -> AnyPolicy:
    """Multiply a policy's exploration function by a constant."""
    if role_in(policy) == "index":
        raise InputError("g_scale multiplies a g, and this policy has none: drop g_scale")
    return with_g(policy, Scaled(g_of(policy), positive(g_scale, "g_scale")))


def adjusted(policy: AnyPolicy, given: Mapping[str, ArrayLike]) -> AnyPolicy:
    """Scale the g, and put the policy inside a wrapper that forgets, as the settings say."""
    _require_whole(given)
    policy = scaled(policy, given["g_scale"]) if "g_scale" in given else policy
    if "window" in given:
        return klx.policies.sliding_window(policy, given["window"])
    if "discount" in given:
        return klx.policies.discounted(policy, given["discount"])
    return klx.policies.restarting(policy) if "restart" in given else policy
