"""Find a question by its name, in a user's file, or from a result."""

import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

from klx._checks import quote
from klx._errors import InputError
from klx._files import as_path
from klx.questions.base import Question
from klx.specs.catalogue import from_file
from klx.specs.syntax import choose

if TYPE_CHECKING:
    import xarray

# Each is imported only when it is asked for, so that a command starts sooner.
BUILT_IN = {
    "regret": "klx.questions.regret:Regret",
    "identify": "klx.questions.identify:Identify",
    "tail": "klx.questions.tail:Tail",
}


def find(source: object, folder: Path = Path()) -> type[Question]:
    """Return the class that a spec's `question` stands for: a name, `file.py:Name`, or a class."""
    if isinstance(source, str):
        file, _, name = source.strip().rpartition(":")
        if not file.endswith(".py"):
            return pkgutil.resolve_name(BUILT_IN[choose("question", source, BUILT_IN)])
        source = from_file(folder / as_path(file), name)
    if not (isinstance(source, type) and issubclass(source, Question)):
        raise InputError(f"a question is a subclass of klx.questions.Question, not {quote(source)}")
    return source


def question_of(result: "xarray.Dataset", own: str | type[Question] | None = None) -> Question:
    """Return the question that a result answers, with which to rank it, tabulate it and draw it.

    Args:
        result: A dataset from `klx.sweep` or `klx.load`.
        own: Your own question, as its class or as `file.py:Name`.

    Returns:
        The question. A result never makes klx run your code. So if it answers a question of your
        own that you do not give, this is a plain `Question`, which ranks by the first number.

    Examples:
        >>> import xarray
        >>> question_of(xarray.Dataset(attrs={"question": "tail"})).name
        'tail'
    """
    name = result.attrs.get("question", "regret")
    kind = find(own or name) if own or name in BUILT_IN else Question
    if own and kind.name != name:
        raise InputError(f"this result answers the question {quote(name)}, not {quote(kind.name)}")
    return kind()
