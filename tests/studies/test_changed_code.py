"""Saved work is never reused once the user's code behind it has changed."""

import pytest
from cases import slow

import klx
from klx.studies import store

HEAD = """
import dataclasses, jax, jax.numpy as jnp, numpy as np, klx

@klx.pytree
class Greedy(klx.policies.IndexPolicy):
    bonus: float = 1.0
    def indices(self, state):
        return state.mean + self.bonus / state.n
"""
CODE = {
    "a helper's array": """
WEIGHTS = jnp.array([NUMBER, 1.0])
helper = jax.jit(lambda n: WEIGHTS / n)

@klx.pytree
class Mine(Greedy):
    def indices(self, state):
        return state.mean + helper(state.n)
""",
    "suited_to": """
@klx.pytree
class Mine(Greedy):
    def suited_to(self, arms):
        return Greedy(NUMBER)
""",
    "seeded": """
@klx.pytree
class Mine(Greedy):
    def seeded(self, state, key):
        return state.add(0, 0.0).add(1, NUMBER)
""",
    "a callback": """
@klx.pytree
class Mine(Greedy):
    def indices(self, state):
        bonus = lambda n: np.float32(NUMBER) / n
        return state.mean + jax.pure_callback(bonus, state.n, state.n, vmap_method="expand_dims")
""",
}


class Stop(Exception):
    pass


def stop(progress):
    raise Stop


@pytest.fixture
def spec_with(tmp_path, unoptimised):
    def write(kind, number, runs=32):
        code = HEAD + CODE[kind].replace("NUMBER", str(number)) + "policy = Mine()"
        (tmp_path / "mine.py").write_text(code)
        policy = f"{tmp_path}/mine.py:policy"
        return {"arms": "bernoulli:0.6,0.4", "policy": policy, "horizon": 20, "runs": runs}

    return write


@pytest.mark.parametrize("kind", ["a helper's array", *map(slow, list(CODE)[1:])])
@pytest.mark.slow
def test_a_result_is_reused_only_for_the_same_code(kind, spec_with, tmp_path):
    out = tmp_path / "result.nc"
    first = klx.sweep(spec_with(kind, 1.0), out)
    assert klx.sweep(spec_with(kind, 1.0), out).regret.equals(first.regret)
    with pytest.raises(klx.InputError, match=r"code.*changed.*--overwrite"):
        klx.sweep(spec_with(kind, 9.0), out)
    assert klx.load(out).regret.equals(first.regret)
    assert not klx.sweep(spec_with(kind, 9.0), out, overwrite=True).regret.equals(first.regret)


@pytest.mark.parametrize("kind", ["suited_to", slow("a callback")])
@pytest.mark.slow
def test_half_a_sweep_is_not_finished_by_other_code(kind, spec_with, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SECONDS_BETWEEN_PARTS", (0, 0))
    out = tmp_path / "result.nc"
    with pytest.raises(Stop):
        klx.sweep(spec_with(kind, 1.0, runs=8192), out, progress=stop)
    with pytest.raises(klx.InputError, match=r"code.*changed.*--overwrite"):
        klx.sweep(spec_with(kind, 9.0, runs=8192), out)
    assert not out.exists()
