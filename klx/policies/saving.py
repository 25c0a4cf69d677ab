"""A policy's state as a small JSON file, so that live use can stop and go on."""

import json
import os
from pathlib import Path
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from klx._checks import quote
from klx._errors import InputError
from klx._files import as_path, read_text, write_atomically
from klx._kernels.window import Window, empty_window, pushed
from klx.policies.base import AnyPolicy, describe, method_of
from klx.policies.forgetting import ForgetfulState
from klx.policies.live import State

FORMAT, VERSION = "klx-state", 2
MOST_MEGABYTES = 500

_State = TypeVar("_State")
_Arrays = dict[str, np.ndarray]


def save_state(
    state: object, path: str | os.PathLike[str], policy: AnyPolicy | None = None
) -> None:
    """Write a policy's state with every digit. The file is replaced whole, or not at all.

    Args:
        state: What `init` or `update` returned.
        path: The JSON file to write.
        policy: The policy that the file is to name. The state of a built-in policy knows it.

    Raises:
        InputError: If this is not a state, or one from which a built-in policy cannot go on.

    Examples:
        >>> import klx, tempfile
        >>> policy = klx.policies.kl_ucb()
        >>> state = policy.update(policy.init(arms=2, horizon=100), 1, 0.25)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save_state(state, f"{folder}/state.json")
        ...     print(load_state(f"{folder}/state.json", like=policy.init(2, 100)).mean)
        [0.   0.25]
    """
    if method_of(state, "init") or callable(state):
        raise InputError(f"{quote(state)} is not a state: save what its init or update returned")
    if not (arrays := _arrays(state)):
        raise InputError(f"{quote(state)} holds no numbers: save what init or update returned")
    if isinstance(state, State) and state._progress().is_provisional:
        raise InputError("what at_round returns is only for select: save the state before it")
    if isinstance(state, State) and any(np.isnan(x).any() for x in arrays.values()):
        raise InputError("a bad step under jit left a NaN in this state: keep the last good one")
    entries = {key: {"dtype": x.dtype.name, "values": x.tolist()} for key, x in arrays.items()}
    record = {"format": FORMAT, "version": VERSION, "policy": _label(state, policy)}
    if record["policy"] is None and _names_a_policy(as_path(path)):
        raise InputError(
            f"{quote(state)} is no built-in policy's state, and would replace one: save what init "
            "or update returned, or give policy= for a state of your own"
        )
    write_atomically(as_path(path), f"{json.dumps(record | {'arrays': entries})}\n".encode())


def load_state(
    path: str | os.PathLike[str], like: _State, policy: AnyPolicy | None = None
) -> _State:
    """Read the state that `save_state` wrote.

    Args:
        path: The JSON file.
        like: Any state of the same policy and number of arms, such as `policy.init` gives. Every
            number, the horizon too, comes from the file.
        policy: The policy that the file must name. The state of a built-in policy knows it.

    Returns:
        The saved state.

    Raises:
        InputError: If the file is missing or damaged, holds the state of another policy or of
            other settings, or is in float64 while JAX works in float32.

    Examples:
        >>> import klx, tempfile
        >>> policy = klx.policies.kl_ucb()
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     save_state(policy.init(arms=2, horizon=500), f"{folder}/state.json")
        ...     print(load_state(f"{folder}/state.json", like=policy.init(2, 100)).horizon)
        500
        >>> load_state("nowhere.json", like=())
        Traceback (most recent call last):
        klx._errors.InputError: there is no file 'nowhere.json'
    """
    path = as_path(path)
    text, name = read_text(path, MOST_MEGABYTES), repr(str(path))
    try:
        record = json.loads(text)
        found, saver = (record["format"], record["version"]), record.get("policy")
        saved = {key: np.array(x["values"], x["dtype"]) for key, x in record["arrays"].items()}
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        raise InputError(f"{name} is not a state that save_state wrote, or it is damaged") from None
    if found not in ((FORMAT, 1), (FORMAT, VERSION)):
        raise InputError(f"{name} has the format {quote(found)}: this klx reads versions 1 and 2")
    loader, wanted = _label(like, policy), _arrays(like)
    if saver and loader and saver != loader:
        raise InputError(
            f"{name} was saved by {quote(saver, 300)}, not by {quote(loader, 300)}: "
            "build the same policy with the same settings"
        )
    if found[1] == 1:
        saved = _from_version_1(saved, like, name)
    if saved.keys() != wanted.keys():
        raise InputError(f"{name} holds the state of another kind of policy")
    for place, _ in _forgetful_parts(like):
        # The GLR test has more levels in float64, and those that float32 lacks are still empty.
        if (key := f"{place}.memory[0]") in saved and saved[key].ndim == 2:
            missing = max(len(wanted[key]) - len(saved[key]), 0)
            saved[key] = np.pad(saved[key], ((0, missing), (0, 0)))

    def restored(key: str, leaf: Any) -> jax.Array:
        array, model = saved[key], wanted[key]
        if (array.dtype, model.dtype) in ((np.float64, np.float32), (np.int64, np.int32)):
            raise InputError(
                f"{name} holds {array.dtype}, and {model.dtype} would lose digits: "
                "set JAX_ENABLE_X64=1"
            )
        if array.shape != model.shape or not np.can_cast(array.dtype, model.dtype):
            raise InputError(
                f"{name} has {array.dtype}{list(array.shape)} in {quote(key)}, where `like` has "
                f"{model.dtype}{list(model.shape)}: give it the same number of arms and settings"
            )
        value = jnp.asarray(array, model.dtype)
        return jax.random.wrap_key_data(value, dtype=leaf.dtype) if _is_key(leaf) else value

    leaves, structure = jax.tree.flatten(like)
    return jax.tree.unflatten(structure, list(map(restored, wanted, leaves)))


def _label(state: object, policy: AnyPolicy | None) -> str | None:
    if policy is not None:
        return describe(policy)
    return state._label if isinstance(state, State) else None


def _names_a_policy(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'"policy": "' in file.read(100)


def _is_key(leaf: object) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _arrays(state: object, prefix: str = "") -> _Arrays:
    """Name each leaf by its place in the state."""
    leaves = {prefix + jax.tree_util.keystr(at): x for at, x in jax.tree.leaves_with_path(state)}
    arrays = {k: np.asarray(jax.random.key_data(x) if _is_key(x) else x) for k, x in leaves.items()}
    if any(array.dtype.kind not in "biuf" for array in arrays.values()):
        raise InputError(f"a state must be a pytree of numbers, not {quote(state)}")
    return arrays


def _forgetful_parts(state: object) -> list[tuple[str, ForgetfulState]]:
    parts = jax.tree.leaves_with_path(state, lambda x: isinstance(x, ForgetfulState))
    return [(jax.tree_util.keystr(at), x) for at, x in parts if isinstance(x, ForgetfulState)]


def _from_version_1(saved: _Arrays, like: object, name: str) -> _Arrays:
    """Convert the arrays of a version 1 file to today's layout."""
    wanted = _arrays(like)
    saved = {k if k in wanted else k.replace(".coins[", ".seed["): x for k, x in saved.items()}
    for place, state in _forgetful_parts(like):
        if (seen := saved.get(f"{place}.seen")) is None:
            continue
        # Version 1 counted each reward as a round.
        t, ring = int(seen.sum()), [f"{place}.memory[0]", f"{place}.memory[1]"]
        saved[f"{place}.rounds"] = np.asarray(t, np.int32)
        if isinstance(state.memory, Window) and all(
            x in saved and saved[x].ndim == 1 for x in ring
        ):
            pulls = (f"{place}.inner.pulls", f"{place}.inner.statistics.pulls")
            held = min(t, int(state.memory.length))
            if held != sum(saved[x].sum() for x in pulls if x in saved):
                raise InputError(f"{name} was saved with another window: give the same one")
            rows = (saved.pop(x).take(np.arange(t - held, t), mode="wrap") for x in ring)
            saved |= _arrays(_refilled(state.memory, *rows), f"{place}.memory")
    if isinstance(like, State):
        return saved
    # The state of an identification method has gained some working memory.
    return {k: x for k, x in wanted.items() if k.startswith((".tested", ".memory"))} | saved


def _refilled(like: Window, arms: np.ndarray, rewards: np.ndarray) -> Window:
    """Make a window like this one, and push these rewards into it as rounds."""
    room = len(like.ring.arms) // like.places
    window = empty_window(len(like.new.pulls), like.length, room, like.places)
    rows = jnp.asarray(arms, jnp.int32), jnp.asarray(rewards, float)
    return jax.lax.scan(lambda x, row: (pushed(x, *row, jnp.array(True))[0], None), window, rows)[0]
