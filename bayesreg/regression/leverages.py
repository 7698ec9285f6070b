"""Leave-one-out in a linear mixed model, which has a closed form given the sds."""

from functools import cached_property

import numpy as np

from bayesreg.distributions.families import Normal
from bayesreg.regression.density import Density
from bayesreg.regression.solvers.sparse.start import find_start
from bayesreg.regression.solvers.sparse.system import SparseSystem
from bayesreg_kernels import mixed
from bayesreg_kernels.arrays import Floats, Ints
from bayesreg_kernels.lanes import LANES
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_AT_ONCE = 2**16


class Leverages:
    """The rows of a ``density``, each with all the coefficients and effects integrated out.

    With a row's residual r and leverage h, its error when left out is r / (1 - h), and that error's variance
    is sigma^2 / (1 - h).
    """

    def __init__(self, density: Density) -> None:
        self._density = density

    @cached_property
    def _solved(self) -> tuple[SparseSystem, mixed.Approximation] | None:
        """The system and its normal approximation, where that is exact."""
        density = self._density
        if not (density.terms and density.family.gaussian) or density.prior.student_t[2].any():
            return None
        if (system := SparseSystem(density)).detached:
            return None
        return system, find_start(system)[0]

    def log_likelihood(self, points: Floats, rows: Ints) -> Floats | None:
        """Return the rows-by-points log density given the sds and the other rows; None for other models."""
        if self._solved is None:
            return None
        (system, approximation), density = self._solved, self._density
        settings = system.settings(points[:, density.size : density.size + len(density.hypers)])
        design, (offset, outcome) = system.design[rows], density.rows.data(rows)[:2]
        parts = [(some, design[some].tocoo()) for some in blocks(len(rows), _CELLS_AT_ONCE // system.size)]

        def at_points(at: slice) -> Floats:
            trace, state = system.prepared(approximation, settings[at])
            variance = np.empty((len(rows), LANES))
            for some, part in parts:
                vectors = np.zeros((*part.shape, LANES))
                vectors[part.coords] = part.data[:, None]
                mixed.whitened(approximation, state, vectors=vectors)
                variance[some] = np.einsum("ijk,ijk->ik", vectors, vectors)
            residual = (outcome - offset)[:, None] - design @ trace[0, system.width : -1]
            return np.stack([residual, variance])[..., : at.stop - at.start]

        residual, variance = np.concatenate(in_threads(at_points, blocks(len(points), LANES)), axis=2)
        precision = settings[:, mixed.NUISANCE]
        left = 1 - variance * precision
        values = Normal(np.zeros(1), (left * precision) ** -0.5).log_pdf(residual / left)
        return np.where(left > 1e-10, values, -np.inf)
