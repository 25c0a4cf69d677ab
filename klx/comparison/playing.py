"""Plan a comparison as sweeps, play them, and search for the largest loss."""

import dataclasses
import functools
import json
import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from pandas import DataFrame, concat

from klx._checks import quote, whole_number
from klx._errors import InputError
from klx._estimate import Estimate
from klx._files import as_path, write_atomically
from klx._random import key_of
from klx.arms import Arms
from klx.arms.base import has_own_gaps, is_prior
from klx.comparison.report import Comparison, Loss, require_folder
from klx.comparison.suites import HORIZONS, Suite, suite_for, suite_named
from klx.environments import Environment
from klx.environments.base import as_arms, is_plain, laws_in
from klx.policies.base import AnyPolicy
from klx.questions.versus import judged, ratios
from klx.sensitivity.parameters import find_g, role_in
from klx.sensitivity.worst import LONG_HORIZON, MOST_COST, Sampler, cost_of, instances_like, search
from klx.specs.recipes import Origin, Reader, Recipe
from klx.specs.syntax import count, listed
from klx.specs.wrappers import scaled
from klx.studies.plan import batched
from klx.studies.spec import MOST_RUNS, read_spec
from klx.studies.study import Study
from klx.studies.sweeping import Progress, run_study
from klx.tails.estimate import ENOUGH
from klx.tails.mixture import effective
from klx.unlucky.estimate import Parts

MOST_RIVALS, MOST_INSTANCES, MOST_HORIZONS = 6, 40, 8
SCALES = (0.15, 0.25, 0.35, 0.5, 0.7, 1.0, 1.4, 2.0)
# Plain runs at a short horizon and at a long one: for a verdict, the map, and tuning the rival.
_RUNS, _MAP_RUNS, _TUNING_RUNS = (1024, 256), (1024, 128), (160, 64)
_PRIOR_RUNS = 256
# A search's runs are about this over the cost of one, and within this range.
_SEARCH_COST, _SEARCH_RUNS = 2 * 10**7, (64, 65_536)
# A sweep of so many pairs of arms is a small job, and shares its programs with the suite's.
_PAIRS_IN_A_SWEEP = 8
_TIMES = "; g_scale="


class _Sweep(NamedTuple):
    """Some instances, by name, to be played at some horizons by one engine."""

    arms: dict[str, object]
    horizons: list[int]
    engine: str

    def runs(self, short_and_long: tuple[int, int]) -> int:
        return short_and_long[self.horizons[0] >= LONG_HORIZON]


@dataclasses.dataclass(frozen=True)
class _Match:
    """The user's policy and one rival, by name, with the settings that all their sweeps share."""

    players: dict[str, object]
    family: object
    seed: int
    runs: int | None
    # Their sweeps are saved under names that begin so.
    prefix: Path | None
    overwrite: bool
    saved: set[str] = dataclasses.field(default_factory=set)

    @property
    def names(self) -> list[str]:
        return list(self.players)

    @functools.cached_property
    def recipes(self) -> list[Recipe]:
        return [Reader().policy(source, self.family) for source in self.players.values()]

    def built(self, arms: Arms | Environment) -> list[AnyPolicy]:
        return [recipe.build({}, arms) for recipe in self.recipes]

    def plan(
        self, instances: Mapping[str, object], horizons: Sequence[int], are_asked: bool = False
    ) -> list[_Sweep]:
        """Choose each line's engine, and leave out the costly lines unless they `are_asked` for."""
        arms = {name: _arms(source) for name, source in instances.items()}
        sweeps: dict[tuple[str, tuple[str, ...]], list[int]] = {}
        for horizon in horizons:
            by_rounds = {name: horizon * len(x) for name, x in arms.items()}
            by_leaps = dict.fromkeys(arms, math.inf)
            if horizon >= LONG_HORIZON:
                by_leaps = {n: cost_of("leaps", self.built(x), x, horizon) for n, x in arms.items()}
            most = {name: max(MOST_COST, by_rounds[name] * are_asked) for name in arms}
            leaping = [name for name in arms if by_leaps[name] <= most[name]]
            # Where some lines leap, rounds for the others would double the time spent compiling.
            cheap = [name for name, x in arms.items() if len(x) <= horizon <= MOST_COST / len(x)]
            others = [x for x in arms if x not in leaping] if are_asked else cheap * (not leaping)
            for engine, names in (("auto", others), ("leaps", leaping)):
                if names:
                    sweeps.setdefault((engine, tuple(names)), []).append(horizon)
        return [
            _Sweep({name: instances[name] for name in names}, own, engine)
            for (engine, names), own in sweeps.items()
        ]

    def spec(self, sweep: _Sweep, runs: int) -> dict[str, object]:
        given = {"arms": sweep.arms, "policy": self.players, "family": self.family}
        sizes = {"horizon": sweep.horizons, "at": [1], "runs": runs, "seed": self.seed}
        return given | sizes | {"engine": sweep.engine}

    def specs(self, sweeps: list[_Sweep]) -> list[dict[str, object]]:
        return [self.spec(sweep, self.runs or sweep.runs(_RUNS)) for sweep in sweeps]

    def fewer_runs(self, sweep: _Sweep, usual: tuple[int, int]) -> int:
        return min(self.runs or MOST_RUNS, sweep.runs(usual))

    def play(self, part: str, specs: list[dict[str, object]], report: Callable) -> DataFrame:
        """Play sweeps, and give the ratios of the first policy's regret to the last one's."""
        found = []
        for index, spec in enumerate(specs):
            study, out = _study(spec), self.prefix and Path(f"{self.prefix}-{part}-{index + 1}.nc")

            def advance(now: Progress, index: int = index) -> None:
                report(index + now.done / now.total, len(specs))

            report(index, len(specs))
            # The other parts follow from the suite's, which alone could be another's work.
            result = run_study(study, out, self.overwrite or part != "suite", advance)
            self.saved.add(out.stem if out else "")
            if out and (toml := _as_toml(spec)):
                write_atomically(out.with_suffix(".toml"), toml.encode())
            lines = ratios(result, study.spec.names[-1], study.spec.names[0])
            for line in lines[lines.problem != ""].itertuples():
                raise InputError(f"there is no result on {quote(line.instance)}: {line.problem}")
            # With no more rounds than arms, policies hardly choose.
            sizes = {x.instance: len(x.arms) for x in study.points}
            is_telling = (lines.horizon > lines.instance.map(sizes)) | (len(set(lines.horizon)) < 2)
            found.append(lines[is_telling].assign(engine=spec["engine"]))
        return concat(found, ignore_index=True)


def compare(
    policy: object,
    versus: object,
    *,
    suite: str | None = None,
    arms: object = None,
    horizon: int | Sequence[int] | None = None,
    runs: int | None = None,
    family: object = None,
    seed: int = 0,
    verdicts_only: bool = False,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: Callable[[str, float], None] | None = None,
) -> Comparison:
    """Find whether a policy is better than its rivals, and where.

    This gives a verdict on each line of a suite, and a map over pairs of arms. It plays each rival
    with its g scaled by a tuned constant. It searches for the instance on which the policy loses
    most, and gives the chance of a disaster there.

    Args:
        policy: Text as `--policy` takes it, or a policy; or a dict of one name and either.
        versus: One rival, a list of up to six, or a dict of their names and them.
        suite: Such as "bernoulli-1". By default it follows from `arms`, or else from `family`.
        arms: Instances in place of the suite's: text or arms, a list, or a dict with names.
        horizon: One or more horizons in place of the suite's.
        runs: The plain runs behind a verdict. By default they are 1,024, or 256 at long horizons.
        family: The family whose kl the policies use, if they are text. By default, the arms' own.
        seed: The seed of all the random numbers.
        verdicts_only: Whether to stop after the verdicts.
        out: A folder in which to save the report. The same call then goes on after an interruption.
        overwrite: Whether to replace a different comparison that is already at `out`.
        progress: A function that is called with the name of the step and the share of it done.

    Returns:
        A `Comparison`, which prints as a summary.

    Examples:
        >>> small = {"arms": "bernoulli:0.9,0.5", "horizon": 50, "runs": 64, "verdicts_only": True}
        >>> compare("ucb", "ucb:c=4", **small).verdicts.verdict.tolist()
        ['win']
    """
    own, rivals = _named(policy, "policy", 1), _named(versus, "rival", MOST_RIVALS)
    given = {} if arms is None else _named(arms, "instance", MOST_INSTANCES)
    asked = [] if horizon is None else sorted({count(x, "a horizon", 2) for x in listed(horizon)})
    whole_number(len(asked), "the number of horizons", int(horizon is not None), MOST_HORIZONS)
    runs = runs if runs is None else count(runs, "the number of runs", 2, MOST_RUNS)
    seed = count(seed, "the seed", 0, 2**32 - 1)
    kind = family if family is None else Reader().family(family).build({})
    first = next(map(_arms, given.values()), None)
    chosen = suite_for(kind, first) if suite is None else suite_named(suite)
    instances, folder = given or chosen.instances, None if out is None else as_path(out)
    played = [_arms(source) for source in instances.values()]
    if runs and runs < _PRIOR_RUNS and any(is_prior(laws_in(x)[0]) for x in played):
        raise InputError(
            f"under a prior, {runs} runs can miss the instances that decide the verdict: give at "
            f"least {_PRIOR_RUNS}"
        )
    # The map and the search play plain arms, which say nothing of any other problem.
    has_map = all(is_plain(x) and not has_own_gaps(as_arms(x)) for x in played)

    ((name, source),) = own.items()
    name += " (yours)" * (name in rivals)
    matches = []
    for place, rival in enumerate(rivals, 1):
        prefix = folder and folder / "sweeps" / f"rival-{place}"
        players = {name: source, rival: _unscaled(rivals[rival], family, instances)}
        matches.append(_Match(players, family, seed, runs, prefix, overwrite))
    plans = [_lines_of(match, instances, asked, bool(given)) for match in matches]
    for match, plan in zip(matches, plans, strict=True):
        for spec in match.specs(plan):
            _study(spec)
    if folder:
        require_folder(folder, overwrite)
        (folder / "sweeps").mkdir(parents=True, exist_ok=True)

    def steps(title: str) -> Iterator[tuple[int, _Match, Callable[[float, float], None]]]:
        """Yield each match, with a function that reports how much of it is done."""
        for place, match in enumerate(matches):

            def report(done: float, total: float, place: int = place) -> None:
                if progress:
                    progress(title, (place + done / total) / len(matches))

            report(0, 1)
            yield place, match, report

    lines = [x.play("suite", x.specs(plans[i]), report) for i, x, report in steps("the verdicts")]
    verdicts = _in_order(judged(concat(lines, ignore_index=True)), list(rivals), list(instances))
    texts = {name: x if isinstance(x, str) else name for name, x in instances.items()}
    found = Comparison(name, chosen.name, not given, texts, seed, verdicts)
    if not verdicts_only:
        with warnings.catch_warnings(action="ignore"):
            maps = [_map(x, chosen, asked, report) for _, x, report in steps("the map") if has_map]
            fair = [_fair(x, plans[i], verdicts, report) for i, x, report in steps("a fair rival")]
        found = dataclasses.replace(found, map=_joined(maps), fair=_joined(fair))
        starts = concat([found.map, verdicts[:0] if given else verdicts], ignore_index=True)
        losses = [_loss(x, chosen, starts, report) for _, x, report in steps("the largest loss")]
        found = dataclasses.replace(found, losses=tuple(filter(None, losses)))
    if folder:
        found.save(folder)
        saved = set().union(*(match.saved for match in matches))
        for path in folder.glob("sweeps/rival-*-*-*.*") if overwrite else ():
            if path.suffix in (".nc", ".toml") and path.stem not in saved:
                path.unlink()
    return found


def _lines_of(
    match: _Match, instances: Mapping[str, object], horizons: list[int], are_given: bool
) -> list[_Sweep]:
    """Plan the verdicts, with a line for each instance and each horizon that the user gave."""
    plan = match.plan(instances, horizons or HORIZONS, are_given and bool(horizons))
    if are_given:
        for name in instances.keys() - {name for sweep in plan for name in sweep.arms}:
            raise InputError(f"{quote(name)} has too many arms for the suite: give a --horizon")
    costly = [x for x in horizons if all(x not in sweep.horizons for sweep in plan)]
    return plan + match.plan(dict(list(instances.items())[:1]), costly, are_asked=True)


def _named(entries: object, what: str, most: int) -> dict[str, object]:
    """Name each entry: by its key in a dict, by its text, or else by its place."""
    if not isinstance(entries, Mapping):
        places = enumerate([] if entries is None else listed(entries), 1)
        entries = {x.strip() if isinstance(x, str) else f"{what} {i}": x for i, x in places}
    if not entries and what == "rival":
        raise InputError("name a rival to compare with, as in --versus kl-ucb++")
    whole_number(len(entries), f"the count of each {what} given", 1, most)
    return {str(name): source for name, source in entries.items()}


def _arms(source: object) -> Arms | Environment:
    return Reader().arms(source).build({})


def _has_g(policy: AnyPolicy) -> bool:
    return find_g(policy) is not None and role_in(policy) != "index"


def _unscaled(rival: object, family: object, instances: Mapping[str, object]) -> object:
    """Scale a built-in rival's g by 1, so that it shares its programs with its fair form."""
    recipe = Reader().policy(rival, family)
    if recipe.origin == Origin.CODE or "g_scale" in str(rival):
        return rival
    built = recipe.build({}, _arms(next(iter(instances.values()))))
    return f"{rival}{_TIMES}1" if _has_g(built) else rival


def _study(spec: Mapping[str, object]) -> Study:
    """Build a sweep, or raise if any of its cells cannot be played."""
    study = Study(read_spec(spec))
    for refusal in study.refusals():
        raise InputError(refusal)
    return study


def _as_toml(spec: Mapping[str, object]) -> str:
    """Write a spec as TOML; or nothing, if it holds a Python object."""

    def line(key: str, value: object) -> str:
        name = key if key.isascii() and key.isidentifier() else json.dumps(key, ensure_ascii=False)
        return f"{name} = {json.dumps(value, ensure_ascii=False)}\n".replace("\x7f", r"\u007f")

    tables = {key: x for key, x in spec.items() if isinstance(x, dict)}
    try:
        text = "".join(
            line(key, x) for key, x in spec.items() if x is not None and key not in tables
        )
        for name, table in tables.items():
            text += f"\n[{name}]\n" + "".join(line(*entry) for entry in table.items())
    except TypeError:
        return ""
    return text


def _in_order(lines: DataFrame, rivals: list[str], instances: list[str]) -> DataFrame:
    keys = lines.horizon, lines.instance.map(instances.index), lines.versus.map(rivals.index)
    return lines.iloc[np.lexsort(keys)].reset_index(drop=True)


def _joined(parts: list[DataFrame | None]) -> DataFrame:
    present = [part for part in parts if part is not None]
    return judged(concat(present, ignore_index=True)) if present else DataFrame()


def _map(match: _Match, suite: Suite, horizons: list[int], report: Callable) -> DataFrame | None:
    """Play the suite's pairs of arms, unless a policy serves only the user's own arms."""
    pairs = {text: text for text in suite.map}
    try:
        specs = [
            match.spec(sweep._replace(arms=dict(some)), match.fewer_runs(sweep, _MAP_RUNS))
            for sweep in match.plan(pairs, horizons) or match.plan(pairs, HORIZONS)
            for some in batched(sweep.arms.items(), _PAIRS_IN_A_SWEEP)
        ]
        _study(specs[0])
    except InputError:
        return None
    lines = match.play("map", specs, report).sort_values("horizon", kind="stable")
    lines[["best_mean", "gap"]] = [suite.map[text] for text in lines.instance]
    return lines


def _fair(
    match: _Match, plan: list[_Sweep], verdicts: DataFrame, report: Callable
) -> DataFrame | None:
    """Tune a constant on the rival's g where the policy wins, and play the suite against that."""
    (name, source), (rival, theirs) = match.players.items()
    built = match.built(_arms(next(iter(plan[0].arms.values()))))[1]
    if not _has_g(built):
        return None
    theirs = theirs.removesuffix(f"{_TIMES}1") if isinstance(theirs, str) else theirs
    is_text = isinstance(theirs, str) and "g_scale" not in theirs

    # To keep this cheap, it takes the first sweep's wins that have the fewest arms.
    lines = verdicts[verdicts.versus == rival]
    won = lines[lines.verdict == "win"] if (lines.verdict == "win").any() else lines
    sizes = {key: len(_arms(x)) for sweep in plan for key, x in sweep.arms.items()}
    won = won[won.instance.map(sizes) == won.instance.map(sizes).min()]
    parts = ((x, won[won.horizon.isin(x.horizons) & won.instance.isin(x.arms)]) for x in plan)
    sweep, won = next((x, own) for x, own in parts if len(own))
    horizons = sorted(set(won.horizon))[: 1 if sweep.horizons[0] >= LONG_HORIZON else None]
    sweep = _Sweep({key: sweep.arms[key] for key in won.instance}, horizons, sweep.engine)
    tunable = f"{theirs}{_TIMES}g_scale" if is_text else lambda g_scale: scaled(built, g_scale)
    changes = {"policy": {rival: tunable}, "seed": match.seed ^ 1, "grid": {"g_scale": SCALES}}
    spec = match.spec(sweep, match.fewer_runs(sweep, _TUNING_RUNS)) | changes
    tried = match.play("scales", [spec], lambda done, _: report(done, 4))
    tried = tried.merge(won[["instance", "horizon"]])
    scale = float(np.log(tried.regret.clip(lower=1e-9)).groupby(tried.g_scale).mean().idxmin())

    fair = f"{theirs}{_TIMES}{scale:g}" if is_text else scaled(built, scale)
    match = dataclasses.replace(match, players={name: source, f"{rival} with g × {scale:g}": fair})
    found = match.play("fair", match.specs(plan), lambda done, of: report(1 + 3 * done / of, 4))
    return _in_order(found, match.names, list(sizes)).assign(rival=rival, scale=scale)


def _loss(match: _Match, suite: Suite, lines: DataFrame, report: Callable) -> Loss | None:
    """Search at the horizon and the number of arms of the worst line, and confirm on fresh runs."""
    rival = match.names[1]
    if lines.empty or (lines := lines[lines.versus == rival]).empty:
        return None
    arms = {name: _arms(suite.instances.get(name, name)) for name in set(lines.instance)}
    lines = lines[[not is_prior(arms[name]) for name in lines.instance]]
    cost = lines.horizon * [len(arms[name]) for name in lines.instance]
    lines = lines[(lines.engine == "leaps") | (cost <= MOST_COST)]
    worst = lines.iloc[np.nan_to_num(lines.ratio - 2 * lines.stderr, nan=np.inf).argmax()]
    start, horizon, leaps = arms[worst.instance], int(worst.horizon), worst.engine == "leaps"
    space = instances_like(start)
    assert isinstance(start, Arms) and space

    runs = int(np.clip(_SEARCH_COST // (horizon * len(start)), *_SEARCH_RUNS))
    runs, key = min(runs, 16 * (match.runs or runs)), jax.random.fold_in(key_of(match.seed), 1)
    sampler = Sampler.of(match.built(start), start, key, horizon, runs, leaps)
    found = search(
        sampler, (space[0], suite.between), runs, lambda x, of: report(x, 2 * of), [start]
    )
    plain, unlucky = 4 * runs, max(4 * runs, 1024)
    played = sampler.play([found], key, plain, unlucky)
    # Where a policy never loses, the search drifts to equal arms, which say nothing.
    if sampler.estimates(played, plain)[0][-1].mean <= 0:
        found, played = start, sampler.play([start], key, plain, unlucky)
    means = np.asarray(found.means, float)
    gaps = means.max() - means
    gap = float(gaps[gaps > 0].min(initial=gaps.max()))
    # A quarter of a pull more, so that rounding cannot make a disaster of an even split.
    level, bar = gap * horizon / 2, gap * (horizon / 2 + 0.25)
    disasters = [_chance(regrets[0] > bar, weights[0], plain) for regrets, weights in played]
    report(1, 1)
    own, theirs, excess = sampler.estimates(played, plain)[0]
    return Loss(rival, suite.text(means), horizon, own, theirs, excess, level, *disasters)


def _chance(happened: np.ndarray, weights: np.ndarray, runs: int) -> Estimate:
    """Estimate a chance from plain and then unlucky runs; NaN if too few of them show it."""
    worth = weights[:, 0] / np.where(np.arange(len(weights)) < runs, runs, len(weights) - runs)
    if effective(worth * happened) < ENOUGH:
        return Estimate(math.nan, math.nan)
    return Estimate(*map(float, Parts.of(happened.astype(float), weights, runs).estimate))
