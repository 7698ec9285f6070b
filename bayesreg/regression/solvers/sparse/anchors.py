"""How the rows' weights follow the family's own parameter.

In most families they all change by one factor. A negative binomial's changes with the row's mean too: a
large count's weight falls with cv, and a small one's does not. So the factor is worked out at a few means,
the anchors, and each row takes a blend of the two that lie beside its own.
"""

import math

import numpy as np

from bayesreg.regression.density import Density
from bayesreg.regression.terms.base import Sparse, picking
from bayesreg_kernels.arrays import Floats

_LEAST, _SPACING = 0.5, 3.0


class Anchors:
    """The anchors for the rows of a ``density``."""

    def __init__(self, density: Density) -> None:
        self._family, self._rows = family, rows = density.family, density.rows
        varies = family.information_varies and not density.hypers.every[-1].known
        most = rows.outcome.max(initial=_LEAST) if varies else _LEAST
        self._means = _LEAST * _SPACING ** np.arange(math.ceil(math.log(most / _LEAST, _SPACING)) + 1)

    def __len__(self) -> int:
        return len(self._means)

    def factors(self, nuisance: Floats) -> Floats:
        """Return the points-by-anchors factors."""
        return np.column_stack([self._family.information(nuisance, mean) for mean in self._means.tolist()])

    def shares(self, design: Sparse, x: Floats) -> Sparse:
        """Return the rows-by-anchors blends at x: linear in 1 / mean, as a large count's factor is."""
        rows, count = self._rows, len(self)
        if count == 1:
            return picking(np.zeros(len(rows), dtype=np.intp), 1)
        means = rows.size * self._family.scale.value(design @ x + rows.data()[0])
        place = np.interp(-1 / means, -1 / self._means, np.arange(count))
        below = np.minimum(place.astype(np.intp), count - 2)
        share = (place - below)[:, None]
        return picking(below, count, 1 - share) + picking(below + 1, count, share)
