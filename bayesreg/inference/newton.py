"""The mode of a log density whose derivatives are known, and the normal approximation there."""

import math
from collections.abc import Callable

import numpy as np

from bayesreg.distributions.base import Marginals
from bayesreg.distributions.families import Normal
from bayesreg.distributions.mixture import Mixture
from bayesreg.inference.diagnostics import Diagnostics
from bayesreg.inference.mode import LogDensity, Mode, Quadratic, maximise
from bayesreg.inference.rules import Rule, normalise
from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.special import HALF_LOG_2PI

#: A log density, its gradient, and its negated Hessian.
type Derivatives = tuple[float, Floats, Floats]

_LAPLACE_DRAWS = 4_000
_PROBES = 32


def _inverse(information: Floats) -> Floats:
    """Invert at unit scale. A direction that curves the wrong way is turned round, so steps still go up."""
    unit = 1 / np.sqrt(np.maximum(np.abs(information.diagonal()), 1e-280))
    values, vectors = np.linalg.eigh(information * np.outer(unit, unit))
    root = unit[:, None] * vectors / np.sqrt(np.maximum(np.abs(values), 2e-15 * len(unit)))
    inverse: Floats = root @ root.T
    return inverse


def newton(
    derivatives: Callable[[Floats], Derivatives],
    start: Floats,
    *,
    longest: Floats | float = math.inf,
    tolerance: float = 1e-7,
) -> Mode:
    """Return the mode, to within ``tolerance`` sds. No step moves a coordinate more than ``longest``."""

    def quadratic(point: Floats) -> Quadratic:
        height, gradient, information = derivatives(point)
        return height, gradient, _inverse(information) if np.isfinite(information).all() else information

    return maximise(quadratic, start, longest, tolerance)


class Laplace(Rule):
    """The normal approximation at a mode, as draws that have exactly its mean and covariance."""

    exact_combinations = True

    def __init__(self, mode: Mode, rng: np.random.Generator, evidence_error: float = math.nan) -> None:
        self._centre, self._root = mode.point, np.linalg.cholesky(mode.covariance)
        half = rng.standard_normal((_LAPLACE_DRAWS // 2, len(mode.point)))
        half = half @ (self._root @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half)))).T
        diagnostics = Diagnostics(method="Laplace", error=math.nan, evidence_error=evidence_error)
        super().__init__(
            mode.point + np.vstack([half, -half]), np.full(_LAPLACE_DRAWS, 1 / _LAPLACE_DRAWS), diagnostics
        )
        volume = len(mode.point) * HALF_LOG_2PI + np.log(self._root.diagonal()).sum()
        self.log_integral = mode.height + float(volume)

    def sample(self, size: int, rng: np.random.Generator) -> Floats:
        return self._centre + rng.standard_normal((size, len(self._centre))) @ self._root.T

    def combinations(self, directions: Floats, shift: Floats | float = 0.0) -> Marginals:
        sd = np.linalg.norm(directions @ self._root, axis=1)
        return Mixture.exact(Normal(directions @ self._centre + shift, sd))


def laplace_error(log_density: LogDensity, mode: Mode, rng: np.random.Generator) -> float:
    """Gauge the error of Laplace's log integral, by how far the density strays from the normal's."""
    scores = rng.standard_normal((_PROBES, len(mode.point)))
    scores = np.vstack([scores, -scores])
    heights = log_density(mode.point + scores @ np.linalg.cholesky(mode.covariance).T)
    log_weights = heights - mode.height + np.sum(scores**2, axis=1) / 2
    return abs(normalise(log_weights)[1] - math.log(len(log_weights))) + float(log_weights.std()) / 2
