import os
import subprocess
import sys
import tomllib

import pytest

# The two formulas have one structure, and so cost one compilation.
SPEC = """
arms = "bernoulli:0.5,0.5-gap"
g = ["c * log(t)", "c * log(t); c=1"]
baseline = "c * log(t); c=1"
horizon = 200
runs = 3072
seed = 4
at = [20, 100]
thresholds = [10]

[grid]
c = [0.75, 1.0, 1.5]
gap = [0.0625, 0.125]
"""


@pytest.fixture(scope="session")
def spec_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("spec") / "spec.toml"
    path.write_text(SPEC)
    return path


@pytest.fixture
def spec():
    return tomllib.loads(SPEC)


@pytest.fixture(scope="session")
def unbroken(spec_file):
    """The result of the spec, played in one go and never saved."""
    from klx import sweep

    return sweep(spec_file)


@pytest.fixture(scope="session")
def start(tmp_path_factory):
    """Start Python processes that share a compilation cache. None outlives the tests."""
    cache = os.environ.get("JAX_COMPILATION_CACHE_DIR") or tmp_path_factory.mktemp("cache")
    started = []

    def start(*arguments, **environment):
        started.append(
            subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                env={**os.environ, "JAX_COMPILATION_CACHE_DIR": str(cache), **environment},
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()
