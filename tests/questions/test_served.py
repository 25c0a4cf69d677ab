"""Make the manual's table of what serves what, from the checks that admit a problem."""

from pathlib import Path

import jax
import pytest

import klx
from klx.specs.recipes import Reader
from klx.studies.spec import read_spec
from klx.studies.study import Study

PAGE = Path(__file__).parents[2] / "docs" / "questions.md"
ARMS = {
    "plain": "bernoulli:0.9,0.5",
    "prior": "bernoulli-prior:2",
    "delay": "bernoulli:0.9,0.5; delay=2",
    "batch": "bernoulli:0.9,0.5; batch=4",
    "changing": "bernoulli:0.9,0.5 | 0.1,0.5",
    "plays": "bernoulli:0.9,0.5,0.1; plays=2",
}


def swept(**keys):
    return lambda arms: Study(read_spec({"arms": arms, "horizon": 20, **keys}))


def slopes(text):
    def regret(c):
        policy = klx.policies.kl_ucb(klx.formula("c*log(t)", c=c))
        return klx.expected_regret(policy, Reader().arms(text).build({}), jax.random.key(0), 20, 32)

    jax.eval_shape(jax.grad(regret), 1.0)


ASKED = {
    "regret": swept(),
    "identify": swept(question="identify", horizon=1000),
    "tail": swept(question="tail", above=3),
    "slopes": slopes,
    "exact": swept(engine="exact"),
}


def table():
    reasons = []

    def entry(admit, arms):
        try:
            admit(arms)
        except klx.InputError as error:
            reason = str(error).split("': ", 1)[-1]
            reasons.extend([reason] * (reason not in reasons))
            return f"no ({reasons.index(reason) + 1})"
        return "yes"

    rows = [["", *ARMS]]
    rows += [[name, *(entry(admit, x) for x in ARMS.values())] for name, admit in ASKED.items()]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    lines.insert(1, "|---" * len(rows[0]) + "|")
    return "\n".join([*lines, "", *(f"{i}. {reason}" for i, reason in enumerate(reasons, 1))])


@pytest.mark.slow
def test_the_manual_has_the_table_of_what_is_served():
    made = table()
    assert made + "\n\n" in PAGE.read_text("utf-8") + "\n", f"the page should hold\n\n{made}"
