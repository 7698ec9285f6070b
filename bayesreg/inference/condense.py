"""Long sums over groups, condensed so that a node costs the same for any number of groups."""

import numpy as np

from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.panels import ORDER, chebyshev_moments
from bayesreg_kernels.threads import blocks, in_threads

_ANGLES = np.pi * (np.arange(ORDER) + 0.5) / ORDER
# Chebyshev moments times this matrix are the weights of interpolation at the Chebyshev nodes.
_TO_WEIGHTS = np.cos(np.arange(ORDER)[:, None] * _ANGLES) * np.r_[1, np.full(ORDER - 1, 2)][:, None] / ORDER
_FEW = 256


def condense(x: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return a few points and weights that give the same sums ``weights @ f(x)``, to rounding.

    ``x`` is positive, and ``weights`` is columns by points. This holds for any ``f`` that is analytic
    off the negative axis, such as log(x + c), 1 / (x + c) or log Gamma(x + c): on the log scale,
    16 Chebyshev nodes to a unit interpolate such a function to 1e-16.
    """
    if len(x) <= _FEW:
        return x, weights
    least, most = x.min(), x.max()
    if least == most:
        return x[:1], weights.sum(axis=1, keepdims=True)
    span = np.log(most / least) * (1 + 1e-9)
    panels = int(span) + 1
    position, weights = on_panels(np.log(x / least) * (panels / span), weights, panels)
    return least * np.exp(position * (span / panels)), weights


def on_panels(position: Floats, weights: Floats, panels: int) -> tuple[Floats, Floats]:
    """Move ``weights`` from positions in [0, panels) to the Chebyshev nodes of their unit panels."""

    def moments_of(block: slice) -> Floats:
        return chebyshev_moments(position[block], weights[:, block], panels)

    moments = np.sum(in_threads(moments_of, blocks(len(position), max(2**16, 64 * panels))), axis=0)
    (used,) = np.nonzero(moments.any(axis=(1, 2)))
    nodes = used[:, None] + (1 + np.cos(_ANGLES)) / 2
    return nodes.ravel(), (moments[used] @ _TO_WEIGHTS).transpose(1, 0, 2).reshape(len(weights), -1)


def tally(counts: Floats) -> tuple[Floats, Floats]:
    """Return the positive counts that occur and how often, condensed if they are many."""
    if (table := _times(counts)) is None:
        distinct, occurs = np.unique(counts[counts > 0], return_counts=True)
        points, weights = condense(floats(distinct), floats(occurs[None]))
    else:
        values = np.flatnonzero(table[1:]) + 1
        points, weights = condense(floats(values), table[None, values])
    return points, weights[0]


def _times(counts: Floats) -> Floats | None:
    """Return how often 0, 1, 2 and so on occur; None unless the counts are all small and whole."""
    if (most := counts.max(initial=0)) > max(4 * len(counts), 1024):
        return None

    def count(at: slice) -> Floats:  # a block stays in the cache
        whole = counts[at].astype(np.intp)
        times = floats(np.bincount(whole, minlength=int(most) + 1))
        return times if (whole == counts[at]).all() else times * np.nan

    times = floats(sum(in_threads(count, blocks(len(counts), max(2**17, int(most))))))
    return None if np.isnan(times[0]) else times
