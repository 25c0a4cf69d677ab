"""The contributed files are short, and use only what a user could."""

import ast
import inspect
from pathlib import Path

import pytest

import klx
from klx import contrib

FILES = sorted(Path(contrib.__file__).parent.glob("*.py"))


def is_public(dotted):
    """Whether each step of a name is in the `__all__` of the package before it."""
    thing = klx
    for part in dotted.split(".")[1:]:
        if part == "contrib" or not inspect.ismodule(thing):
            break
        if part not in thing.__all__:
            return False
        thing = getattr(thing, part)
    return True


def private_names(source):
    tree = ast.parse(source)
    own = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute):
            names = [ast.unparse(node)]
            # `_replace` is a public method of every named tuple.
            if node.attr.startswith("_") and node.attr not in {*own, "_replace", "__name__"}:
                yield node.attr
        dotted = (x for x in names if x.startswith("klx.") and "(" not in x)
        yield from (x for x in dotted if not is_public(x))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_a_file_is_short_and_uses_no_private_name(path):
    source = path.read_text("utf-8")
    assert not list(private_names(source))
    docstrings = {
        line
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        for line in range(node.lineno, node.end_lineno + 1)
    }
    lines = [x.strip() for at, x in enumerate(source.splitlines(), 1) if at not in docstrings]
    assert sum(bool(x) and not x.startswith("#") for x in lines) <= 100


@pytest.mark.parametrize(
    "source",
    [
        "from klx._checks import quote",
        "from klx.policies.base import Policy",
        "import klx.engines.loop",
        "klx.policies.live.State",
        "state._added(arm, reward)",
    ],
)
def test_a_private_name_is_found(source):
    assert list(private_names(source))
