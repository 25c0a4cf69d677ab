"""`klx list`: the names that `--policy`, `--family` and `--arms` take."""

import inspect

from klx.cli import terminal


def listing() -> None:
    """List the policies, families and arms, with each one's formula and settings."""
    from klx.exploration.parser import FUNCTIONS, OF_FAMILY, OVER_ARMS
    from klx.specs import catalogue
    from klx.specs.wrappers import OF_ARMS

    sections = {
        "--policy": catalogue.policies(),
        "identify --policy": catalogue.methods(),
        "--family": catalogue.families(),
        "--arms": catalogue.arms(),
    }
    for flag, known in sections.items():
        rows = [
            (name, ", ".join(map(_setting, catalogue.settings_of(item).values())), _rule(item))
            for name, item in known.items()
        ]
        rows.append(("FILE.py:NAME", "its own", "Your own, or a function that returns it."))
        if flag == "--arms":
            settings = ", ".join(catalogue.table_settings())
            rule = "Each arm's rewards, resampled from a table or a spreadsheet."
            rows.append(("FILE.csv", settings, rule))
        terminal.print_table((flag, "settings", "rule"), rows, left=3)
        terminal.say("")
    terminal.say('Settings follow a colon: --policy ucb:c=2, --arms "gaussian:0,1; variance=4".')
    terminal.say('A file\'s follow a semicolon: --arms "clicks.csv; arm=item; reward=clicked".')
    terminal.say(f"Any arms also take {', '.join(OF_ARMS)}. Rows of means, with |, are segments.")
    terminal.say("With cvar=0.1, regret counts gaps in the mean of an arm's worst tenth.")
    terminal.say("An index policy or thompson also takes window, discount or restart=glr.")
    terminal.say("In --g and --index, t is the rounds played, n the arm's pulls, T the horizon,")
    terminal.say("and K the arms. They may also read mean, variance and best_mean.")
    terminal.say(f"Their functions: {', '.join([*FUNCTIONS, *OF_FAMILY, *OVER_ARMS])}.")
    terminal.say("Inside the last three, n_j, mean_j and variance_j are each arm's in turn.")


def _setting(parameter: inspect.Parameter) -> str:
    default = parameter.default
    if isinstance(default, bool | str):
        return f"{parameter.name}={str(default).lower()}"
    return f"{parameter.name}={default:g}" if isinstance(default, int | float) else parameter.name


def _rule(item: object) -> str:
    """Return the docstring's first paragraph, which states the formula."""
    return " ".join((inspect.getdoc(item) or "").split("\n\n")[0].split())
