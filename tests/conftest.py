import gc
import os
import tempfile

import jax
import pytest


def pytest_configure(config):
    """Compiling is most of the tests' cost, so all their processes share what they compile."""
    # Tracing makes millions of small objects, which the collector would walk again and again.
    gc.set_threshold(100_000)
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


@pytest.hookimpl(tryfirst=True)
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A long test is a slow one. So is a docstring's example, which cannot carry a mark."""
    for item in items:
        if item.nodeid.startswith("klx/") or item.get_closest_marker("long"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture
def unoptimised():
    """For tests of small problems, whose cost is nearly all compilation."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
