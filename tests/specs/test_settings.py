"""Fields that declare their type and range."""

import dataclasses
import math

import jax
import numpy as np
import pytest

import klx
from klx._pytree import Range, assign, declared_ranges, pytree, setting


@pytree
class Example:
    share: float = setting(default=0.5, low=0, high=1, open_low=True, what="the share")
    count: int = setting(default=3, low=1, high=100, whole=True)
    points: int | None = setting(default=None, low=2, whole=True, static=True)
    variance: float = setting(default=1.0, low=0, open_low=True, many=True)

    def __post_init__(self):
        assert self.share.dtype.kind == "f", "settings are converted first"


@pytree
class WithInit:
    shift: float = setting(high=0)

    def __init__(self, size):
        assign(self, shift=-size)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"share": 0}, "the share must be above 0 and at most 1, but got 0"),
        ({"share": math.nan}, "the share must be above 0 and at most 1, but got nan"),
        ({"share": [0.5, 0.5]}, "the share must be one number"),
        ({"share": "half"}, "the share must be numeric"),
        ({"share": None}, "the share must be numeric"),
        ({"count": 2.5}, "count must be a whole number"),
        ({"count": 0}, "count must be between 1 and 100, but got 0"),
        ({"points": 1}, "points must be between 2 and"),
        ({"variance": [1, math.inf]}, "variance must be positive and finite, but got inf"),
    ],
)
def test_the_constructor_refuses_a_value_out_of_range(given, message):
    with pytest.raises(klx.InputError, match=message):
        Example(**given)
    with pytest.raises(klx.InputError, match=message):
        dataclasses.replace(Example(), **given)


def test_values_are_stored_in_one_type():
    made = Example(1, 1e1, 4.0, [1, 2])
    assert [x.dtype for x in jax.tree.leaves(made)] == [np.float64, np.int32, np.float64]
    assert (made.points, type(made.points)) == (4, int)
    assert declared_ranges(Example)["count"] == Range(1, 100, whole=True)


def test_a_class_with_its_own_init_is_checked_too():
    assert WithInit(2).shift == -2
    with pytest.raises(klx.InputError, match="shift must be finite and at most 0, but got 2"):
        WithInit(-2)


def test_an_inherited_method_is_no_default_for_a_field():
    @pytree
    class Mine(klx.policies.Policy):
        at_round: int
        rate: float

    assert jax.tree.leaves(Mine(3, 0.5)) == [3, 0.5]


def test_traced_values_pass_unless_they_are_structure():
    shapes = jax.eval_shape(lambda x: Example(x, x), 2.0)
    assert (shapes.share.dtype.kind, shapes.count.dtype) == ("f", np.int32)
    with pytest.raises(klx.InputError, match="cannot be traced"):
        jax.eval_shape(lambda x: Example(points=x), 2.0)
