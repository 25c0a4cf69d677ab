"""Thinning: the law of Thompson sampling, without a draw from each posterior in every round.

Most rounds pull the leader. A bound on the chance that a rival beats it gives a geometric *wait*,
in which the leader is pulled with no draw. The round that ends the wait is a *challenge*, which
the rival wins with its true chance over the bound. The rewards are those of the plain loop, but
the policy's own draws are not.
"""
