"""The distribution of an estimate whose true value comes from a mixture of normals."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy import special

from bayesreg.distributions.families import Continuous, Normal
from bayesreg.distributions.normal_means import Quantiles
from bayesreg.distributions.t_errors import as_normals
from bayesreg_kernels.arrays import Floats, floats


@dataclass(frozen=True)
class Convolved(Continuous):
    """``centre``, plus a draw from ``prior``, plus an error of scale ``se``: normal, or t with ``df``.

    The prior's sds are multiplied by ``scale``. A share ``pi0`` of the true values is at ``null`` instead.
    """

    centre: Floats
    se: Floats
    prior: Floats
    df: Floats | None = None
    pi0: float = 0.0
    null: Floats | float = 0.0
    scale: Floats | float = 1.0
    support = (-np.inf, np.inf)

    @property
    def parameters(self) -> tuple[Floats, ...]:
        return np.broadcast_arrays(self.centre, self.se)

    def __getitem__(self, key: Any) -> Self:
        arrays = {name: vars(self)[name] for name in ("centre", "se", "df", "null", "scale")}
        shape = self.parameters[0].shape
        return replace(
            self, **{k: np.broadcast_to(v, shape)[key] for k, v in arrays.items() if v is not None}
        )

    def _effects(self) -> Iterator[tuple[float, Floats, Floats]]:
        """Yield the weight, mean and variance of each component of the true effect."""
        for weight, mean, sd in self.prior.T:
            yield weight * (1 - self.pi0), self.centre + mean, floats(self.scale * sd) ** 2
        if self.pi0:
            yield self.pi0, self.null + 0 * self.centre, np.zeros(1)

    def _components(self, x: Floats) -> Iterator[tuple[Floats, Normal]]:
        """Yield the weights and normals that make up the distribution, accurately as far out as ``x``."""
        for weight, mean, spread in self._effects():
            if self.df is None:
                yield floats(weight), Normal(mean, np.sqrt(self.se**2 + spread))
                continue
            gap = np.abs(x - mean)
            if gap.ndim == 2 and np.shape(self.se)[-1:] == (1,):  # a unit's nodes serve all its draws
                gap = gap.max(axis=1, keepdims=True)
            for log_share, variance in zip(*as_normals(gap, self.se**2, self.df), strict=True):
                yield weight * np.exp(log_share), Normal(mean, np.sqrt(variance + spread))

    def moments(self) -> tuple[Floats, Floats]:
        (weights, means, sds), df, pi0 = self.prior, self.df, self.pi0
        mean = self.centre + weights @ means
        variance = weights @ (means - weights @ means) ** 2 + self.scale**2 * (weights @ sds**2)
        if pi0:
            gap = self.null - mean
            mean, variance = mean + pi0 * gap, (1 - pi0) * (variance + pi0 * gap**2)
        return mean, floats(variance + self.se**2 * (1 if df is None else df / np.maximum(df - 2, 0)))

    def log_pdf(self, x: Floats) -> Floats:
        return floats(reduce(np.logaddexp, (np.log(w) + part.log_pdf(x) for w, part in self._components(x))))

    def cdf(self, x: Floats) -> Floats:
        return floats(np.minimum(sum(weight * part.cdf(x) for weight, part in self._components(x)), 1))

    def sf(self, x: Floats) -> Floats:
        return floats(np.minimum(sum(weight * part.sf(x) for weight, part in self._components(x)), 1))

    def quantile(self, q: Floats) -> Floats:
        centre, _, q = np.broadcast_arrays(self.centre, self.se, q)
        reach = 0.0 if self.df is None else self.se * special.stdtrit(self.df, q)
        parts = [
            np.broadcast_arrays(w, part.mean, part.sd**2, q)[:3]
            for w, part in self._components(centre + reach)
        ]
        return Quantiles(floats(parts).reshape(len(parts), 3, -1).T).at(q.reshape(-1, 1)).reshape(q.shape)

    def sample(self, rng: np.random.Generator) -> Floats:
        shape, (weights, means, sds) = self.parameters[0].shape, self.prior
        chosen = rng.choice(len(weights), shape, p=weights) if len(weights) > 1 else 0
        mean, variance = self.centre + means[chosen], (self.scale * sds[chosen]) ** 2
        if self.pi0:
            null = rng.random(shape) < self.pi0
            mean, variance = np.where(null, self.null, mean), np.where(null, 0.0, variance)
        error = self.se**2 if self.df is None else self.se**2 * self.df / rng.chisquare(self.df, shape)
        return floats(mean + np.sqrt(variance + error) * rng.standard_normal(shape))
