"""The law from which runs are drawn, and how pilot runs improve it.

A run is natural, or else serves one *aim*: a level of regret, or the mean. For an aim, each source
of chance draws a tilt independently, with shares of its own. A run's weight is its natural
likelihood over its likelihood under this whole mixture.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import convolve1d
from scipy.special import logsumexp, softmax

from klx.tails.tilts import Tilts

# The shares of the natural runs, whose inverse no weight exceeds, and of those for the mean.
NATURAL, _FOR_THE_MEAN = 0.2, 0.15
# Shares are whole multiples of 1 / GRAIN, so that a device draws them exactly.
GRAIN = 2**24
# What is kept of the first guess, so that no kind of run is ruled out by a pilot's bad luck.
_KEPT = 0.12
_BLUR = (0.03, 0.06, 0.12, 0.58, 0.12, 0.06, 0.03)
_EM_STEPS, _STEADYING_STEPS = 6, 8
_MOST_EXAMPLES, _LEAST_EFFECTIVE = 1024, 100


class Runs(NamedTuple):
    """What is kept of some runs."""

    regret: np.ndarray
    ratios: np.ndarray  # (runs, sources, tilts), of likelihoods, each over its source's largest
    log_scale: np.ndarray  # of the product of those largest
    weight: np.ndarray


def first_guess(tilts: Tilts, gap: float = 0) -> np.ndarray:
    """Guess shares, (sources, tilts), for runs that lose about `gap` a round.

    The arms that lose less than that are unlucky, and any other source may be lucky or unlucky.
    """
    down, up, none = (x / x.sum() for x in (tilts.shift < 0, tilts.shift > 0, tilts.shift == 0))
    gaps, moves = tilts.means[0] - tilts.means, min(1.5 / len(tilts.means), 0.6)
    shares = np.tile((1 - moves) * none + moves * (0.7 * up + 0.3 * down), (len(gaps), 1))
    # To be starved in favour of the third arm, the second must be unlucky too.
    shares[1:-1][:3] = 0.45 * none + 0.35 * down + 0.2 * up
    is_left = gaps <= gap
    shares[is_left] = down + (none - down) * 0.1 / is_left.sum()
    return np.r_[shares, [0.5 * none + 0.5 * down]]


def in_grains(shares: np.ndarray) -> np.ndarray:
    """Find whole numbers in these proportions, which sum to GRAIN along the last axis."""
    ends = np.round(GRAIN * shares.cumsum(-1) / shares.sum(-1, keepdims=True))
    return np.diff(ends, axis=-1, prepend=0).astype(np.int32)


def aim_grains(aims: int) -> np.ndarray:
    """Return the shares of the natural runs, and then of each aim, the mean last."""
    levels = np.full(aims - 1, (1 - NATURAL - _FOR_THE_MEAN) / max(aims - 1, 1))
    return in_grains(np.r_[NATURAL, levels, 1 - NATURAL - levels.sum()])


def weights(grains: np.ndarray, ratios: np.ndarray, log_scale: np.ndarray) -> np.ndarray:
    """Compute each run's weight, under the shares (aims, sources, tilts) that it was drawn with."""
    by_source = ratios.swapaxes(0, 1) @ grains.transpose(1, 2, 0).astype(np.float32)
    by_aim = np.log(by_source.astype(float) / GRAIN).sum(0) + log_scale[:, None]
    log_aims = np.log(aim_grains(len(grains)) / GRAIN)
    return np.exp(-logsumexp(np.pad(by_aim, ((0, 0), (1, 0))) + log_aims, axis=1))


def fitted(tilts: Tilts, guess: np.ndarray, pilots: Runs, worth: np.ndarray) -> np.ndarray:
    """Fit shares to the pilot runs, each counted by its weight × worth.

    They are first made the likeliest, by EM, and then moved to lower the weights' mean square.
    """
    counts = _evened(pilots.weight * worth)
    if not counts.any():
        return guess
    # A systematic resampling keeps the cost down, and the heaviest runs.
    places = np.searchsorted(
        counts.cumsum() / counts.sum(), (np.arange(_MOST_EXAMPLES) + 0.5) / _MOST_EXAMPLES
    )
    chosen, copies = np.unique(places, return_counts=True)
    ratios, shares = pilots.ratios[chosen].swapaxes(0, 1).astype(float), guess
    for _ in range(_EM_STEPS):
        likelihoods = (ratios @ shares[..., None])[..., 0]
        shares = shares * ((copies / copies.sum() / likelihoods)[:, None] @ ratios)[:, 0]
    # The likeliest shares starve the rare kinds of run, whose weights would rule the variance.
    shares, squares = (1 - _KEPT) * shares + _KEPT * guess, np.log(copies * worth[chosen])
    for _ in range(_STEADYING_STEPS):
        likelihoods = (ratios @ shares[..., None])[..., 0]
        odds = np.log(likelihoods).sum(0) + pilots.log_scale[chosen]
        terms = softmax(squares + odds - 2 * np.logaddexp(0, odds))
        shares = shares * np.sqrt(((terms / likelihoods)[:, None] @ ratios)[:, 0])
        shares /= shares.sum(1, keepdims=True)
    return (1 - _KEPT) * _blurred(tilts, _pooled(tilts, shares)) + _KEPT * guess


def _pooled(tilts: Tilts, shares: np.ndarray) -> np.ndarray:
    """Average the shares of arms that tie. A pilot may have seen only one of them fail."""
    kinds = np.r_[tilts.means, np.inf]
    alike = kinds[:, None] == kinds
    return alike @ shares / alike.sum(1, keepdims=True)


def _blurred(tilts: Tilts, shares: np.ndarray) -> np.ndarray:
    """Move some of the shares to nearby lengths, whose runs a pilot may have missed."""
    grid = shares[:, 1:].reshape(len(shares), len(tilts.lengths), -1)
    grid = convolve1d(grid, _BLUR, axis=1, mode="reflect")
    return np.c_[shares[:, 0], grid.reshape(len(shares), -1)]


def effective(weights: np.ndarray) -> float:
    """Count the equal weights that would be as precise as these."""
    scaled = weights / (weights.max(initial=0) or 1)
    return float(scaled.sum() ** 2 / ((scaled**2).sum() or 1))


def _evened(counts: np.ndarray) -> np.ndarray:
    """Raise the counts to a power that is low enough for the fit not to rest on a few runs."""
    wanted = min(_LEAST_EFFECTIVE, np.count_nonzero(counts) / 2)
    while effective(counts) < wanted:
        counts = counts**0.8
    return counts
