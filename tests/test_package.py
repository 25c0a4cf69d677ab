"""The shape of the package: its layers, what importing it costs, and its pytrees."""

import ast
import dataclasses
import graphlib
import importlib
import inspect
import itertools
import pkgutil
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import klx

SOURCE = Path(klx.__file__).parent
MODULES = {
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in SOURCE.rglob("*.py")
}
# From the bottom. Private modules such as `_checks` belong to the bottom one.
LAYERS = [
    {"families", "empirical", "exploration", "random"},
    {"policies", "arms"},
    {"environments"},
    {"engines", "theory", "checks"},
    {"unlucky"},
    {"sensitivity", "mdp", "identification", "tails", "contrib"},
    {"specs", "results"},
    {"studies", "questions"},
    {"cli", "comparison", "figures", "plots", "tables"},
]


def layer(part):
    return 0 if part.startswith("_") else [part in parts for parts in LAYERS].index(True)


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        for part in (name.split(".")[1] for name in names if name.startswith("klx.")):
            is_module = part.startswith("_") or f"klx.{part}" in MODULES
            yield part if is_module else getattr(klx, part).__module__.split(".")[1]


def test_imports_point_down():
    for path in SOURCE.rglob("*.py"):
        own = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        if not own.startswith("__"):
            above = [part for part in imported_parts(path) if layer(part) > layer(own)]
            assert not above, f"{path} imports {above}"


def imported_modules(path):
    """The modules of klx that a file imports, within functions and for annotations too."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom) and node.module in MODULES:
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def test_no_import_cycle():
    # `klx` itself imports nothing until a name is used.
    graph = {name: set(imported_modules(path)) - {"klx"} for name, path in MODULES.items()}
    assert "klx.results.files" in graph["klx.studies.store"]
    graphlib.TopologicalSorter(graph).prepare()


def test_only_engines_and_kernels_use_the_tricks_of_lanes():
    users = [name for name, x in MODULES.items() if "klx._kernels.lanes" in imported_modules(x)]
    assert {name.split(".")[1] for name in users} == {"_kernels", "engines"}


def test_importing_is_light_and_changes_nothing():
    program = """
import sys, klx
assert "jax" not in sys.modules
import klx.cli.app
assert "jax" not in sys.modules, "klx --help must not wait for JAX"
for name in [name for name in sys.modules if name.split(".")[0] == "typer"]:
    del sys.modules[name]
import jax, jax._src.xla_bridge
settings = dict(jax.config.values)
for name in set(klx.__all__) - {"plots", "tables", "sweep", "load", "compare", "Comparison"}:
    getattr(klx, name)
assert not {"matplotlib", "xarray", "typer"} & set(sys.modules)
assert not jax._src.xla_bridge.backends_are_initialized()
assert settings.items() <= jax.config.values.items()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_no_two_classes_share_a_tree_structure():
    """If two did, `jit` could hand one the other's compiled program."""
    modules = pkgutil.walk_packages(klx.__path__, "klx.")
    members = (
        vars(importlib.import_module(m.name)).values() for m in modules if "__" not in m.name
    )
    structures = {}
    for cls in {x for x in itertools.chain(*members) if inspect.isclass(x)}:
        if dataclasses.is_dataclass(cls) and cls.__module__.startswith("klx"):
            blank = object.__new__(cls)
            vars(blank).update({field.name: 0 for field in dataclasses.fields(cls)})
            if not jax.tree_util.all_leaves([blank]):
                structures[cls] = jax.tree.structure(blank)
    assert len(structures) > 30
    for first, second in itertools.combinations(structures, 2):
        assert structures[first] != structures[second], (first, second)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="simulat"):
        klx.simulat  # noqa: B018
