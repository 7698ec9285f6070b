"""How much of a group's estimate comes from the population."""

import numpy as np

from bayesreg_kernels.arrays import Floats, floats

_MOST_SIZES = 4_000


def population_share(weights: Floats, strength: Floats, size: Floats) -> Floats:
    """Return strength / (strength + size) for each group's ``size``, averaged over the nodes' ``weights``."""
    finite = (size > 0) & (size < np.inf)
    knots = np.unique(size[finite]) if finite.any() else np.ones(1)
    if len(knots) > _MOST_SIZES:  # the share is smooth in the size's logarithm
        knots = np.geomspace(knots[0], knots[-1], _MOST_SIZES)
    shares = [weights @ (1 / (1 + knot / strength)) for knot in knots]
    return floats(np.where(finite, np.interp(size, knots, shares), size == 0))
