"""Point estimates of a one-level normal hierarchy, by maximum likelihood or REML."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from bayesreg.distributions.clipped import error_of_root
from bayesreg.distributions.gaussian import Gaussian
from bayesreg.errors import ImproperError
from bayesreg.inference.rules import Rule
from bayesreg.normal.hierarchy.model import NormalModel
from bayesreg.normal.hierarchy.posterior import Posterior
from bayesreg.normal.hierarchy.spreads import check_identified, starting_points
from bayesreg.normal.hierarchy.tree import Tree
from bayesreg_kernels.arrays import Floats, floats

_ZOOM = np.linspace(-1, 1, 33)


@dataclass(frozen=True)
class Estimates:
    """The best (or known) ``tau`` of a ``model`` with flat priors, and the coefficients given that."""

    model: NormalModel
    restricted: bool

    def on(self, tree: Tree) -> "Estimates":
        """Return the estimates from other data."""
        return Estimates(self.model.on(tree), self.restricted)

    @property
    def degrees_of_freedom(self) -> int:
        """The groups that are left to inform tau, once the coefficients have had theirs."""
        return self.model.tree.degrees_of_freedom(0, self.model.flat)

    def _height(self, tau: Floats) -> Floats:
        given = self.model.given(np.abs(tau)[:, None])
        return given.log_marginal if self.restricted else given.log_peak

    @cached_property
    def tau(self) -> float:
        """The sd between groups."""
        model, tree = self.model, self.model.tree
        if isinstance(known := model.taus["tau"], float):
            check_identified(model, np.empty(0))
            return known
        path = starting_points(model)
        check_identified(model, path[len(path) // 3])
        if self.degrees_of_freedom < 1:
            raise ImproperError(
                f"tau cannot be estimated from {len(tree.informed[0])} group(s) beside {tree.width - 1} "
                "coefficient(s). Give tau a number, or use HierNormal with a prior on it."
            )
        exact = np.count_nonzero(tree.sums.variance == 0)
        taus = model.values(path)[:, 0]
        taus = taus if exact else np.r_[0.0, taus]
        heights = self._height(taus)
        rounding = 1e-13 * (abs(heights.max()) + len(tree.informed[0]))
        (peaks,) = np.nonzero((heights[1:-1] > heights[:-2] + rounding) & (heights[1:-1] >= heights[2:]))
        found = [self._refined(taus[peak + 1], taus[peak + 2] - taus[peak + 1]) for peak in peaks]
        if exact and heights[0] - heights[1] > 0.1:  # it grows without bound, and no estimate lies there
            if not found:
                raise ImproperError(
                    "Rows with a standard error of 0 make the likelihood infinite as tau goes to 0. "
                    "Give those rows their true standard errors, or give tau a number."
                )
        else:
            found.append((heights[0], taus[0]))
        return float(max(found)[1])

    def _refined(self, tau: float, reach: float) -> tuple[float, float]:
        """Zoom in on a peak, and finish with a parabola while rounding is still far below its curvature."""
        for _ in range(3):
            taus = tau + reach * _ZOOM
            heights = self._height(taus)
            best = int(np.argmax(heights[1:-1])) + 1
            tau, reach = taus[best], taus[1] - taus[0]
        below, peak, above = heights[best - 1 : best + 2]
        bend = 2 * peak - below - above
        return peak, abs(tau + (reach * np.clip((above - below) / (2 * bend), -1, 1) if bend > 0 else 0.0))

    def at(self, tau: float) -> Posterior:
        """Return the posterior that takes this tau, and the best coefficients given it, for the truth."""
        known = NormalModel(self.model.tree, self.model.coefficients, 1.0, {"tau": tau})
        return Posterior(known, Rule.at(np.empty(0)), plug_in=True)

    @cached_property
    def plug_in(self) -> Posterior:
        """The posterior that takes all the estimates for the truth."""
        return self.at(self.tau)

    @cached_property
    def _regression(self) -> tuple[Floats, Floats, float]:
        given = self.plug_in.at(self.plug_in.rule.points)
        return given.mean[0], given.root[0], float(given.log_peak[0])

    @property
    def coefficients(self) -> Floats:
        """The generalised least-squares coefficients."""
        return self._regression[0]

    @property
    def log_likelihood(self) -> float:
        """The ordinary log marginal likelihood at the estimates."""
        return self._regression[2]

    @cached_property
    def normal(self) -> Gaussian:
        """The coefficients, then tau if it was estimated, with their errors by the expected information."""
        mean, root, _ = self._regression
        if not self.model.unknown:
            return Gaussian(mean, root @ root.T)
        total = self.model.tree.sums.variance + self.tau**2
        error = total.min() * np.sqrt(2 / np.sum((total.min() / total) ** 2))
        sd = error_of_root(self.tau, error)
        return Gaussian(np.append(mean, self.tau), floats(linalg.block_diag(root @ root.T, [sd**2])))
