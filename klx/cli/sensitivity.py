"""`klx sensitivity`: the slope of regret in each of a policy's numbers, and the map over (t, n)."""

import functools
import itertools
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import klx
from klx._errors import InputError
from klx._files import require_new, write_atomically
from klx.cli import options, terminal

if TYPE_CHECKING:
    from klx.arms import Arms
    from klx.environments import Environment
    from klx.policies.base import AnyPolicy
    from klx.sensitivity import SensitivityMap
    from klx.sensitivity.parameters import Settings
    from klx.specs.recipes import Recipe

Scale = Annotated[
    float,
    typer.Option("--scale", metavar="X", help="Slopes are secants over this share of g, each way."),
]
_OneAtATime = Annotated[
    bool, typer.Option("--one-at-a-time", help="Move each constant alone, with runs of its own.")
]
_NoMap = Annotated[bool, typer.Option("--no-map", help="Give the constants' slopes alone.")]
_MOST_POLICIES = 12
_FAILED_CHECK = "this problem, where its total disagrees with paired runs: try a shorter horizon"


def named_policies(
    policy: list[str] | None,
    g: list[str] | None,
    index: list[str] | None,
    family: str | None,
    default: str,
) -> dict[str, "Recipe"]:
    """Read the policies that --policy, --g and --index name; or else kl-UCB with `default`."""
    from klx.specs.recipes import Reader

    formulas = g or ([] if policy or index else [default])
    if len([*(policy or ()), *formulas, *(index or ())]) > _MOST_POLICIES:
        raise InputError(f"give at most {_MOST_POLICIES} policies and formulas at a time")
    named = {text: Reader().policy(text, family) for text in policy or ()}
    named |= {text: Reader().kl_ucb(text, family) for text in formulas}
    for text in index or ():
        named[f"{text} (2)" if text in formulas else text] = Reader().index(text, family)
    return named


def with_numbers(recipe: "Recipe", arms: "Arms | Environment") -> "AnyPolicy | Settings":
    """Build the policy; or, if its g has no numbers to move, the settings that make it."""
    from klx.sensitivity.parameters import Settings, find_g, floating

    policy, numbers = recipe.build({}, arms), recipe.numbers({})
    if floating(find_g(policy)).any() or not numbers:
        return policy
    return Settings(numbers, functools.partial(recipe.build, {}, arms))


def note_plain_means(*instances: "Arms | Environment") -> None:
    """Say so if any of these arms cannot be made unlucky."""
    from klx.unlucky.runs import can_be_unlucky

    if not all(map(can_be_unlucky, instances)):
        terminal.note("klx: only plain runs are counted, since the arms change or offer no tilt")


def label(entry: dict[str, Any]) -> str:
    """Name a policy of a report, with how it was adapted to the arms."""
    return "{name} ({adapted})".format(**entry) if entry["adapted"] else entry["name"]


def sensitivity(
    arms: options.Arms,
    policy: options.Policies = None,
    g: options.Formulas = None,
    index: options.Indices = None,
    family: options.Family = None,
    horizon: options.Horizon = 200,
    runs: options.Runs = 200_000,
    seed: options.Seed = 0,
    scale: Scale = 0.1,
    one_at_a_time: _OneAtATime = False,
    no_map: _NoMap = False,
    json: options.Json = False,
    plot: options.Plot = None,
    out: Annotated[Path | None, options.output("--out", "Save what --json prints.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Show what each constant of g, or each setting, and each part of (t, n) does to regret.

    \b
    Examples:
      klx sensitivity --arms bernoulli:0.9,0.8 --g "c*log(t); c=1" --plot map.png
      klx sensitivity --arms bernoulli-prior:2 --g "a*log(t/n) + b; a=1; b=0" --no-map
    """
    from klx.sensitivity import SlopeWarning, sensitivity_map, splits
    from klx.sensitivity.parameters import Parameters, find_g, policy_of, role_in

    options.require_distinct(out, plot)
    if out and not overwrite:
        require_new(out)
    if no_map and plot:
        raise InputError("--plot draws the map, so it cannot go with --no-map")
    method = "one-at-a-time" if one_at_a_time else "paired"

    def work() -> list[tuple[dict[str, Any], "SensitivityMap | None"]]:
        played = options.arms_of(arms)
        recipes = named_policies(policy, g, index, family, "c*log(t); c=1")
        sources = {name: with_numbers(recipe, played) for name, recipe in recipes.items()}
        for source in sources.values():
            if find_g(policy_of(source)) is None:
                Parameters.of(source)  # With no g and no numbers, there is nothing to show.
            if plot and (obstacle := splits.obstacle(policy_of(source), played)):
                raise InputError(f"there is no map for {obstacle}: drop --plot")
        note_plain_means(played)
        given, found = (played, options.key_of(seed), horizon, runs), []
        with terminal.progress("slopes") as advance:
            for done, (name, source) in enumerate(sources.items()):
                advance(done, len(sources), name)
                adapted = recipes[name].adapted({}, played)
                entry = {"name": name, "adapted": adapted, **_slopes(source, given, scale, method)}
                where, obstacle = None, splits.obstacle(policy_of(source), played)
                if not no_map and not obstacle:
                    with warnings.catch_warnings(action="ignore", category=SlopeWarning):
                        where = sensitivity_map(policy_of(source), *given, scale=scale)
                if where and role_in(policy_of(source)) == "index":
                    terminal.note(
                        f"klx: {name}: in the map of an index, g is a factor that divides n"
                    )
                if where and not where.trusted:
                    where, obstacle = None, _FAILED_CHECK
                if obstacle and not no_map:
                    terminal.note(f"klx: {name}: there is no map for {obstacle}")
                found.append((entry | {"map": where and _fields(where)}, where))
        return found

    found = terminal.in_enough_precision(work)
    settings = {"arms": arms, "family": family, "horizon": horizon, "runs": runs, "seed": seed}
    entries = [entry for entry, _ in found]
    report = {"version": 1, "policies": entries, **settings, "scale": scale, "method": method}
    if json:
        terminal.print_json(report)
    else:
        terminal.say(f"{arms}, horizon {horizon:,}, {runs:,} runs, seed {seed}, scale {scale:g}")
        for entry, where in found:
            _print(entry, where)
        terminal.say("± is one standard error. A positive slope means that more adds regret.")
    if out:
        write_atomically(out, f"{terminal.as_json(report)}\n".encode())
    if plot:
        _draw({label(entry): where for entry, where in found if where}, plot)


def _slopes(
    source: "AnyPolicy | Settings", given: tuple[Any, Any, int, int], scale: float, method: str
) -> dict[str, object]:
    """Estimate the regret, and make a row for each number that tuning would move."""
    import numpy as np

    from klx.sensitivity.parameters import Parameters, flattened, floating, policy_of

    try:
        parameters = Parameters.of(source)
    except InputError:
        result = klx.mean_regret(policy_of(source), *given, at=[])
        regret, stderr = float(result.mean_regret[-1]), float(result.stderr[-1])
        return {"regret": regret, "stderr": stderr, "constants": []}

    def named(tree: object) -> dict[str, float]:
        numbers = parameters.by_name(flattened(tree, tuple(floating(tree)))[0])
        return {
            name + str(list(place) or ""): float(number)
            for name, array in numbers.items()
            for place, number in np.ndenumerate(np.asarray(array))
        }

    slopes = klx.sensitivity.regret_slopes(source, *given, scale=scale, method=method)
    columns = {key: named(vars(slopes)[key]) for key in ("slope", "stderr", "low", "high")}
    regret, rows = float(slopes.regret), []
    for name, value in named(parameters.values).items():
        row = {"value": value} | {key: column[name] for key, column in columns.items()}
        share = value / regret if regret else 0.0
        row |= {"elasticity": share * row["slope"], "elasticity_stderr": abs(share) * row["stderr"]}
        rows.append({"name": name, **row})
    return {"regret": regret, "stderr": float(slopes.regret_stderr), "constants": rows}


def _fields(where: "SensitivityMap") -> dict[str, object]:
    plain = ("times", "counts", "values", "stderr", "h", "merged", "trusted")
    sums = {"total": where.total._asdict(), "paired": where.paired._asdict()}
    return {field: vars(where)[field] for field in plain} | sums


def _print(entry: dict[str, Any], where: "SensitivityMap | None") -> None:
    estimate = terminal.estimate
    terminal.say("")
    terminal.say(f"{label(entry)}: regret {estimate(entry['regret'], entry['stderr'])}")
    rows = [
        (
            row["name"],
            f"{row['value']:.4g}",
            "{low:.4g} to {high:.4g}".format(**row),
            estimate(row["slope"], row["stderr"], signed=True),
            estimate(row["elasticity"] + 0, row["elasticity_stderr"], signed=True),
        )
        for row in entry["constants"]
    ]
    if rows:
        terminal.print_table(["constant", "value", "secant from", "slope", "elasticity"], rows)
    if where is None:
        return
    first, horizon = int(where.times[0]), int(where.times[-1])
    edges = sorted({max(first, round(horizon * share)) for share in (0, 0.1, 0.5, 0.9, 1)})
    parts = {f"{a:,} <= t < {b:,}": where.region((a, b)) for a, b in itertools.pairwise(edges)}
    parts |= {"all, by the map": where.total, "all, by paired runs": where.paired}
    rows_of_map = [(name, estimate(*part, signed=True)) for name, part in parts.items()]
    terminal.print_table(["where g is scaled", "slope in log g"], rows_of_map)


def _draw(maps: dict[str, "SensitivityMap"], path: Path) -> None:
    if not maps:
        raise InputError(f"there is no map to draw in {str(path)!r}")
    figure, axes = klx.plots.panels(len(maps), size=(6.0, 4.2 * len(maps)), squeeze=False)
    for ax, (name, where) in zip(axes[:, 0], maps.items(), strict=True):
        klx.plots.style.label(ax, title=f"{name} (a dot: within two errors of 0)")
        klx.plots.sensitivity_map(where, ax=ax)
    klx.plots.save(figure, path)
