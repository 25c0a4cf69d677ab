"""Frozen records whose numbers are pytree leaves, and settings that declare their ranges."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar, dataclass_transform, get_args

import jax
import numpy as np
from jax import Array

from klx._checks import as_floats, is_traced, require, traced_count, whole_number
from klx._errors import InputError

_Class = TypeVar("_Class", bound=type)
_Function = TypeVar("_Function", bound=Callable[..., object])


@dataclasses.dataclass(frozen=True)
class Range:
    """The values that a setting may take: finite numbers from `low` to `high`.

    An open end is left out. `whole` allows only whole numbers, and `many` also allows an array.
    `what` names the setting in messages, and `from_high` is as in `setting`.
    """

    low: float = -math.inf
    high: float = math.inf
    open_low: bool = False
    open_high: bool = False
    whole: bool = False
    many: bool = False
    what: str = ""
    from_high: bool = False

    def holds(self, x: Array | np.ndarray | float) -> Array | np.ndarray | bool:
        """Say of each entry, traced or not, whether it is finite and between the ends."""
        above = x > self.low if self.open_low else x >= self.low
        below = x < self.high if self.open_high else x <= self.high
        return above & below & (x > -math.inf) & (x < math.inf)

    def check(self, value: object, name: str, is_static: bool = False) -> Any:
        """Return the value as it is stored, or raise. The range of a traced value is not checked.

        Real numbers become float64, and a whole number int32; static ones, Python's float and int.
        """
        what = self.what or name
        if self.whole and is_traced(value) and not is_static:
            return traced_count(value, what)
        if self.whole:
            least, most = max(self.low, -(2**31)), min(self.high, 2**31 - 1)
            count = whole_number(value, what, int(least), int(most))
            return count if is_static else np.int32(count)
        numbers = as_floats(value, what)
        if numbers.ndim and not self.many:
            raise InputError(f"{what} must be one number")
        require(numbers, self.holds, f"{what} must be {self}")
        return float(numbers) if is_static else numbers

    def __str__(self) -> str:
        above = f"{'above' if self.open_low else 'at least'} {self.low:g}"
        below = f"{'below' if self.open_high else 'at most'} {self.high:g}"
        if self.high == math.inf:
            above = "positive" if self.low == 0 and self.open_low else above
            return "finite" if self.low == -math.inf else f"{above} and finite"
        if self.low == -math.inf:
            return f"finite and {below}"
        if self.open_low or self.open_high:
            return f"{above} and {below}"
        return f"between {self.low:g} and {self.high:g}"


def setting(
    *,
    default: object = dataclasses.MISSING,
    low: float = -math.inf,
    high: float = math.inf,
    open_low: bool = False,
    open_high: bool = False,
    whole: bool = False,
    many: bool = False,
    static: bool = False,
    what: str = "",
    from_high: bool = False,
) -> Any:
    """Declare a field of a `pytree` class to be a number, and give its range.

    The constructor refuses any other value, though it takes None if the field's default or its
    annotation does. Slopes and tuning keep the number in range.

    Args:
        default: The value if none is given.
        low: The least value.
        high: The greatest value.
        open_low: Whether `low` itself is refused.
        open_high: Whether `high` itself is refused.
        whole: Whether it is a whole number, which has no slope.
        many: Whether it may be an array of real numbers, such as one for each arm.
        static: Whether it is structure, as for `klx.static`.
        what: Its name in messages, if that is not the field's.
        from_high: Whether its distance from `high` is what matters, as for a discount. Slopes and
            tuning then take steps in proportion to that distance.

    Returns:
        A dataclass field, to assign in the body of the class.

    Examples:
        >>> import klx
        >>> @klx.pytree
        ... class Mixed:
        ...     share: float = setting(default=0.5, low=0, high=1)
        >>> Mixed(1.5)
        Traceback (most recent call last):
        klx._errors.InputError: share must be between 0 and 1, but got 1.5
    """
    allowed = Range(low, high, open_low, open_high, whole, many, what, from_high)
    return dataclasses.field(default=default, metadata={"static": static, "range": allowed})


def declared_ranges(record: object) -> dict[str, Range]:
    """Return the range of each setting that a `pytree` class or object declares."""
    fields = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    return {field.name: field.metadata["range"] for field in fields if "range" in field.metadata}


def static(**options: Any) -> Any:
    """Mark a field of a `pytree` class as structure, which `jit` hashes and never traces.

    The field's value must be hashable, and each new value compiles a new program.

    Args:
        **options: keywords for `dataclasses.field`, such as `default`.

    Returns:
        A dataclass field, to assign in the body of the class.

    Examples:
        >>> import klx
        >>> @klx.pytree
        ... class Window:
        ...     c: float
        ...     length: int = klx.static(default=10)
        >>> jax.tree.map(lambda x: 2 * x, Window(0.5))
        Window(c=1.0, length=10)
    """
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(setting, static, dataclasses.field))
def pytree(cls: _Class) -> _Class:
    """Make a class a frozen dataclass that `jit`, `vmap` and `grad` can look inside.

    JAX traces each field, unless `static` marks it as structure. `__init__` and `__post_init__` run
    only when a person builds the object, never when JAX rebuilds it from its fields, so they are
    the place to check and convert arguments.

    Args:
        cls: a class with annotated fields. If it defines `__init__`, that is kept.

    Returns:
        The same class, registered with JAX.

    Examples:
        >>> import klx
        >>> @klx.pytree
        ... class Scaled:
        ...     c: float
        ...     name: str = klx.static(default="scaled")
        >>> jax.tree.leaves(Scaled(2.0))
        [2.0]
    """
    # `jax.tree_util.register_dataclass` is avoided: on jax 0.10.2, two classes with the same
    # fields can share one trace through it.
    for name in inspect.get_annotations(cls).keys() - vars(cls).keys():
        # A method that the class inherits is no default for a field of the same name.
        if inspect.isfunction(inspect.getattr_static(cls, name, None)):
            setattr(cls, name, dataclasses.field())
    _check_settings_first(cls)
    dataclasses.dataclass(frozen=True, eq=False, init="__init__" not in vars(cls))(cls)
    fields = dataclasses.fields(cls)
    fixed = [field.name for field in fields if field.metadata.get("static")]
    traced = [field.name for field in fields if field.name not in fixed]

    def flatten(self: object) -> tuple[list[tuple[Hashable, object]], tuple[Hashable, ...]]:
        children = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in traced]
        return children, tuple(getattr(self, name) for name in fixed)

    def unflatten(structure: tuple[Hashable, ...], children: Iterable[object]) -> object:
        self: object = object.__new__(cls)
        vars(self).update(zip(fixed + traced, (*structure, *children), strict=True))
        return self

    jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)
    return cls


def _check_settings_first(cls: type[Any]) -> None:
    """Make a class that declares settings check them before its own `__post_init__` runs."""
    own = [x for x in vars(cls).values() if isinstance(x, dataclasses.Field)]
    if not declared_ranges(cls) and not any("range" in field.metadata for field in own):
        return
    rest = inspect.getattr_static(cls, "__post_init__", lambda _: None)

    def post_init(self: object) -> None:
        assign(self, **{name: vars(self)[name] for name in declared_ranges(self)})
        rest(self)

    cls.__post_init__ = post_init


def assign(self: object, **values: object) -> None:
    """Set fields of a frozen record from its `__init__` or `__post_init__`, checking settings."""
    for field in dataclasses.fields(self) if dataclasses.is_dataclass(self) else ():
        is_optional = field.default is None or type(None) in get_args(field.type)
        is_omitted = field.name not in values or (is_optional and values[field.name] is None)
        if "range" in field.metadata and not is_omitted:
            check, is_static = field.metadata["range"].check, field.metadata["static"]
            values[field.name] = check(values[field.name], field.name, is_static)
    vars(self).update(values)


def as_pytree(function: _Function) -> _Function | jax.tree_util.Partial:
    """Return a callable that can cross `jit`: itself if it is a pytree, else a leafless wrapper."""
    is_leaf = jax.tree_util.all_leaves([function])
    return jax.tree_util.Partial(function) if is_leaf else function
