"""All that decides a sweep's numbers, but for its runs. Work is mixed only where it agrees.

Text, seeds and files of numbers are compared directly. A user's code is known by the program that
it compiles to. That says nothing across versions of JAX, nor of what a callback does, and another
klx may have corrected anything. There the saved runs are in doubt, and are played again.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

import klx
from klx._checks import quote
from klx._errors import InputError
from klx._random import key_of
from klx._runtime.dispatch import structure
from klx.engines.problem import Problem
from klx.specs.recipes import Origin
from klx.studies.spec import plain
from klx.studies.study import Study

_ARMS, _POLICIES, _VERSION, _LAYOUT = "arms", "policies or formulas", "version of klx", "layout"


def identity(study: Study) -> dict[str, Any]:
    """Return a JSON object, whose keys are words for a message about what differs."""
    spec, points = study.spec, study.points
    instances = [point.arms for point in points if point.arms is not None]
    policies = []
    for index, source in enumerate(spec.players.values()):
        built = [
            (x.cells[index].policy, x.arms, x.settings) for x in points if x.cells[index].engine
        ]
        origin = study.policies[index].origin
        if origin == Origin.CODE or study.shared_code:
            contents = _programs(study, built)
        else:
            contents = _numbers(policy for policy, *_ in built) if origin else ""
        # One text is another policy as an index than as a g.
        is_index = isinstance(source, str) and spec.names[index] in spec.index
        policies.append([_text(f"index:{source}" if is_index else source), contents])
    # A file is known by what it holds, wherever it is.
    texts = {
        name: list(recipe.arm_names) if recipe.origin else _text(spec.instances[name])
        for name, recipe in study.instances.items()
    }
    origin = max(recipe.origin for recipe in study.instances.values())
    one = study.arm_names if origin else texts.get("")
    arms_text = [list(pair) for pair in texts.items()] if isinstance(spec.arms, dict) else one
    return {
        "question": study.question.name,
        **{f"key {key!r}": plain(value) for key, value in study.question.identity().items()},
        "seed": spec.seed,
        "grid": _digest(json.dumps(spec.grid)),
        _ARMS: [arms_text, _numbers(instances) if origin else ""],
        "horizon": _digest(str([point.horizon for point in points])),
        "family": _text(spec.family),
        _POLICIES: [spec.names, policies],
        "baseline": spec.baseline,
        "times": study.times.tolist(),
        "engine": _digest(str([cell.engine for point in points for cell in point.cells])),
        "dtype": study.dtype,
        "runs": None if study.layout.is_summed else spec.runs,
        _VERSION: [klx.__version__, study.layout.size, jax.__version__],
        _LAYOUT: [[name, list(shape)] for name, shape in study.layout.shapes.items()],
    }


def in_doubt(study: Study, own: dict[str, Any], found: dict[str, Any], where: str) -> set[int]:
    """Return the policies whose saved runs must be checked; refuse the work of another spec."""

    def refusal(what: str) -> InputError:
        return InputError(f"{where} belongs to another spec, which differs in its {what}")

    if _LAYOUT not in found:
        # This is the form of 0.1.0 and 0.2.0, which named every question but regret.
        if "question" in found:
            raise InputError(
                f"{where} was saved by klx {found[_VERSION][0]}, and cannot be added to"
            )
        found = found | {"question": "regret", "key 'thresholds'": found["thresholds"]}
    for key, value in _as_typed(own).items():
        if _as_typed(found).get(key) != value:
            raise refusal(key)
    same_tools, other_arms = found[_VERSION][::2] == own[_VERSION][::2], found[_ARMS] != own[_ARMS]
    if other_arms and same_tools:
        raise refusal(_ARMS)
    other_klx = found[_VERSION][0] != own[_VERSION][0] or found.get(_LAYOUT) != own[_LAYOUT]
    doubted = set()
    for index, (then, now) in enumerate(zip(found[_POLICIES][1], own[_POLICIES][1], strict=True)):
        if then != now and same_tools:
            parts = " or ".join([quote(study.spec.names[index]), *study.shared_code])
            raise refusal(f"parts: the code or the numbers behind {parts} have changed")
        if other_klx or other_arms or then != now or now[1] is None:
            doubted.add(index)
    return doubted


def saved_shapes(study: Study, found: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    """Return the pieces with which a saved row begins."""
    if _LAYOUT in found:
        return {name: tuple(shape) for name, shape in found[_LAYOUT]}
    times, arms, bits = len(study.times), study.layout.arms, int(study.times[-1]).bit_length() + 1
    regret, pulls = -(-(bits + study.layout.fraction_bits) // 8), -(-bits // 8)
    return {
        "regret": (times, regret),
        "regret/squares": (times, 2 * regret - 1),
        "regret/by baseline": (times, (2 * regret - 1) * (len(study.policies) > 1)),
        "pulls": (times, arms, pulls),
        "pulls/squares": (times, arms, 2 * pulls - 1),
    }


def _as_typed(identity: dict[str, Any]) -> dict[str, object]:
    """Return the parts that must agree whatever the version."""
    names, policies = identity[_POLICIES]
    texts = {_ARMS: identity[_ARMS][0], _POLICIES: [names, [text for text, _ in policies]]}
    return identity | texts | {_VERSION: None, _LAYOUT: None}


def _text(source: object) -> str | None:
    return "".join(source.split()) if isinstance(source, str) else None


def _digest(*pieces: str | bytes) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece.encode() if isinstance(piece, str) else piece)
    return digest.hexdigest()


def _numbers(objects: Iterable[object]) -> str:
    """Digest the structure and the numbers of objects, but not where their functions are."""
    pieces = []
    for leaves, form in map(jax.tree.flatten, objects):
        pieces.append(re.sub(r" at 0x[0-9a-f]+| at \S+\.py:\d+", "", str(form)))
        pieces.append(_digest(*(np.asarray(leaf).tobytes() for leaf in leaves)))
    return _digest(*pieces)


def _programs(study: Study, cells: list[tuple[Any, ...]]) -> str | None:
    """Digest the numbers of cells, and all that their runs compute; None if that cannot be seen."""
    question = study.question
    if study.spec.has_own_question and (any(study.on_host) or not question.is_summed):
        return None
    programs = []
    for policy, arms, settings in {structure(cell): cell for cell in cells}.values():
        problem = Problem(policy, arms, key_of(0), np.arange(2), np.array([2]), 2)
        # A new function, so that no earlier trace can stand in for today's code.
        traced = jax.jit(lambda *given: question.play(*given)).trace(problem, settings)
        programs.append(traced.lower(lowering_platforms=("cpu",)).as_text())
    if any(re.search(r"custom_call @\w*callback", program) for program in programs):
        return None
    # A user's question also decides how its numbers are rounded and counted.
    declared = study.units.tobytes() + study.thresholds.tobytes()
    return _digest(_numbers(map(jax.tree.leaves, cells)), *programs, declared)
