"""Priors on the population from which groups' rates or proportions come."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bayesreg.priors.base import Prior, Univariate
from bayesreg.priors.conjugate import Dirichlet
from bayesreg_kernels.arrays import Floats, floats

#: The most (a, b) pairs that a discrete hyperprior may have.
MOST_PAIRS = 2**20


@dataclass(frozen=True, kw_only=True)
class Discrete(Prior):
    """A hyperprior on a grid of (a, b): a beta's two parameters, or a gamma's shape and rate.

    Parameters
    ----------
    a, b : sequence of float
        The values that each may take.
    weights : array_like, optional
        The a-by-b prior probabilities, which are scaled to sum to 1. They are equal if omitted.

    Examples
    --------
    >>> Discrete(a=[1, 2], b=[1, 2]).probabilities
    array([[0.25, 0.25],
           [0.25, 0.25]])
    """

    a: Sequence[float]
    b: Sequence[float]
    weights: ArrayLike | None = None

    def __post_init__(self) -> None:
        for name in ("a", "b"):
            values = np.atleast_1d(floats(getattr(self, name)))
            if (
                values.ndim > 1
                or not 0 < len(np.unique(values)) == len(values)
                or not np.all((values > 0) & (values < np.inf))
            ):
                raise ValueError(f"Discrete's {name} must be a list of distinct, positive, finite numbers.")
            object.__setattr__(self, name, tuple(values.tolist()))
        shape = len(self.a), len(self.b)
        if shape[0] * shape[1] > MOST_PAIRS:
            raise ValueError(
                f"A {shape[0]:,} by {shape[1]:,} grid is past the limit of {MOST_PAIRS:,} nodes."
            )
        if self.weights is not None:
            weights = floats(self.weights)
            if weights.shape != shape or not (np.all(weights >= 0) and 0 < weights.sum() < np.inf):
                raise ValueError(
                    f"Discrete's weights must be {shape[0]} by {shape[1]}, not negative and not all 0."
                )
            object.__setattr__(self, "weights", tuple(map(tuple, weights.tolist())))

    @property
    def probabilities(self) -> Floats:
        """The a-by-b prior probabilities."""
        weights = np.ones((len(self.a), len(self.b))) if self.weights is None else floats(self.weights)
        return floats(weights / weights.sum())

    def widened(self, factor: float) -> Self:
        return replace(self, a=[a / factor**2 for a in self.a], b=[b / factor**2 for b in self.b])

    def __str__(self) -> str:
        spans = [
            f"{len(values)} values from {min(values):.4g} to {max(values):.4g}" for values in (self.a, self.b)
        ]
        return (
            f"Discrete(a: {spans[0]}; b: {spans[1]}; {'equal' if self.weights is None else 'given'} weights)"
        )


@dataclass(frozen=True, kw_only=True)
class MeanSpread(Prior):
    """Independent priors on a population's mean and on its spread; either may be left to its default.

    Parameters
    ----------
    mean : Prior, optional
        A `Beta` for proportions, a `Dirichlet` for shares, and for rates any prior on positive
        numbers, such as `LogNormal` or `Gamma`.
    spread : Prior, optional
        A prior on the groups' relative spread, over all positive numbers. For rates that is the
        coefficient of variation. For proportions it is sqrt(1/a + 1/b), roughly the sd of the log odds.

    Examples
    --------
    >>> from bayesreg.priors import Beta, HalfNormal
    >>> print(MeanSpread(mean=Beta(a=1, b=9), spread=HalfNormal(scale=0.5)))
    mean ~ Beta(a=1, b=9), spread ~ HalfNormal(scale=0.5)
    """

    mean: Univariate | Dirichlet | None = None
    spread: Univariate | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.mean, Univariate | Dirichlet | None) or not isinstance(
            self.spread, Univariate | None
        ):
            raise TypeError(
                "MeanSpread's mean and spread must be priors, such as priors.HalfNormal(scale=1)."
            )
        if self.spread is not None and (self.spread.support[0] > 0 or self.spread.support[1] < np.inf):
            raise ValueError(
                f"The spread's prior must cover all positive numbers, which {self.spread} does not."
            )

    def widened(self, factor: float) -> Self:
        return replace(
            self,
            mean=self.mean and self.mean.widened(factor),
            spread=self.spread and self.spread.widened(factor),
        )

    @property
    def proper(self) -> bool:
        return all(part.proper for part in (self.mean, self.spread) if part is not None)

    def __str__(self) -> str:
        return ", ".join(f"{name} ~ {prior or 'the default'}" for name, prior in vars(self).items())
