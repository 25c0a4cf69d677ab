"""Arms, policies, families and measures that are named in a user's Python file."""

import jax
import numpy as np
import pytest

import klx
from klx.specs.methods import read_method
from klx.specs.recipes import Origin, Reader, are_equal

TWO = klx.arms.Bernoulli([0.9, 0.8])
FILE = """from __future__ import annotations
import klx

ready = klx.policies.moss()
two = klx.arms.Bernoulli([0.9, 0.8])
prior = klx.arms.BetaPrior(3, 2, 8)
counts = klx.families.Poisson()
number = 3

def made(c=1.0):
    return klx.policies.ucb(c)

def greedy(epsilon=0.1):
    return klx.policies.ucb(epsilon)

def needle(k, gap=0.1):
    return klx.arms.Bernoulli([0.5] + [0.5 - gap] * (k - 1))

def late(means, delay: int = 1):
    return klx.environments.Delayed(klx.arms.Bernoulli(means / 2), delay)

def logged(path: str):
    return klx.arms.from_table(path)

def faulty(k=2):
    return [0.5][k]

def lucb(best=1):
    return klx.identification.kl_lucb(best=best)

@klx.pytree
class Share(klx.Recorder):
    level: float = 0.5

share = Share(0.25)
"""


@pytest.fixture
def reader(tmp_path):
    (tmp_path / "my file.py").write_text(FILE)
    (tmp_path / "broken.py").write_text("import klx\nklx.policies.ucb(1 / 0)\n")
    return Reader(grid=["c", "T", "gap"], folder=tmp_path)


@pytest.mark.parametrize(
    ("text", "policy"),
    [
        ("ready", klx.policies.moss()),
        ("ready; window=9", klx.policies.sliding_window(klx.policies.moss(), 9)),
        ("made", klx.policies.ucb(7)),
        ("made:c=2", klx.policies.ucb(2)),
        ("greedy:epsilon=1/T", klx.policies.ucb(0.25)),
    ],
)
def test_a_policy(text, policy, reader):
    recipe = reader.policy(f"my file.py:{text}")
    assert recipe.origin == Origin.CODE
    assert are_equal(recipe.build({"c": 7.0, "T": 4.0}, TWO), policy)


@pytest.mark.parametrize(
    ("text", "arms", "names"),
    [
        ("two", TWO, ()),
        ("prior", klx.arms.BetaPrior(3, 2, 8), ()),
        ("needle:k=3", klx.arms.Bernoulli([0.5, 0.25, 0.25]), ["gap"]),
        ("needle:2; gap=0.5", klx.arms.Bernoulli([0.5, 0]), ()),
        ("needle:k=T/2; gap=0.5", klx.arms.Bernoulli([0.5, 0]), ["T"]),
        ("two; delay=T", klx.environments.Delayed(TWO, 4), ["T"]),
        ("late:means=1.8,1.6; delay=3", klx.environments.Delayed(TWO, 3), ()),
    ],
)
def test_arms_a_prior_or_an_environment(text, arms, names, reader):
    recipe = reader.arms(f"my file.py:{text}")
    assert (recipe.origin, recipe.names) == (Origin.CODE, frozenset(names))
    assert are_equal(recipe.build({"gap": 0.25, "T": 4.0}), arms)


def test_arms_keep_their_names_and_a_setting_may_name_a_file_of_rewards(reader, tmp_path):
    (tmp_path / "log.csv").write_text("arm,reward\nold,0\nold,1\nnew,1\n")
    recipe = reader.arms(f"my file.py:logged:path={tmp_path / 'log.csv'}")
    assert recipe.arm_names == ("old", "new")
    np.testing.assert_array_equal(recipe.build({}).means, [0.5, 1])


def test_a_family(reader):
    wanted = klx.policies.kl_ucb(family=klx.families.Poisson())
    flagged = reader.policy("kl-ucb", "my file.py:counts")
    for recipe in (flagged, reader.policy("kl-ucb:family=my file.py:counts")):
        assert recipe.origin == Origin.CODE
        assert are_equal(recipe.build({}, TWO), wanted)


def test_a_method(reader):
    method = read_method(reader, "my file.py:lucb:best=2", None, {}).build({}, TWO)
    assert are_equal(method, klx.identification.kl_lucb(best=2))


@pytest.mark.parametrize(("text", "level"), [("share", 0.25), ("Share", 0.5), ("Share:level=c", 7)])
def test_a_measure(text, level, reader):
    recipe = reader.measure(f"my file.py:{text}")
    made = recipe.build({"c": 7.0})
    assert isinstance(made, klx.Recorder)
    assert (recipe.origin, jax.tree.leaves(made)) == (Origin.CODE, [level])
    assert reader.measure(made).build({}) is made


@pytest.mark.parametrize(
    ("part", "text", "cause"),
    [
        ("policy", "my file.py", "say which policy"),
        ("policy", "my file.py:redy", "did you mean 'ready'"),
        ("policy", "my file.py:number", r"an object with select\(\), or a function .*, not 3"),
        ("policy", "my file.py:ready:c=1", "takes no settings"),
        ("policy", "my file.py:Share", "but the function returned Share"),
        ("policy", "other.py:ready", "no file"),
        ("policy", "broken.py:x", "broken.py, line 2: ZeroDivisionError"),
        ("arms", "my file.py", "say which arms"),
        ("arms", "my file.py:ready", "must be an Arms or an Environment"),
        ("arms", "my file.py:needle", "needle needs a value for 'k'"),
        ("arms", "my file.py:needle:k=2; gapp=1", "did you mean 'gap'"),
        ("arms", "my file.py:needle:k=2; gap=1", "between 0 and 1|\\[0, 1\\]"),
        ("arms", "my file.py:faulty", "my file.py, line 26: IndexError"),
        ("arms", "my file.py:two; changes=5", "return a Changing"),
        ("measure", "bias", "named as in my_file.py:name"),
        ("measure", "my file.py:two", "must be a klx.Recorder"),
    ],
)
def test_refusals_are_one_line(part, text, cause, reader):
    with pytest.raises(klx.InputError, match=cause) as refusal:
        getattr(reader, part)(text).build({"gap": 0.1}, TWO)
    assert "\n" not in str(refusal.value)
