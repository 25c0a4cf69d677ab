"""IMED-UB: play the best of the leader and its neighbours on a graph.

The means are *unimodal* on the graph: from any arm, some path of rising means leads to the best.
"""

from typing import Any

import jax
from jax import Array
from jax.typing import ArrayLike

import klx
from klx import pytree
from klx.arms import Arms, Bound
from klx.contrib.graphs import Graph, graph_of
from klx.families import Family
from klx.policies import Policy, fair_argmax


@pytree
class NearLeader(Policy):
    """Keeps a rule, which is an index policy or Thompson sampling, to the leader's neighbours."""

    rule: Any
    graph: Graph

    def init(self, arms: int, horizon: ArrayLike) -> Any:
        self.graph.check(arms)
        return self.rule.init(arms, horizon)

    def select(self, state: Any, key: Array) -> Array:
        return self.rule.select_among(state, key, self._near_leader(state, key))

    @jax.jit
    def _near_leader(self, state: Any, key: Array) -> Array:
        return self.graph.around(fair_argmax(state.mean, jax.random.fold_in(key, 1)), state.arms)

    def update(self, state: Any, arm: ArrayLike, reward: ArrayLike) -> Any:
        return self.rule.update(state, arm, reward)

    def at_round(self, state: Any, t: ArrayLike, pulls: ArrayLike) -> Any:
        return self.rule.at_round(state, t, pulls)

    def check(self, arms: Arms, horizon: int) -> None:
        self.graph.check(len(arms))
        self.rule.check(arms, horizon)

    def regret_bound(self, arms: Arms) -> Bound:
        return self.graph.bound(arms)


def imed_ub(
    graph: str | ArrayLike = "line", rows: int | None = None, family: Family | None = None
) -> Policy:
    """IMED on the leader and its neighbours.

    This is IMED-UB. It pulls each arm once. The leader is the arm with the largest mean so far.

    Args:
        graph: "line", "rank-one", "complete", or a symmetric matrix of 0s and 1s.
        rows: The number of rows of a rank-one graph.
        family: The family whose divergence is kl. It is Bernoulli unless given.

    Returns:
        The policy.

    Examples:
        The first arm has the least index, but it is no neighbour of the leader.

        >>> state = klx.policies.Statistics.of_coins([1, 5, 90], [0, 2, 45], horizon=1000)
        >>> print(imed_ub("line").select(state, jax.random.key(0)))
        1

    References:
        H. Saber, P. Ménard and O.-A. Maillard, "Indexed Minimum Empirical Divergence for Unimodal
        Bandits", Neural Information Processing Systems (NeurIPS), 2021.
    """
    return NearLeader(klx.policies.imed(family), graph_of(graph, rows))
