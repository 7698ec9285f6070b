"""A logit's posterior density: the likelihood, the priors, and the mode."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from bayesreg.distributions.scales import Scale
from bayesreg.errors import ImproperError
from bayesreg.inference.mode import Mode
from bayesreg.inference.newton import Derivatives, newton
from bayesreg.priors import Flat, Univariate
from bayesreg.regression.coefficients import Covariates, LinearPrior
from bayesreg.regression.intercepts import Intercepts
from bayesreg.regression.separation import fewest_terms, separating, singular
from bayesreg.regression.trials import Blocks, Trials, summed
from bayesreg_kernels.arrays import Bools, Floats, floats
from bayesreg_kernels.panels import ORDER

_SUSPECT_SD = 30.0  # in log odds: no row that the model fits imperfectly leaves a coefficient so free
_DIFFERENCE = 0.01  # in log odds
_THINNING = 16
_REMEDY = "use the default prior or a proper one such as priors.Normal(mean=0, sd=2.5)."


@dataclass(frozen=True)
class Logit:
    """The posterior of a logit's coefficients, as a density on the coordinates of `Covariates`."""

    data: Blocks
    covariates: Covariates
    prior: LinearPrior

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return len(self.covariates.names)

    @property
    def proper(self) -> bool:
        """Whether all the priors are proper."""
        return not self.prior.flat.any()

    def parameters(self, points: Floats) -> Floats:
        """Return the coefficients at each point, followed by any further coordinates as they are."""
        coefficients = points[:, : self.size] @ self.covariates.to_coefficients.T
        return np.hstack([coefficients, points[:, self.size :]])

    def log_density(self, points: Floats) -> Floats:
        """Return the log of likelihood times prior, with all constants."""
        parts = self.data.map(partial(Trials.log_likelihood, centre=self.covariates.centre, points=points))
        return sum((values for values, _ in parts), self.prior.log_density(points))

    def gradient(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the log density and its gradient."""
        values, slopes = self.prior.gradient(points)
        work = partial(Trials.log_likelihood, centre=self.covariates.centre, points=points, with_slopes=True)
        for value, slope in self.data.map(work):
            values, slopes = values + value, slopes + slope
        return values, slopes

    def derivatives(self, point: Floats) -> Derivatives:
        """Return the log density at a point, its gradient and its negated Hessian."""
        parts = self.data.map(partial(Trials.derivatives, centre=self.covariates.centre, point=point))
        return summed([self.prior.derivatives(point), *parts])

    def without_prior(self) -> "Logit":
        """Return the likelihood alone."""
        return replace(self, prior=LinearPrior(self.covariates.to_coefficients, [Flat()] * self.size))

    @property
    def thinned(self) -> "Logit":
        """A likeness of this posterior from a sample of the rows, where they are many; else itself."""
        return self._sample or self  # to cache self would make a cycle, and keep the design in memory

    @cached_property
    def _sample(self) -> "Logit | None":
        if not isinstance(self.data, Trials) or len(self.data) < _THINNING * max(4_000, 100 * self.size):
            return None
        return replace(self, data=self.data.thinned(len(self.data) // _THINNING))

    @cached_property
    def summit(self) -> Mode:
        """Where Newton's method stops, whether or not there is a mode."""
        start = self.covariates.start()
        if self.thinned is not self:
            rough = self.thinned.summit
            # A rare level may be separated in the sample, and would be a poor place to start.
            if (np.abs(rough.point - start) * (self.covariates.most - self.covariates.least) < 100).all():
                start = np.where(
                    rough.sd * (self.covariates.most - self.covariates.least) < 2, rough.point, start
                )
        return newton(self.derivatives, start)

    @cached_property
    def mode(self) -> Mode:
        """The mode. Raises ImproperError, naming the terms, if flat priors leave none."""
        if self.proper:
            return self.summit
        flat = self.prior.flat
        directions, involved = floats(np.linalg.inv(self.prior.matrix)[:, flat]), flat.copy()
        involved[flat] = singular(directions, self.covariates)
        if involved.any():
            raise ImproperError(
                f"The posterior is improper: the design is singular in {self.named(involved)}, so the "
                f"likelihood is level along a direction with a flat prior. Drop a term, or {_REMEDY}"
            )
        to_coefficients, spread = self.covariates.to_coefficients, self.covariates.spread
        if (self.summit.sd * spread < _SUSPECT_SD).all():
            return self.summit
        if (direction := separating(directions, self.covariates, self.data)) is None:
            return self.summit
        # Newton's method runs off along every term that takes part. If that is all, the fewest will do.
        sd = np.sqrt(np.sum(to_coefficients @ self.summit.covariance * to_coefficients, axis=1))
        involved = flat & ~(sd * spread < _SUSPECT_SD**2)
        if involved[flat].all() or not involved.any():
            involved = fewest_terms(direction, flat, self.covariates, self.data)
        raise ImproperError(
            f"The posterior is improper: the outcomes are separated by {self.named(involved)}, so the "
            f"likelihood rises for ever along a direction with a flat prior. To fit it, {_REMEDY}"
        )

    def named(self, chosen: Bools) -> str:
        """List some of the coefficients."""
        names = np.array(self.covariates.names)[chosen].tolist()
        return ", ".join(names[:10]) + (f" and {len(names) - 10} more" if len(names) > 10 else "")

    def condensed(self, mode: Mode) -> "Logit":
        """Return the same posterior from few rows, where there are an intercept and one covariate."""
        covariates = self.covariates
        if covariates.constant.tolist() != [True, False] or covariates.has_offset or covariates.rows < 200:
            return self
        # A posterior that the data hold is spent long before this slope.
        width = 2 / float(abs(mode.point[1]) + 30 * mode.sd[1])
        panels = (covariates.most[1] - covariates.least[1]) / width + 1
        if not panels < min(covariates.rows / (4 * ORDER), 2**14):
            return self
        work = partial(Trials.condensed, least=covariates.least[1], width=width, panels=math.floor(panels))
        return replace(self, data=Trials.pooled(self.data.map(work)))


@dataclass(frozen=True)
class MixedLogit(Logit):
    """A logit with a random intercept. An unknown ``tau`` has a last coordinate, on its `scale`."""

    intercepts: Intercepts
    tau: Univariate | float

    @property
    def proper(self) -> bool:
        return super().proper and not isinstance(self.tau, Flat)

    @cached_property
    def scale(self) -> Scale | None:
        """The map from the last coordinate to tau; None where tau is known."""
        if not isinstance(self.tau, Univariate):
            return None
        return Scale(max(self.tau.support[0], 0.0), self.tau.support[1])

    def tau_at(self, points: Floats) -> Floats:
        """Return tau at each point."""
        if self.scale is None:
            return np.full(len(points), self.tau)
        return np.clip(self.scale.value(points[:, -1]), 1e-100, 1e100)

    def log_tau_prior(self, points: Floats) -> Floats:
        """Return the log prior density of the last coordinate."""
        if self.scale is None or not isinstance(self.tau, Univariate):
            return np.zeros(len(points))
        log_density = self.tau.log_density(self.tau_at(points)) - self.tau.log_positive_mass()
        return log_density + self.scale.log_slope(points[:, -1])

    def log_density(self, points: Floats) -> Floats:
        values = self.intercepts.log_likelihood(points, self.tau_at(points))[0]
        return values + self.prior.log_density(points[:, : self.size]) + self.log_tau_prior(points)

    def gradient(self, points: Floats) -> tuple[Floats, Floats]:
        tau = self.tau_at(points)
        values, slopes = self.intercepts.log_likelihood(points, tau, with_slopes=True)
        prior_values, prior_slopes = self.prior.gradient(points[:, : self.size])
        slopes[:, :-1] += prior_slopes
        if self.scale is not None:
            slopes[:, -1] *= np.exp(self.scale.log_slope(points[:, -1])) / tau
            slopes[:, -1] += (self.log_tau_prior(points + 1e-5) - self.log_tau_prior(points - 1e-5)) / 2e-5
        return values + prior_values + self.log_tau_prior(points), slopes[:, : points.shape[1]]

    def derivatives(self, point: Floats) -> Derivatives:
        steps = _DIFFERENCE / np.append(self.covariates.spread, 1.0)[: len(point)]
        values, slopes = self.gradient(
            point + np.vstack([np.zeros(len(point)), np.diag(steps), -np.diag(steps)])
        )
        information = (slopes[1 + len(point) :] - slopes[1 : 1 + len(point)]) / (2 * steps)
        return float(values[0]), slopes[0], (information + information.T) / 2

    def without_prior(self) -> "MixedLogit":
        prior = super().without_prior().prior
        return replace(self, prior=prior, tau=self.tau if self.scale is None else _FlatInLogs())

    @property
    def thinned(self) -> Logit:
        return self

    @cached_property
    def mode(self) -> Mode:
        return self.summit

    @cached_property
    def summit(self) -> Mode:
        start = Logit(self.data, self.covariates, self.prior).mode.point
        if self.scale is None:
            return newton(self.derivatives, start, tolerance=1e-3)
        if isinstance(self.tau, Flat):
            self._check_flat_tau()
        span = min(self.scale.upper - self.scale.lower, 1.0)
        start = np.append(start, self.scale.coordinate(floats(self.scale.lower + span / 2)))
        return newton(
            self.derivatives, start, longest=np.append(np.full(self.size, np.inf), 1), tolerance=1e-3
        )

    def _check_flat_tau(self) -> None:
        """Far out, each group with both outcomes gives a factor 1 / tau; a flat coefficient, up to tau."""
        successes, trials = self.intercepts.totals()
        mixed, needed = np.count_nonzero((successes > 0) & (successes < trials)), self.prior.flat.sum() + 2
        if mixed < needed:
            raise ImproperError(
                f"Under a flat prior on tau, {needed} groups with both outcomes ensure a proper "
                f"posterior, and there are {mixed}. Use a proper prior, such as priors.HalfNormal(scale=1)."
            )


@dataclass(frozen=True)
class _FlatInLogs(Flat):
    """The density that leaves the likelihood of log tau as it is."""

    def log_density(self, x: Floats) -> Floats:
        return -np.log(x)
