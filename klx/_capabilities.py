"""What a policy or a g may offer, so that a fast or an exact path can serve it.

A capability is a method or an attribute with one of the names below. To offer one is to make the
promise that the manual's page on extending klx states, and that `klx.check_policy` tests.
"""

from typing import Any

# Each capability, and the methods on which its promise rests.
RESTS_ON = {
    # Of a policy.
    "kl_index": ("init", "seeded", "at_round", "select", "select_with_state", "update", "indices"),
    "choice_chances": ("select",),
    "select_several": ("select",),
    "needs_rewards_at_once": (),
    "wraps": ("init", "select"),
    # Of a g.
    "value_range": ("__call__",),
}


def offered(thing: object, capability: str) -> Any:
    """Return the capability, or None if the object's class lacks it or has lost it.

    A subclass loses a capability if it overrides a method on which that rests, unless it declares
    it again. A user's g or policy need have no base class of klx's, so this reads the class itself.
    """
    owner = declarer(type(thing), capability, RESTS_ON[capability])
    return None if owner is None else getattr(thing, capability)


def declarer(cls: type, name: str, methods: tuple[str, ...]) -> type | None:
    """Return the class from which `cls` has a name; None if a method was overridden since."""
    latest = next((x for x in cls.__mro__ if vars(x).keys() & {name, *methods}), object)
    return latest if name in vars(latest) else None


def overrides(instance: object, base: type, *methods: str) -> bool:
    """Say whether an object's class replaces any of these methods of its base class."""
    return any(getattr(type(instance), name) is not getattr(base, name) for name in methods)
