"""`klx tune` and `klx worst-case`."""

import contextlib
import math
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import klx
from klx._errors import InputError
from klx._files import require_new
from klx.cli import options, terminal
from klx.cli.options import number
from klx.cli.sensitivity import Scale, label, named_policies, note_plain_means, with_numbers

if TYPE_CHECKING:
    from klx.arms import Arms
    from klx.environments import Environment
    from klx.policies.base import AnyPolicy
    from klx.sensitivity import Tuned, WorstCase
    from klx.sensitivity.parameters import Settings
    from klx.specs.recipes import Recipe


_Instances = Annotated[
    list[str],
    typer.Option(
        "--arms",
        metavar="ARMS",
        help="bernoulli:0.9,0.8, bernoulli-prior:2... Repeat it to tune for the worst of several.",
    ),
]
_Policy = Annotated[
    str | None,
    typer.Option(
        "--policy", metavar="POLICY", help="In place of --g: moss:c=1, or my_file.py:name."
    ),
]
_Formula = Annotated[
    str | None,
    typer.Option("--g", metavar="FORMULA", help='Where to start: "c*log(t); c=1" or tuned.json.'),
]
_Index = Annotated[
    str | None,
    typer.Option("--index", metavar="FORMULA", help='In place of --g: "mean + c/sqrt(n); c=1".'),
]
_Table = Annotated[
    bool, typer.Option("--table", help="Multiply g by a table over (log t, log n), and tune that.")
]
_Method = Annotated[
    str | None,
    typer.Option(
        "--method",
        metavar="METHOD",
        help="paired, one-at-a-time, or last-split (the default for a table).",
    ),
]
_Kind = Annotated[
    str,
    typer.Option(
        "--arms",
        metavar="ARMS",
        help="A number of Bernoulli arms; or gaussian:0,2, say, whose means give the range.",
    ),
]
_Rival = Annotated[
    str | None,
    typer.Option("--versus", metavar="POLICY", help="A rival, whose regret is the yardstick."),
]
_LOWER_BOUND = "A search gives a lower bound: the true worst case may be worse."


def tune(
    arms: _Instances,
    g: _Formula = None,
    index: _Index = None,
    policy: _Policy = None,
    versus: _Rival = None,
    table: _Table = False,
    family: options.Family = None,
    horizon: options.Horizon = 200,
    steps: Annotated[int, number("--steps", "Steps of Adam.")] = 300,
    runs: Annotated[
        int | None, number("--runs", "Pairs of runs in a step; 2,048, or fewer if they are long.")
    ] = None,
    test_runs: Annotated[
        int | None, number("--test-runs", "Fresh runs for the report; 100,000, or fewer if long.")
    ] = None,
    seed: options.Seed = 0,
    scale: Scale = 0.1,
    method: _Method = None,
    no_worst_case: Annotated[
        bool, typer.Option("--no-worst-case", help="Skip the search for the worst means.")
    ] = False,
    json: options.Json = False,
    out: Annotated[
        Path | None, options.output("--out", "Save it as .json, for --g or --index.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Fit g, or a policy's other numbers, to an instance, a prior, or the worst of several.

    \b
    Examples:
      klx tune --arms bernoulli:0.9,0.8 --g "a*log(t/n) + b; a=1; b=0"
      klx tune --arms beta-prior:5 --policy moss:c=1 --no-worst-case
      klx tune --arms bernoulli:0.9,0.8 --arms bernoulli:0.5,0.45 --versus kl-ucb++
      klx tune --arms bernoulli-prior:2 --table --out tuned.json
      klx run --arms bernoulli:0.9,0.8 --g tuned.json --horizon 200
    """
    from klx.exploration import Formula, Table
    from klx.sensitivity.parameters import find_g, floating, g_of, role_in, with_g
    from klx.sensitivity.tuning import run_counts
    from klx.specs.recipes import Reader
    from klx.specs.wrappers import written

    if g and policy:
        raise InputError("give --g or --policy, not both: a policy takes its g as NAME:g=FORMULA")
    if index and (g or policy):
        raise InputError("--index is a whole policy, so give it without --g and --policy")
    if out and out.suffix.lower() != ".json":
        raise InputError(f"--g knows a saved g by its ending, so {str(out)!r} must end in .json")
    if out and not overwrite:
        require_new(out)
    default = "log(t)" if table else "c*log(t); c=1"
    runs, test_runs = run_counts(horizon, runs, test_runs)

    def work() -> tuple[str, str, "Arms | Environment", "Tuned"]:
        instances = [options.arms_of(text) for text in arms]
        flags = [policy] if policy else None, [g] if g else None, [index] if index else None, family
        name, recipe = named_policies(*flags, default).popitem()
        built = _one_for_all(recipe, arms, instances)
        start: AnyPolicy | Settings = built
        adapted = recipe.adapted({}, instances[0])
        rival = _one_for_all(Reader().policy(versus, family), arms, instances) if versus else None
        note_plain_means(*instances)
        if not table:
            start = with_numbers(recipe, instances[0])
        elif role_in(start) == "index":
            raise InputError("a table multiplies a g, and a typed index has none: drop --table")
        elif isinstance(base := g_of(built), Formula):
            start = with_g(built, Table.over(horizon, base))
        elif not isinstance(base, Table):
            raise InputError(
                "a table multiplies a formula, and this policy's g is none: drop --table"
            )
        if out and not (isinstance(own := find_g(start), Formula | Table) and floating(own).any()):
            raise InputError("only a formula with constants, or a table, can be saved: drop --out")
        with terminal.progress("tuning") as advance:
            tuned = klx.tune(
                start,
                instances,
                options.key_of(seed),
                horizon,
                runs,
                steps=steps,
                scale=scale,
                method=method,
                test_runs=test_runs,
                worst=not no_worst_case,
                progress=advance,
                versus=rival,
            )
        return name, adapted, instances[0], tuned

    name, adapted, first, tuned = terminal.in_enough_precision(work)
    forgets, role = written(tuned.policy), role_in(tuned.policy)
    entries: list[dict[str, object]] = [
        {"arms": text, "regret": regret, "stderr": stderr}
        for text, (regret, stderr) in zip(arms, tuned.by_instance, strict=True)
    ]
    report = {
        "start": name,
        "adapted": adapted,
        **{"g": None, "index": None},
        role: tuned.g and _as_text(tuned.g) + forgets,
        "numbers": {} if isinstance(tuned.g, Table) else tuned.numbers,
        **{"regret": tuned.regret, "stderr": tuned.stderr},
        **{"initial_regret": tuned.initial_regret, "initial_stderr": tuned.initial_stderr},
        "instances": entries,
        "worst_case": tuned.worst and _worst_fields(tuned.worst),
        **{"family": family, "table": table, "horizon": horizon, "steps": steps, "runs": runs},
        **{"test_runs": test_runs, "seed": seed, "scale": scale, "method": tuned.method},
        "klx": klx.__version__,
    }
    if versus:
        report["versus"] = versus
        for entry, own, theirs in zip(entries, tuned.by_instance, tuned.rival, strict=True):
            entry |= _against(own, theirs)
    if json:
        terminal.print_json(report)
    else:
        _print_tuned(report, tuned, role)
    if out and isinstance(tuned.g, Formula | Table):
        klx.sensitivity.save_g(tuned.g, out, report, role)
        flags = _flags_for(tuned.policy, first, f"{out}{forgets}", policy, family)
        advice = f"use it as {flags}" if flags else "it holds g alone, and not the whole policy"
        terminal.note(f"klx: saved {out}: {advice}")


def _one_for_all(
    recipe: "Recipe", texts: list[str], instances: list["Arms | Environment"]
) -> "AnyPolicy":
    """Build a policy, unless the instances would adapt it in different ways."""
    import jax

    from klx.specs.recipes import are_equal

    first, *others = (recipe.build({}, one) for one in instances)
    for text, one, other in zip(texts[1:], instances[1:], others, strict=True):
        has_same_numbers = are_equal(jax.tree.leaves(other), jax.tree.leaves(first))
        if recipe.adapted({}, one) != recipe.adapted({}, instances[0]) or not has_same_numbers:
            raise InputError(
                f"{texts[0]!r} and {text!r} would give the policy different families or "
                "rescalings: choose one kl for all, as in --family gaussian:variance=4, "
                "or bring all the rewards within [0, 1]"
            )
    return first


def _against(own: "klx.Estimate", rival: "klx.Estimate") -> dict[str, float]:
    """Give a rival's regret and the ratio to it, whose error is the cautious, unpaired one."""
    ratio = own.mean / rival.mean
    error = math.hypot(own.stderr, ratio * rival.stderr) / rival.mean
    theirs = {"rival_regret": rival.mean, "rival_stderr": rival.stderr}
    return theirs | {"ratio": ratio, "ratio_stderr": error}


def _flags_for(
    tuned: "AnyPolicy", arms: "Arms | Environment", g: str, policy: str | None, family: str | None
) -> str:
    """Find flags that build the tuned policy from its saved g; or give nothing."""
    from klx.sensitivity.parameters import g_of, with_g
    from klx.specs.recipes import Reader, are_equal
    from klx.specs.syntax import split_name, split_settings

    name, rest = split_name(policy or "kl-ucb")
    own = split_settings(rest)[1].get("family")
    named = f"{name}:g={g}" + f"; family={own}" * bool(own)
    ways = [("--g", g, Reader().kl_ucb), ("--index", g, Reader().index)]
    for flag, text, read in (*ways, ("--policy", named, Reader().policy)):
        with contextlib.suppress(InputError):
            if are_equal(with_g(read(text, family).build({}, arms), g_of(tuned)), tuned):
                return shlex.join([flag, text, *(["--family", family] if family else [])])
    return ""


def _as_text(g: object) -> str:
    """Write a formula as --g takes it, and anything else as Python shows it."""
    if not isinstance(g, klx.exploration.Formula):
        return repr(g)
    return "; ".join([g.text, *(f"{name}={value:.5g}" for name, value in g.constants.items())])


def _worst_fields(worst: "WorstCase") -> dict[str, object]:
    """Give a search's JSON. With a rival, `stderr` is that of the difference."""
    fields = {"means": worst.arms.means.tolist(), "between": worst.between, "regret": worst.regret}
    if worst.rival is None or worst.difference is None:
        return fields | {key: vars(worst)[key] for key in ("stderr", "ratio", "ratio_stderr")}
    fields["regret_stderr"] = worst.stderr
    fields["rival_regret"], fields["rival_stderr"] = worst.rival
    fields["difference"], fields["stderr"] = worst.difference
    return fields


def _means(means: list[float]) -> str:
    return ",".join(f"{mean:.4g}" for mean in means[:10]) + "..." * (len(means) > 10)


def _print_tuned(report: dict[str, Any], tuned: "Tuned", role: str) -> None:
    estimate, instances = terminal.estimate, report["instances"]
    several = len(instances) > 1
    target = f"the worst of {len(instances)} instances" if several else instances[0]["arms"]
    rows = [
        (f"before, on {target}", estimate(tuned.initial_regret, tuned.initial_stderr)),
        (f"tuned, on {target}", estimate(tuned.regret, tuned.stderr)),
    ]
    if several:
        rows += [(f"tuned, on {x['arms']}", estimate(x["regret"], x["stderr"])) for x in instances]
    if rival := report.get("versus"):
        rows += [
            (f"tuned over {rival}, on {x['arms']}", estimate(x["ratio"], x["ratio_stderr"]))
            for x in instances
        ]
    if worst := report["worst_case"]:
        who, key = (f"tuned less {rival}", "difference") if rival else ("tuned", "regret")
        where = f"{who}, on the worst means found: {_means(worst['means'])}"
        rows.append((where, estimate(worst[key], worst["stderr"], signed=bool(rival))))
    constants = tuned.g.constants if isinstance(tuned.g, klx.exploration.Formula) else {}
    lists = {key: ",".join(f"{x:.5g}" for x in xs.flat) for key, xs in report["numbers"].items()}
    found = "; ".join(f"{name}={numbers}" for name, numbers in lists.items())
    found = f"{role} = {report[role]}" if lists.keys() <= constants.keys() else found
    terminal.say(label({"name": found, "adapted": report["adapted"]}))
    terminal.print_table([f"horizon {report['horizon']:,}, fresh runs", "regret"], rows)
    terminal.say(
        "± is one standard error. A tuned policy has no guarantee on other arms or horizons."
    )
    if worst:
        terminal.say(_LOWER_BOUND)


def worst_case(
    arms: _Kind = "2",
    policy: options.Policies = None,
    g: options.Formulas = None,
    index: options.Indices = None,
    versus: _Rival = None,
    family: options.Family = None,
    horizon: options.Horizon = 200,
    runs: Annotated[
        int | None, number("--runs", "Fresh runs; the search plays 20 times more.")
    ] = None,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> None:
    """Search for the means on which each policy's regret, or its excess over a rival's, is largest.

    \b
    Examples:
      klx worst-case --policy kl-ucb --policy moss --horizon 1000
      klx worst-case --arms 5 --g tuned.json
      klx worst-case --g "0.5*log(t)" --versus kl-ucb --horizon 1000
    """
    from klx.sensitivity.worst import usual_runs
    from klx.specs.recipes import Reader

    runs = usual_runs(horizon, versus) if runs is None else runs

    def work() -> tuple[int, list[dict[str, Any]]]:
        kind = options.arms_of(f"bernoulli-prior:{arms}" if arms.strip().isdecimal() else arms)
        found, rival = [], Reader().policy(versus, family).build({}, kind) if versus else None
        for name, recipe in named_policies(policy, g, index, family, "log(t)").items():
            with terminal.progress(name) as advance:
                given = recipe.build({}, kind), kind, options.key_of(seed), horizon, runs
                worst = klx.sensitivity.worst_case(*given, versus=rival, progress=advance)
            found.append({"name": name, "adapted": recipe.adapted({}, kind)} | _worst_fields(worst))
        return len(kind), found

    count, found = terminal.in_enough_precision(work)
    if json:
        settings = {"arms": arms, "family": family, "horizon": horizon, "runs": runs, "seed": seed}
        terminal.print_json({"policies": found, "versus": versus, **settings})
        return
    columns = {"regret": ("regret", "stderr"), "over sqrt(KT)": ("ratio", "ratio_stderr")}
    if versus:
        columns = {
            "regret": ("regret", "regret_stderr"),
            f"that of {versus}": ("rival_regret", "rival_stderr"),
            "difference": ("difference", "stderr"),
        }
    rows = [
        [
            label(x),
            _means(x["means"]),
            *(terminal.estimate(x[a], x[b]) for a, b in columns.values()),
        ]
        for x in found
    ]
    low, high = found[0]["between"]
    terminal.print_table(
        ["policy", "worst means found", *columns],
        rows,
        f"{count} arms with means in [{low:g}, {high:g}], horizon {horizon:,}, {runs:,} fresh runs",
        f"± is one standard error. {_LOWER_BOUND}",
        left=2,
    )
