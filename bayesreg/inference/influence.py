"""Whether a default prior, rather than the data, drives an estimate."""

from collections.abc import Hashable, Sequence

import numpy as np

from bayesreg.inference.rules import normalise
from bayesreg_kernels.arrays import Floats

#: A default prior is tried at this many times its width, and may move an estimate by this many sds.
WIDENING, MOST_SHIFT = 2.0, 0.3


def influence_notes(names: Sequence[str], values: Floats, weights: Floats, log_ratio: Floats) -> list[str]:
    """Return the summary's note on the parameters that a wider default prior would move, if any.

    ``values`` is nodes by parameters, on unbounded scales, with posterior ``weights``. ``log_ratio`` is
    the log of the widened prior's density over the default's at each node.
    """
    centred = values - weights @ values
    shifts = np.abs(normalise(np.log(weights) + log_ratio)[0] @ centred) / np.sqrt(weights @ centred**2)
    return shift_notes(names, shifts)


def shift_notes(names: Sequence[Hashable], shifts: Floats) -> list[str]:
    """Return that note, given each parameter's shift in posterior sds."""
    moved = [str(names[at]) for at in np.flatnonzero(shifts > MOST_SHIFT)[:7].tolist()]
    if not moved:
        return []
    listed = ", ".join(moved[:6]) + (", ..." if len(moved) > 6 else "")
    return [
        f"The data say little about {listed}: a default prior twice as wide moves the estimate by up to "
        f"{np.nanmax(shifts):.1f} sd. Choose a prior that you believe, or see sensitivity()."
    ]
