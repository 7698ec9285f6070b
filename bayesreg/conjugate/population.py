"""Learn the population from which groups' rates or proportions come."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from bayesreg.conjugate.pair import Pair
from bayesreg.errors import ImproperError
from bayesreg.inference.compact import Funnel
from bayesreg.inference.diagnostics import Diagnostics
from bayesreg.inference.mode import LogDensity, Mode, find_modes
from bayesreg.inference.quadrature import integrate
from bayesreg.inference.rules import Rule, normalise
from bayesreg.priors import Discrete, MeanSpread
from bayesreg_kernels.arrays import Floats, floats

Hyperprior = MeanSpread | Discrete | Callable[[Floats, Floats], ArrayLike]

_WIDTH = np.array([2.0, 2.0])


def least_gain(count: float) -> float:
    """Return the log likelihood that some spread must gain over none, to stand clear of rounding."""
    return 1e-6 * max(1, count * 1e-7)


@dataclass(frozen=True)
class Population:
    """Groups' ``events`` and ``size``, and a ``hyperprior`` on the population that they come from."""

    pair: Pair
    events: Floats
    size: Floats
    hyperprior: Hyperprior

    @cached_property
    def log_likelihood(self) -> LogDensity:
        """The log probability of all the groups, as a function of points."""
        return self.pair.log_marginal(self.events, self.size)

    def log_prior(self, points: Floats) -> Floats:
        """Return the log density of a continuous hyperprior, in the points' coordinates."""
        if isinstance(self.hyperprior, MeanSpread):
            return self.pair.log_hyperprior(self.hyperprior, points)
        if isinstance(self.hyperprior, Discrete):
            raise ImproperError("A discrete hyperprior has no mode to expand about. Pass use_prior=False.")
        a, b = self.pair.population(points)
        density = floats(self.hyperprior(a, b))
        if density.shape not in ((), a.shape):
            raise ValueError(
                "The hyperprior must take arrays a and b, and give one log density for each pair."
            )
        return floats(density + np.log(a) + np.log(b))  # the Jacobian, but for a constant

    def log_posterior(self, points: Floats) -> Floats:
        """Return the unnormalised log posterior density of the coordinates."""
        return self.log_likelihood(points) + self.log_prior(points)

    @cached_property
    def _funnel(self) -> Funnel:
        return self.pair.funnel(float(self.events.sum()), float(self.size.sum()))

    @cached_property
    def _pooled(self) -> Floats:
        return self.pair.centre(self.events.sum(keepdims=True), self.size.sum(keepdims=True))

    def _at_spreads(self, first: Floats, spread: Floats) -> Floats:
        first, spread = (values.ravel() for values in np.broadcast_arrays(first, spread))
        return np.column_stack([first, self._funnel.coordinate(first, spread)])

    def modes(self, log_density: LogDensity, tolerance: float = 1e-6) -> list[Mode]:
        """Find a density's modes, looking along every spread from none to very large."""
        # Alike groups centre on their pooled estimate, but unlike ones wherever most groups lie.
        stride = len(self.size) // 256 + 1
        pooled = self._pooled
        typical = self.pair.centre(self.events[::stride], self.size[::stride])
        centres = np.r_[
            pooled, np.sort(typical)[[len(typical) // 2]] if len(typical) else [], pooled + 3, pooled - 3
        ]
        spread = np.exp(np.arange(math.log(self._funnel.floor) - 2, 3, 0.5))
        points = self._at_spreads(centres, spread[:, None])
        best = np.nan_to_num(log_density(points), nan=-np.inf).reshape(len(spread), -1).argmax(axis=1)
        return find_modes(log_density, self._at_spreads(centres[best], spread), _WIDTH, tolerance=tolerance)

    def _on_neck(self, mode: Mode) -> Mode:
        """Move the grid's centre to the funnel's neck, if that is much narrower than the mode and holds mass.

        As the spread shrinks, a group far larger than the rest pins the mean ever more tightly.
        """
        floor, sd = self._funnel.floor, mode.sd
        if 8 * floor > sd[0]:
            return mode
        widths = np.exp(np.arange(math.log(floor), math.log(sd[0] / 8), 0.5))
        log_mass = self.log_posterior(self._at_spreads(self._pooled, widths)) + np.log(widths / sd.prod())
        if not (held := log_mass > mode.height - 14).any():
            return mode
        return Mode(
            np.r_[self._pooled, mode.point[1]], mode.height, np.diag([2 * widths[held][0], sd[1]]) ** 2
        )

    def posterior(self) -> tuple[Rule, float]:
        """Return the population's posterior, and the log of its normalising constant."""
        if isinstance(self.hyperprior, Discrete):
            a, b = np.meshgrid(self.hyperprior.a, self.hyperprior.b, indexing="ij")
            points = self.pair.points(a.ravel(), b.ravel())
            weights, log_total = normalise(
                self.log_likelihood(points) + np.log(self.hyperprior.probabilities.ravel())
            )
            return Rule(
                points, weights, Diagnostics(method="sum over the (a, b) grid", nodes=a.size)
            ), log_total
        remedy = "Use a proper hyperprior, such as the default."
        best, *rivals = self.modes(self.log_posterior, tolerance=0.3)
        if not (best.height > -math.inf or isinstance(self.hyperprior, MeanSpread)):
            raise ImproperError(
                "The hyperprior has no density at any (a, b) that was tried. It must give a log density, "
                "and to confine a and b to a narrow range, use priors.Discrete."
            )
        modes = [self._on_neck(best), *rivals]
        grid = integrate(self.log_posterior, modes, self.pair.scales, funnel=self._funnel, remedy=remedy)
        return grid, grid.log_integral

    def maximum_likelihood(self) -> Mode | None:
        """Return the likeliest population, or None if that has no spread."""
        pooled = self.pair.sampling(floats(1.0), self.events.sum() / self.size.sum())
        if not pooled.moments()[1] > 0:  # no events, or nothing else
            return None
        mode = self.modes(self.log_likelihood)[0]
        centre = next(iter(self.pair.scales.values())).coordinate(pooled.moments()[0])
        without_spread = self.log_likelihood(self._at_spreads(centre, floats(self._funnel.floor * 1e-5)))[0]
        if mode.height - without_spread < least_gain(self.events.sum()):
            return None
        return mode

    def without(self, group: int) -> "Population":
        """Return the same model of all groups but one."""
        return replace(self, events=np.delete(self.events, group), size=np.delete(self.size, group))
