"""Turn text into methods that name the best arm."""

import dataclasses
from collections.abc import Collection, Mapping

from klx.arms import Arms
from klx.environments import Environment
from klx.identification import Method, SamplingRule
from klx.specs import catalogue
from klx.specs.recipes import POLICY, USER_FILE, Reader, Recipe, Values, built_from
from klx.specs.syntax import choose, split_name

_METHOD = POLICY._replace(
    what="method",
    kinds=(Method, SamplingRule, *POLICY.kinds),
    described="a Method, a SamplingRule or a policy",
)


def read_method(
    reader: Reader, source: object, family: object, shared: Mapping[str, Recipe]
) -> Recipe:
    """Read `kl-lucb:best=2`, a regret policy, or a user's method or sampling rule.

    The family and the `shared` settings serve a method that has none of its own.
    """
    own, typed = _own_method(reader, source, family)
    parts = {**shared, **({} if family is None else {"family": reader.family(family)})}
    defaults = built_from(dict, {key: part for key, part in parts.items() if key not in typed})
    unset = {name: p.default for name, p in catalogue.settings_of(Method).items()}

    def build(values: Values, arms: Arms | Environment) -> Method:
        made = own.build(values, arms)
        method = made if isinstance(made, Method) else Method(made)
        given = defaults.build(values).items()
        lacking = {key: x for key, x in given if vars(method)[key] == unset[key]}
        return dataclasses.replace(method, **lacking)

    names, origin = own.names | defaults.names, max(own.origin, defaults.origin)
    return Recipe(build, names, origin, adapted=own.adapted)


def _own_method(reader: Reader, source: object, family: object) -> tuple[Recipe, Collection[str]]:
    """Read the method alone, and say which of its settings were typed."""
    if isinstance(source, str) and not USER_FILE.fullmatch(source):
        (name, rest), methods = split_name(source), catalogue.methods()
        name = choose("method", name, [*methods, *catalogue.policies()])
        if name in methods:
            typed = reader.settings(name, methods[name], rest, (), {"threshold": reader.threshold})
            return built_from(methods[name], typed), typed
    return reader.policy(source, family, _METHOD), ()
