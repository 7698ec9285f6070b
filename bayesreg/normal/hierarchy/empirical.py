"""Point estimates of a one-level normal hierarchy, by maximum likelihood or REML."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from bayesreg.distributions.clipped import error_of_root
from bayesreg.distributions.gaussian import Gaussian
from bayesreg.errors import ImproperError
from bayesreg.inference.mode import find_modes
from bayesreg.inference.rules import Rule
from bayesreg.normal.hierarchy.integration import check_identified, starting_points
from bayesreg.normal.hierarchy.model import NormalModel
from bayesreg.normal.hierarchy.posterior import Posterior
from bayesreg.normal.hierarchy.tree import Tree
from bayesreg_kernels.arrays import Floats, floats

#: The log likelihood is multiplied by this, which leaves its mode but makes the finite differences finer.
_SHARPNESS = 1e3


@dataclass(frozen=True)
class Estimates:
    """The best (or known) ``tau`` of a ``model`` with flat priors, and the coefficients given that."""

    model: NormalModel
    restricted: bool

    def on(self, tree: Tree) -> Estimates:
        """Return the estimates from other data."""
        return Estimates(self.model.on(tree), self.restricted)

    @property
    def degrees_of_freedom(self) -> int:
        """The groups that are left to inform tau, once the coefficients have had theirs."""
        return self.model.tree.degrees_of_freedom(0, self.model.flat)

    def _height(self, tau: Floats) -> Floats:
        given = self.model.given(tau[:, None])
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
                "coefficient(s). Give tau a number, under prior='normal'; or use HierNormal with a prior "
                "on tau."
            )
        taus, unit = model.values(path)[:, 0], model.rough.negligible
        if tree.sums.variance.all():
            taus = np.r_[0.0, taus]
        elif (rises := np.diff(self._height(taus)))[0] < -0.1:  # it grows without bound toward 0
            if not (rises > 1e-6).any():
                raise ImproperError(
                    "Rows with a standard error of 0 make the likelihood infinite as tau goes to 0. Give "
                    "those rows their true standard errors, or give tau a positive number under "
                    "prior='normal'."
                )
            taus = taus[np.argmax(rises > 1e-6) + 1 :]

        def height(points: Floats) -> Floats:
            """In asinh(tau), the likelihood is even about 0, and far from 0 as smooth as in log tau."""
            return _SHARPNESS * self._height(np.maximum(unit * np.abs(np.sinh(points[:, 0])), taus[0]))

        mode = find_modes(height, np.arcsinh(taus / unit)[:, None], np.ones(1), tolerance=1e-2)[0]
        # The last Newton step gains less than rounding shows, so no line search would take it.
        below, above = height(mode.point + 0.01 * np.outer([-1, 1], mode.sd))
        best = mode.point[0] + mode.sd[0] * (above - below) / 0.02
        return float(unit * np.sinh(abs(best)) if abs(best) > 1e-4 else taus[0])

    def at(self, tau: float) -> Posterior:
        """Return the posterior that takes this tau for the truth."""
        known = NormalModel(self.model.tree, self.model.coefficients, 1.0, {"tau": tau})
        return Posterior(known, Rule.at(np.empty(0)))

    @cached_property
    def plug_in(self) -> Posterior:
        """The posterior that takes the estimate of tau for the truth."""
        return self.at(self.tau)

    @property
    def coefficients(self) -> Floats:
        """The generalised least-squares coefficients."""
        return floats(self.plug_in.given.mean[0])

    @property
    def log_likelihood(self) -> float:
        """The ordinary log marginal likelihood at the estimates."""
        return float(self.plug_in.given.log_peak[0])

    @cached_property
    def normal(self) -> Gaussian:
        """The coefficients, then tau if it was estimated, with their errors by the expected information."""
        mean, root = self.coefficients, self.plug_in.given.root[0]
        if not self.model.unknown:
            return Gaussian(mean, root @ root.T)
        total = self.model.tree.sums.variance + self.tau**2
        error = total.min() * np.sqrt(2 / np.sum((total.min() / total) ** 2))
        sd = error_of_root(self.tau, error)
        return Gaussian(np.append(mean, self.tau), floats(linalg.block_diag(root @ root.T, [sd**2])))
