"""`klx mdp`: KL-UCRL against UCRL2."""

import zipfile
import zlib
from typing import Annotated

import typer

import klx
from klx._errors import InputError
from klx._files import as_path
from klx.cli import options, terminal

World = Annotated[
    str,
    typer.Argument(
        metavar="MDP",
        help="riverswim, sixarms, or an .npz file of transitions, rewards and (optionally) start.",
    ),
]
Learners = Annotated[
    list[str] | None,
    typer.Option("--policy", metavar="POLICY", help="kl-ucrl or ucrl2. By default, both."),
]
Scales = Annotated[
    list[float] | None,
    typer.Option("--scale", metavar="X", help="Multiplies the radii. May be repeated."),
]


def mdp(
    world: World = "riverswim",
    policy: Learners = None,
    scale: Scales = None,
    horizon: options.Horizon = 100_000,
    runs: options.Runs = 20,
    seed: options.Seed = 0,
    json: options.Json = False,
    plot: options.Plot = None,
) -> None:
    """Compare KL-UCRL and UCRL2 on a tabular Markov decision process.

    \b
    Examples:
      klx mdp riverswim --horizon 1e6 --plot regret.png
      klx mdp sixarms --policy kl-ucrl --scale 1 --scale 0.1
      klx mdp my_world.npz --json
    """
    import numpy as np

    from klx.mdp.episodes import play

    process, learners, key = _world(world), _learners(policy, scale), options.key_of(seed)
    at, results = np.linspace(0, min(max(horizon, 0), 10**9), 101).astype(int), {}
    for name, learner in learners.items():
        with terminal.progress(name) as advance:
            results[name] = play(learner, process, key, horizon, runs, at, progress=advance)
    if json:
        rows = [{"name": name, **_final(result)} for name, result in results.items()]
        settings = {"mdp": world, "horizon": horizon, "runs": runs, "seed": seed}
        terminal.print_json({"policies": rows, "gain": process.gain, **settings})
    else:
        title = f"{world}, horizon {horizon:,}, {runs:,} runs, seed {seed}"
        _print(results, float(process.gain) * horizon, title)
    if plot:
        ax = klx.plots.regret(results)
        ax.set_xscale("linear")
        klx.plots.save(ax, plot)
    for name, result in results.items():
        if not result.ok:
            raise InputError(f"{name} has no result: a plan did not converge; try a larger scale")


def _world(text: str) -> "klx.mdp.Tabular":
    import numpy as np

    from klx._checks import quote
    from klx.specs.syntax import choose

    benchmarks = {"riverswim": klx.mdp.riverswim, "sixarms": klx.mdp.sixarms}
    if ".npz" not in text.lower():
        return benchmarks[choose("MDP", text, [*benchmarks, "FILE.npz"])]()
    path = as_path(text)
    try:
        with path.open("rb") as raw, np.lib.npyio.NpzFile(raw) as file:
            arrays = {name.lower(): file[name] for name in file}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{quote(text)} is not numbers saved by numpy.savez") from None
    if not {"transitions", "rewards"} <= arrays.keys() <= {"transitions", "rewards", "start"}:
        raise InputError(
            f"{quote(text)} must hold transitions, rewards and optionally start, "
            f"but holds {quote(list(arrays))}"
        )
    return klx.mdp.Tabular(arrays["transitions"], arrays["rewards"], arrays.get("start", 0))


def _learners(names: list[str] | None, scales: list[float] | None) -> dict[str, "klx.mdp.UCRL"]:
    from klx.specs.syntax import choose

    known = {"kl-ucrl": klx.mdp.kl_ucrl, "ucrl2": klx.mdp.ucrl2}
    learners = {}
    for text in names or known:
        name = choose("policy", text, known)
        for scale in scales or [1.0]:
            learners[name if scale == 1 else f"{name}:scale={scale:.12g}"] = known[name](scale)
    return learners


def _final(result: "klx.mdp.Result") -> dict[str, float]:
    """Return the mean regret at the horizon, its standard error, and the mean episodes."""
    regret, stderr = float(result.mean_regret[-1]), float(result.stderr[-1])
    return {"regret": regret, "stderr": stderr, "episodes": float(result.episodes[:, -1].mean())}


def _print(results: dict[str, "klx.mdp.Result"], best: float, title: str) -> None:
    rows = []
    for name, result in results.items():
        regret, stderr, episodes = _final(result).values()
        share = terminal.estimate(regret / best, stderr / best) if best > 0 else ""
        rows.append([name, terminal.estimate(regret, stderr), share, f"{episodes:.0f}"])
    caption = f"± is one standard error. The best policy earns gain × T = {best:.6g}."
    terminal.print_table(
        ["policy", "regret", "regret / (gain × T)", "episodes"], rows, title, caption
    )
