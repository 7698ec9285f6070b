"""Rows that have no answer, among those that have."""

from dataclasses import dataclass

import numpy as np

from bayesreg.distributions.base import Contrast, Joint, Marginals
from bayesreg.distributions.sums import Sums, Weights, relabelled, sums_of
from bayesreg.distributions.views import Stacked
from bayesreg_kernels.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class _Undefined(Marginals):
    """Rows of which every answer is NaN."""

    size: int

    def __len__(self) -> int:
        return self.size

    def take(self, rows: Ints) -> Marginals:
        return _Undefined(len(rows))

    def moments(self) -> tuple[Floats, Floats]:
        return np.full(self.size, np.nan), np.full(self.size, np.nan)

    def quantile(self, q: Floats) -> Floats:
        return np.full((self.size, q.shape[1]), np.nan)

    def shortest(self, alpha: float) -> Floats:
        return np.full((self.size, 2), np.nan)

    def pdf(self, x: Floats) -> Floats:
        return np.full(self.size, np.nan)

    cdf = sf = pdf


@dataclass(frozen=True)
class _Padded(Joint):
    """Row i is row ``codes[i]`` of ``base``, or NaN where that is -1."""

    base: Joint
    codes: Ints

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        codes, draws = self.codes[rows], np.full((size, len(rows)), np.nan)
        if (present := codes >= 0).any():
            draws[:, present] = self.base.sample(size, rng, codes[present])
        return draws

    def contrast(self, first: int, second: int, kind: Contrast) -> Marginals | None:
        first, second = int(self.codes[first]), int(self.codes[second])
        return _Undefined(1) if min(first, second) < 0 else self.base.contrast(first, second, kind)

    def sums(self, weights: Weights) -> Sums:
        if (self.codes[weights.indices] < 0).any():
            return Sums(self, weights)
        return sums_of(self.base, relabelled(weights, self.codes))


def marginals_with_gaps(marginals: Marginals, present: Bools) -> Marginals:
    """Spread the rows over the places that are ``present``, with NaN in the others."""
    at, gaps = np.flatnonzero(present), np.flatnonzero(~present)
    return Stacked([marginals, _Undefined(len(gaps))], [at, gaps])


def joint_with_gaps(joint: Joint, present: Bools) -> Joint:
    """Do the same for their joint draws."""
    return _Padded(joint, np.where(present, np.cumsum(present) - 1, -1))
