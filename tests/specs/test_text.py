"""Arms, policies and formulas, as people type them."""

import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import klx
from klx import contrib
from klx.policies.rescaling import Rescaled
from klx.specs import catalogue
from klx.specs.methods import read_method
from klx.specs.recipes import Reader


def arms_from(text):
    return Reader().arms(text).build({})


def formula_from(text):
    return Reader().formula(text).build({})


def policy_from(text, arms, family=None):
    return Reader().policy(text, family).build({}, arms)


def kl_ucb_from(g, arms, family=None):
    return Reader().kl_ucb(g, family).build({}, arms)


TWO = klx.arms.Bernoulli([0.9, 0.8])


def assert_same(made, wanted):
    assert jax.tree.structure(made) == jax.tree.structure(wanted)
    jax.tree.map(assert_array_equal, made, wanted)


@pytest.mark.parametrize(
    "text",
    [
        "bernoulli:0.9,0.8",
        " Bernoulli: 0.9, 0.8 ",
        "BERNOULLI:.9,8e-1,",
        "bernoulli:0.9;0.8",
        "bernoulli:[0.9, 0.8]",
        "bernoulli:means=9/10, min(4/5, 1)",
    ],
)
def test_spellings_of_two_arms(text):
    assert_same(arms_from(text), TWO)


@pytest.mark.parametrize(
    ("text", "arms"),
    [
        ("gaussian:0,−1; variance=4", klx.arms.Gaussian([0, -1], 4)),
        ("gaussian:0,-1,Variance=4,9", klx.arms.Gaussian([0, -1], [4, 9])),
        ("exponential:5,1;clip=10", klx.arms.Exponential([5, 1], clip=10)),
        ("poisson:pi,e", klx.arms.Poisson([np.pi, np.e])),
        ("bernoulli-prior:5", klx.arms.BernoulliPrior(5)),
        ("beta-prior:10; a=2; b=8", klx.arms.BetaPrior(10, 2, 8)),
        ("gaussian-prior:10", klx.arms.GaussianPrior(10, mean=0, spread=1, variance=1)),
        ("gaussian-unknown-variance:0,1", klx.arms.GaussianUnknownVariance([0, 1])),
        ("bernoulli:0.9, Repeat (1/2, 0.1*30)", klx.arms.Bernoulli([0.9, 0.5, 0.5, 0.5])),
        ("bernoulli:repeat(min(1, 2), 2), repeat(0, 0)", klx.arms.Bernoulli([1, 1])),
        ("gaussian:0,1; variance=repeat(4,2)", klx.arms.Gaussian([0, 1], [4, 4])),
        ("BernoulliPrior", klx.arms.BernoulliPrior(2)),
        ("beta:a=2,3; b=5,4", klx.arms.Beta([2, 3], [5, 4])),
        (
            "discrete:0,1,2; probabilities=0.5,0.5,0 | 0,0.25,0.75",
            klx.arms.Discrete([0, 1, 2], [[0.5, 0.5, 0], [0, 0.25, 0.75]]),
        ),
    ],
)
def test_other_arms(text, arms):
    assert_same(arms_from(text), arms)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("bernouli:0.9,0.8", "did you mean 'bernoulli'"),
        ("0.9,0.8", "need a family"),
        ("bernoulli", "needs a value for 'means'"),
        ("bernoulli:0.9", "from 2 to"),
        ("bernoulli:0.9,,0.8", "missing"),
        ("bernoulli:0.9,nan", "'nan' is neither a number"),
        ("bernoulli:0.5,0.5-gap", "'gap' is neither a number nor a name in the grid"),
        ("poisson:1,5; 2,5", "cannot read the formula '5; 2'"),
        ("Bernoulli(0.9, 0.8)", "did you mean 'bernoulli'"),
        ("gaussian:0,1;varianse=2", "did you mean 'variance'"),
        ("gaussian:0,1;variance=2;variance=3", "twice"),
        ("bernoulli-prior:2.5", "whole number"),
        ("missing.csv", "no file"),
        ("bernoulli:0.9,repeat(0.5,2.5)", "count of repeat must be a whole number"),
        ("bernoulli:0.9,repeat(0.5,-1)", "count of repeat must be between 0 and"),
        ("bernoulli:0.9,repeat(0.5,1/0)", "count of repeat must be a whole number"),
        ("bernoulli:repeat(0.5,1e7)", "count of repeat must be between 0 and 100,000"),
        ("bernoulli:repeat(0.5,1e5),0.5", "100,001 numbers pass the limit of 100,000"),
        pytest.param(
            "bernoulli:" + "|".join(["repeat(0,1e5)"] * 101), "limit of 10,000,000", id="rows"
        ),
        ("bernoulli:0.9,repeat(0,5, 3)", "one number and a count"),
        ("bernoulli:0.9,1-repeat(0.5,3)", "a whole entry"),
        ("bernoulli:repeat(repeat(0.5,2),3)", "a whole entry"),
        ("bernoulli:repeat(0.5,1)", "from 2 to"),
        ("bernoulli:0.9,repeat(0.5,k)", "'k' is neither a number"),
    ],
)
def test_bad_arms(text, cause):
    with pytest.raises(klx.InputError, match=cause):
        arms_from(text)


def test_a_grid_varies_the_count_of_a_repeat_and_may_itself_name_repeat():
    recipe = Reader(grid=["k", "repeat"]).arms("bernoulli:repeat, repeat(repeat/2, k-1)")
    assert recipe.names == {"k", "repeat"}
    assert_same(recipe.build({"k": 3.0, "repeat": 1.0}), klx.arms.Bernoulli([1, 0.5, 0.5]))


def test_a_policy_is_not_told_variances_that_are_unknown():
    arms = arms_from("gaussian-unknown-variance:0,1; variance=4")
    with pytest.raises(klx.InputError, match="or play chk"):
        policy_from("kl-ucb", arms)
    assert_same(policy_from("imed", arms, "gaussian:9").family, klx.families.Gaussian(9))


def test_formulas_take_constants_from_the_text_before_the_grid():
    assert_same(formula_from("c*log(t); c=0.5"), klx.formula("c*log(t)", c=0.5))
    assert_same(formula_from("g = e*log(t)"), klx.formula("e*log(t)"))
    recipe = Reader(grid=["a", "c", "e"]).formula("c*max(a, t) + e, c=2*a")
    assert recipe.names == {"a", "e"}
    assert_allclose(recipe.build({"a": 3.0, "c": 100.0, "e": 1.0})(5, 1), 31)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("c*log(t)", "no value for 'c'"),
        ("log(t); c=1", "no constant 'c'"),
        ("c*log(t); c=0,5", "point for decimals"),
        ("0,5*log(t)", "point for decimals"),
        ("c*log(t); c=t", "'t' is neither a number"),
    ],
)
def test_bad_formulas(text, cause):
    with pytest.raises(klx.InputError, match=cause):
        formula_from(text)


@pytest.mark.parametrize(
    ("text", "policy"),
    [
        ("KL-UCB", klx.policies.kl_ucb()),
        ("kl_ucb", klx.policies.kl_ucb()),
        ("klUCB+", klx.policies.kl_ucb_plus()),
        ("kl-UCB++", klx.policies.kl_ucb_plus_plus()),
        ("ucb:c=2", klx.policies.ucb(2)),
        ("UCB:2", klx.policies.ucb(2)),
        ("kl-ucb:g=c*log(t); c=2", klx.policies.kl_ucb(klx.formula("c*log(t)", c=2))),
        (
            "kl-ucb:log(t/n), family=gaussian:variance=4",
            klx.policies.kl_ucb("log(t/n)", klx.families.Gaussian(4)),
        ),
    ],
)
def test_spellings_of_policies(text, policy):
    assert_same(policy_from(text, TWO), policy)


@pytest.mark.parametrize("name", catalogue.policies())
def test_every_listed_policy_can_be_named(name):
    wanted = (vars(contrib) | vars(klx.policies))[name.replace("-", "_")]()
    assert type(policy_from(name.upper(), TWO)) is type(wanted)


def test_a_saved_g_stands_wherever_a_formula_does(tmp_path):
    g = klx.formula("c * log(t)", c=0.75)
    klx.sensitivity.save_g(g, tmp_path / "tuned.json")
    reader = Reader(folder=tmp_path)
    for recipe in (reader.kl_ucb("tuned.json"), reader.policy("kl-ucb:g=tuned.json")):
        assert_same(recipe.build({}, TWO), klx.policies.kl_ucb(g))


def test_the_family_follows_the_arms_unless_it_is_given():
    gaussian, clipped = arms_from("gaussian:0,1;variance=4"), arms_from("exponential:5,1;clip=10")
    assert_same(kl_ucb_from("log(t)", gaussian).family, klx.families.Gaussian(4))
    assert_same(policy_from("kl-ucb+", gaussian, "gaussian:9").family, klx.families.Gaussian(9))
    assert_same(policy_from("kl-ucb", clipped, "exponential").family, klx.families.Exponential())
    for name in ("kl-ucb", "ucb"):
        policy = policy_from(name, clipped)
        assert (type(policy), policy.low, policy.high) == (Rescaled, 0, 10)


@pytest.mark.parametrize(
    ("policy", "arms", "label"),
    [
        ("kl-ucb", "bernoulli:0.9,0.8", ""),
        ("ucb", "bernoulli:0.9,0.8", ""),
        ("ucb", "exponential:5,1; clip=10", "rewards rescaled from [0, 10]"),
        ("ocucb-n", "gaussian:0,1", ""),
        ("ocucb-n", "gaussian:0,1; variance=4", "family=gaussian:variance=4"),
        ("kl-ucb:window=9", "poisson:1,2; delay=1", "family=poisson"),
        ("kl-ucb:family=poisson", "poisson:1,2", ""),
    ],
)
def test_a_policy_that_is_not_pythons_of_that_name_says_how(policy, arms, label):
    assert Reader().policy(policy).adapted({}, arms_from(arms)) == label


@pytest.mark.parametrize("name", ["window", "discount", "restart"])
def test_a_constant_that_could_be_a_way_to_forget_is_refused(name):
    for read, start in ((Reader().kl_ucb, ""), (Reader().policy, "empirical-kl-ucb:g=")):
        with pytest.raises(klx.InputError, match=f"{name} could be a constant of the formula, or"):
            read(f"{start}log(min(t, {name})); {name}=50")
    in_grid = Reader([name]).kl_ucb(f"log(min(t, {name}))").build({name: 50}, TWO)
    assert_same(in_grid, klx.policies.kl_ucb(klx.formula(f"log(min(t, {name}))", **{name: 50})))


def test_a_formulas_constants_and_a_window_go_together():
    inner = klx.policies.kl_ucb(klx.formula("log(min(t, w))", w=9))
    made = kl_ucb_from("log(min(t, w)); w=9; window=50", TWO)
    assert_same(made, klx.policies.sliding_window(inner, 50))


def test_a_count_from_the_grid_must_be_whole():
    with pytest.raises(klx.InputError, match="delay must be a whole number"):
        Reader(["d"]).arms("bernoulli:0.9,0.8; delay=d/2").build({"d": 3.0})


@pytest.mark.parametrize("ending", ["csv", "TSV", "xlsx", "parquet", "jsonl", "csv.gz", "jsonl.gz"])
def test_a_file_of_rewards_is_known_by_its_ending(ending):
    with pytest.raises(klx.InputError, match=f"no file 'missing.{ending}'"):
        arms_from(f"missing.{ending}; arm=page")


def test_a_file_in_which_less_is_better_keeps_its_own_means(tmp_path):
    (tmp_path / "t.csv").write_text("arm,reward\nnear,20\nnear,30\nfar,100\n")
    recipe = Reader(folder=tmp_path).arms("t.csv; better=lower; delay=1")
    assert (recipe.arm_names, recipe.table_means) == (("near", "far"), (25, 100))


@pytest.mark.parametrize(
    ("text", "epsilon", "best"),
    [("kl-lucb", 0.3, 2), ("kl-lucb:epsilon=0", 0, 2), ("kl-lucb:best=1", 0.3, 1)],
)
def test_a_methods_own_setting_beats_the_shared_one(text, epsilon, best):
    reader = Reader()
    shared = {"epsilon": reader.number(0.3, "epsilon"), "best": reader.number(2, "best")}
    method = read_method(reader, text, None, shared).build({}, TWO)
    assert (method.epsilon, method.best) == (epsilon, best)


def test_a_methods_threshold_takes_its_constants():
    method = read_method(Reader(), "t3c:threshold=c*log(t/delta); c=2", None, {}).build({}, TWO)
    assert_same(method.threshold, klx.identification.threshold("c*log(t/delta)", c=2))


@pytest.mark.parametrize(
    ("text", "as_method", "as_policy"),
    [
        ("lucb", "did you mean 'kl-lucb'", "did you mean 'kl-lucb'"),
        ("threshold", "unknown method 'threshold'", "unknown policy 'threshold'"),
        ("tsallis", "did you mean 'tsallis-inf'", "did you mean 'tsallis-inf'"),
        ("t3c:c=1", "unknown setting of t3c 'c'", "names the best arm: use klx identify"),
    ],
)
def test_a_wrong_name_is_refused_with_the_likeliest(text, as_method, as_policy):
    with pytest.raises(klx.InputError, match=as_method):
        read_method(Reader(), text, None, {})
    with pytest.raises(klx.InputError, match=as_policy):
        Reader().policy(text)


def test_a_users_file_can_import_the_file_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    (tmp_path / "beside_mine.py").write_text("C = 3")
    (tmp_path / "mine.py").write_text("from beside_mine import C")
    assert catalogue.from_file(tmp_path / "mine.py", "C") == 3
