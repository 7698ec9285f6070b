"""Whether a default prior, rather than the data, drives an estimate."""

from collections.abc import Hashable, Sequence

import numpy as np

from bayesreg.inference.rules import normalise
from bayesreg_kernels.arrays import Floats

#: A default prior is tried at this many times its width, and may move an estimate by this many sds,
#: or the end of an interval by twice as many.
WIDENING, MOST_SHIFT = 2.0, 0.3


def influence_notes(names: Sequence[str], values: Floats, weights: Floats, log_ratio: Floats) -> list[str]:
    """Return the summary's note on the parameters that a wider default prior would move, if any.

    ``values`` is nodes by parameters, on unbounded scales, with posterior ``weights``. ``log_ratio`` is
    the log of the widened prior's density over the default's at each node.
    """
    centred, wider = values - weights @ values, normalise(np.log(weights) + log_ratio)[0]
    sd, shift = np.sqrt(weights @ centred**2), wider @ centred
    # The ends of an interval move with the mean, and by two sds for each change in the sd.
    ends = np.abs(shift) + 2 * np.abs(np.sqrt(wider @ (centred - shift) ** 2) - sd)
    return shift_notes(names, np.abs(shift) / sd, ends / sd)


def shift_notes(names: Sequence[Hashable], shifts: Floats, ends: Floats | float = 0.0) -> list[str]:
    """Return that note, given how far each estimate moves and each interval's ``ends``, in posterior sds."""
    moved = [
        str(names[at]) for at in np.flatnonzero((shifts > MOST_SHIFT) | (ends > 2 * MOST_SHIFT))[:7].tolist()
    ]
    if not moved:
        return []
    listed = ", ".join(moved[:6]) + (", ..." if len(moved) > 6 else "")
    what, most = (
        ("the estimate", np.nanmax(shifts))
        if np.nanmax(shifts) > MOST_SHIFT
        else ("the interval", np.nanmax(ends))
    )
    return [
        f"The default prior pulls against the data for {listed}: one twice as wide moves {what} by up to "
        f"{most:.1f} sd. Choose a prior that you believe, or see sensitivity()."
    ]
