"""What is asked of a normal hierarchy: groups' means, their effects, and predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesreg.distributions.sums import Weights, owners, weight_matrix
from bayesreg_kernels.arrays import Floats, Ints, floats


@dataclass(frozen=True)
class Targets:
    """Quantities x'b + offset + the effects along a path through the levels + sampling noise.

    Attributes
    ----------
    covariates : ndarray
        The covariates and, last, the offset, by targets.
    paths : ndarray
        Levels by targets: each one's group, from its own level to the top. A negative number is a
        new group, and equal numbers are the same one.
    noise : ndarray or None
        The sampling variance in units of sigma^2, for targets that are outcomes.
    levels : list of bool or None
        For each level of the paths, whether its deviations from the next are counted. By default all are.
    """

    covariates: Floats
    paths: Ints
    noise: Floats | None = None
    levels: Sequence[bool] | None = None

    def __len__(self) -> int:
        return int(self.paths.shape[1])

    def take(self, rows: Ints) -> Targets:
        """Return some of the targets."""
        noise = None if self.noise is None else self.noise[rows]
        return Targets(self.covariates.take(rows, axis=1), self.paths.take(rows, axis=1), noise, self.levels)

    def merged(self, weights: Weights) -> tuple[Targets, Weights]:
        """Merge the targets that are in one sum and have one path, since all else about them is linear.

        Returns the merged targets, and the sums' weights of those.
        """
        paths = self.paths if self.levels is None or any(self.levels) else np.full_like(self.paths, -1)
        rows, owner = weights.indices.astype(np.intp), owners(weights)
        codes, first = combinations(owner, *paths[:, rows])
        total = floats(np.bincount(codes, weights.data))
        within = weight_matrix(weights.data / total[codes], codes, rows, len(first))
        used = slice(within.shape[1])
        noise = None if self.noise is None else within.power(2) @ self.noise[used]
        merged = Targets((within @ self.covariates.T[used]).T, paths[:, rows[first]], noise, self.levels)
        return merged, weight_matrix(total, owner[first], np.arange(len(first)), weights.shape[0])


def combinations(codes: Ints, *others: Ints) -> tuple[Ints, Ints]:
    """Return a code for each distinct combination, and one position that bears each code."""
    first = np.arange(len(codes))
    for values in others:
        _, first, codes = np.unique(codes * (np.ptp(values) + 1) + values, True, True)
    return codes, first
