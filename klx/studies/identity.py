"""All that decides a sweep's numbers, but for its runs. Work is mixed only where it agrees.

Text, seeds and files of numbers are compared directly. A user's code is known by the program that
it compiles to. That says nothing across versions of klx or JAX, nor of what a callback does: there
the saved runs are in doubt, and are played again before they are trusted.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

import klx
from klx._capabilities import offered
from klx._checks import quote
from klx._errors import InputError
from klx._runtime.dispatch import structure
from klx.engines.problem import Problem
from klx.policies.closed_forms import UCBV, UCBTuned
from klx.policies.posterior import Thompson
from klx.specs.recipes import Origin
from klx.specs.spec import written
from klx.studies.study import Point, Study

# Raise this, and add a case to `_may_have_changed`, when a built-in cell's results change.
REVISION = 2
_ARMS, _POLICIES, _VERSION = "arms", "policies or formulas", "version of klx"


def identity(study: Study) -> dict[str, Any]:
    """Return a JSON object, whose keys are words for a message about what differs."""
    spec, points = study.spec, study.points
    instances = [point.arms for point in points if point.arms is not None]
    policies = []
    for index, source in enumerate([*spec.policy.values(), *spec.g.values()]):
        built = [(p.cells[index].policy, p.arms) for p in points if p.cells[index].engine]
        origin = study.policies[index].origin
        if Origin.CODE in (origin, study.origin_of_arms):
            contents = _programs(built, next(iter(study.ENGINES.values())).play)
        else:
            contents = _numbers(policy for policy, _ in built) if origin else ""
        policies.append([_text(source), contents])
    # A file of rewards is known by what it holds, wherever it is.
    arms_text: Any = _text(spec.arms) if study.origin_of_arms == Origin.TEXT else study.arm_names
    if isinstance(spec.arms, dict):
        arms_text = [
            [name, list(recipe.arm_names) if recipe.origin else _text(spec.arms[name])]
            for name, recipe in study.instances.items()
        ]
    asked = {key: str(written(spec)[key]) for key in spec.asked}
    question: dict[str, Any] = {"question": spec.question, **asked, "keys": list(asked)}
    # A tail's mixture is fitted to its number of runs, so runs cannot be added to it.
    question |= {"runs": spec.runs} if spec.question == "tail" else {}
    return ({} if spec.question == "regret" else question) | {
        "seed": spec.seed,
        "grid": _digest(json.dumps(spec.grid)),
        _ARMS: [arms_text, _numbers(instances) if study.origin_of_arms else ""],
        "horizon": _digest(str([point.horizon for point in points])),
        "family": _text(spec.family),
        _POLICIES: [spec.names, policies],
        "baseline": spec.baseline,
        "times": study.times.tolist(),
        "thresholds": spec.thresholds,
        "dtype": study.dtype,
        "engine": _digest(str([cell.engine for point in points for cell in point.cells])),
        _VERSION: [klx.__version__, study.layout.size, jax.__version__, REVISION],
    }


def in_doubt(study: Study, own: dict[str, Any], found: dict[str, Any], where: str) -> set[int]:
    """Return the policies whose saved runs must be checked; refuse the work of another spec."""

    def refusal(what: str) -> InputError:
        return InputError(f"{where} belongs to another spec, which differs in its {what}")

    revision = [*found[_VERSION][3:], 1][0]
    same_tools = found[_VERSION] == own[_VERSION]
    for key, value in _as_typed(own).items():
        if _as_typed(found).get(key) != value:
            raise refusal(key)
    other_arms = found[_ARMS] != own[_ARMS]
    if other_arms and same_tools:
        raise refusal(_ARMS)
    doubted = set()
    for index, (then, now) in enumerate(zip(found[_POLICIES][1], own[_POLICIES][1], strict=True)):
        if then != now and same_tools:
            name = quote(study.spec.names[index])
            raise refusal(f"{_POLICIES}: the code or the numbers behind {name} have changed")
        changed = any(_may_have_changed(revision, point, index) for point in study.points)
        if other_arms or then != now or now[1] is None or changed:
            doubted.add(index)
    return doubted


def _as_typed(identity: dict[str, Any]) -> dict[str, Any]:
    """The parts that must agree whatever the version. The last is the size of a cell's sums."""
    names, policies = identity[_POLICIES]
    texts = {_ARMS: identity[_ARMS][0], _POLICIES: [names, [text for text, _ in policies]]}
    return identity | texts | {_VERSION: identity[_VERSION][1]}


def _may_have_changed(revision: int, point: Point, index: int) -> bool:
    """Say whether a built-in cell may give other results now than under an earlier revision."""
    policy = point.cells[index].policy
    if revision != 1 or policy is None:
        return revision != REVISION and policy is not None
    is_binary = getattr(point.arms, "reward_law", None) == "bernoulli"
    inner = getattr(policy, "policy", policy)
    return bool(
        # Each arm now has its own variance in the policy's kl, and its own origin for squares.
        np.ndim(getattr(point.arms, "variance", 0))
        or any(map(np.ndim, jax.tree.leaves(getattr(policy, "family", None))))
        or (isinstance(inner, UCBV | UCBTuned) and not is_binary)
        # Beta posteriors are drawn by another sampler, of the same law.
        or (isinstance(inner, Thompson) and offered(inner.family, "conjugate_prior") == "beta")
        # Gaps this small were rounded to 0.
        or 0 < np.ptp(point.means(len(point.arms))) < 2.0**-96
    )


def _text(source: Any) -> str | None:
    return "".join(source.split()) if isinstance(source, str) else None


def _digest(*pieces: str | bytes) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece.encode() if isinstance(piece, str) else piece)
    return digest.hexdigest()


def _numbers(objects: Iterable[Any]) -> str:
    """Digest the structure and the numbers of objects, but not where their functions are."""
    pieces = []
    for leaves, form in map(jax.tree.flatten, objects):
        pieces.append(re.sub(r" at 0x[0-9a-f]+| at \S+\.py:\d+", "", str(form)))
        pieces.append(_digest(*(np.asarray(leaf).tobytes() for leaf in leaves)))
    return _digest(*pieces)


def _programs(cells: list[tuple[Any, Any]], play: Any) -> str | None:
    """Digest the numbers of cells, and all that their runs compute; None if they call the host."""
    programs = []
    for policy, arms in {structure(cell): cell for cell in cells}.values():
        problem = Problem(policy, arms, jax.random.key(0), np.arange(2), np.array([2]), 2)
        # A new function, so that no earlier trace can stand in for today's code.
        traced = jax.jit(lambda problem: play(problem)).trace(problem)
        programs.append(traced.lower(lowering_platforms=("cpu",)).as_text())
    if any(re.search(r"custom_call @\w*callback", program) for program in programs):
        return None
    return _digest(_numbers(map(jax.tree.leaves, cells)), *programs)
