"""Learn the population from which groups come, under each kind of hyperprior."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesreg.conjugate.pair import OfAlpha, Pair
from bayesreg.distributions.views import Stacked
from bayesreg.errors import ImproperError, check_type
from bayesreg.inference.compact import Funnel
from bayesreg.inference.diagnostics import Diagnostics
from bayesreg.inference.influence import WIDENING, influence_notes
from bayesreg.inference.joints import Functions
from bayesreg.inference.mode import LogDensity, Mode, find_modes
from bayesreg.inference.quadrature import Grid, integrate
from bayesreg.inference.rules import Rule, normalise
from bayesreg.priors import Discrete, MeanSpread, Prior
from bayesreg.results.estimator import Options
from bayesreg.results.table import Table
from bayesreg_kernels.arrays import Floats, floats

Hyperprior = MeanSpread | Discrete | Callable[[Floats, Floats], ArrayLike]

_WIDTH = np.array([2.0, 2.0])
_HEAVY_EDGE = 0.1


def check_hyperprior(hyperprior: object) -> None:
    """Raise TypeError unless this is None or a hyperprior on two parameters (a, b)."""
    described = "a priors.MeanSpread, a priors.Discrete or a function of (a, b)"
    check_type("hyperprior", hyperprior, (MeanSpread, Discrete, Callable), described)


@dataclass(frozen=True)
class Population:
    """Groups' ``counts``, and the hyperprior as ``given``: here, priors on a mean and a spread."""

    pair: Pair
    counts: Floats
    given: Any

    @cached_property
    def totals(self) -> Floats:
        """The counts of all groups together."""
        return floats(self.counts.sum(axis=1))

    # The hyperprior

    @cached_property
    def hyperprior(self) -> Any:
        """The hyperprior with its defaults filled in."""
        return self._completed(self.pair.default_hyperprior(self.totals))

    def _completed(self, default: MeanSpread) -> MeanSpread:
        if not (mean := self.given.mean or default.mean):
            raise ImproperError(
                "The default prior of the mean rate is centred by the data, and there are none. "
                "Give hyperprior=priors.MeanSpread(mean=priors.LogNormal(median=..., log_sd=...))."
            )
        return MeanSpread(mean=mean, spread=self.given.spread or default.spread)

    @cached_property
    def _log_prior(self) -> OfAlpha:
        return self.pair.log_hyperprior(self.hyperprior)

    def check_normalised(self) -> None:
        """Raise ImproperError unless the hyperprior integrates to 1, as the evidence needs."""
        if not self.hyperprior.proper:
            raise ImproperError("A flat hyperprior is improper, so there is no evidence. Use a proper one.")

    def widened(self, factor: float) -> Prior:
        """Return the hyperprior with ``factor`` times the spread."""
        widened: Prior = self.hyperprior.widened(factor)
        return widened

    def describe(self, rule: Rule) -> tuple[list[str], list[str]]:
        """Return the summary's lines on the hyperprior, and its notes."""
        pair, prior, given = self.pair, self.hyperprior, self.given
        parts = ("mean", prior.mean, given.mean), (pair.spread, prior.spread, given.spread)
        lines = [f"{name} ~ {part}{'' if chosen else ' (default)'}" for name, part, chosen in parts]
        if not self.counts.size:
            return lines, []
        wide, alpha = self._completed(prior.widened(WIDENING)), pair.concentration(rule.points)
        log_ratio = pair.log_hyperprior(wide)(alpha) - self._log_prior(alpha)
        names = list(map(str, pair.hyperparameters))
        notes = influence_notes(names, pair.unbounded(rule.points), rule.weights, log_ratio)
        if given.mean is None and pair.default is None:
            notes.append(
                "The default prior of mean is centred by the data, so the evidence is a little flattering."
            )
        return lines, notes

    # The posterior

    @cached_property
    def _log_likelihood(self) -> OfAlpha:
        return self.pair.log_marginal(self.counts)

    def log_density(self, points: Floats, prior: bool = True) -> Floats:
        """Return the log likelihood, and with ``prior`` the unnormalised log posterior."""
        alpha = self.pair.concentration(points)
        return self._log_likelihood(alpha) + (self._log_prior(alpha) if prior else 0)

    def smoothed(self, points: Floats) -> Floats:
        """Return alpha at each point, or one that serves the groups' marginals as well at less cost."""
        return self.pair.concentration(points)

    def posterior(self, options: Options) -> Rule:
        """Integrate over the mean and the spread."""
        best, *rivals = self._modes(self.log_density, tolerance=0.3)
        if not best.height > -math.inf:
            raise ImproperError(
                "The hyperprior has no density at any (a, b) that was tried. A function must give a log "
                "density, and to confine a and b to a narrow range, use priors.Discrete."
            )
        modes, remedy = [self._on_neck(best), *rivals], "Use a proper hyperprior, such as the default."
        return integrate(self.log_density, modes, self.pair.scales, funnel=self._funnel, remedy=remedy)

    def parameters(self, rule: Rule) -> Table:
        """Return the table of the population's mean and spread, given its posterior."""
        marginals = rule.marginals(self.pair.values)
        if self.pair.width == 2:  # a grid has an axis for the first share alone
            mean, spread = (cast(Grid, rule).marginal(axis) for axis in (0, 1))
            marginals = Stacked([mean, mean.mirrored(), spread])
        return Table(marginals, Functions(rule, self.pair.values), self.pair.hyperparameters)

    def hyperposterior(self, rule: Rule) -> pd.DataFrame | None:
        """Return the a-by-b probabilities, if the hyperprior is discrete."""
        return None

    def mode(self, prior: bool = True) -> Mode:
        """Return the posterior's mode, or the likelihood's."""
        return self._modes(partial(self.log_density, prior=prior))[0]

    def maximum_likelihood(self) -> Mode | None:
        """Return the likeliest population, or None if that has no spread."""
        if np.count_nonzero(self.totals) < 2:  # no events, or nothing else
            return None
        mode, without_spread = self.mode(prior=False), self._log_likelihood(1e10 * self.totals[:, None])[0]
        rounding = 1e-6 * max(1, 1e-7 * self.totals[: self.pair.width].sum())
        return None if mode.height - without_spread < rounding else mode

    def without(self, group: int) -> Self:
        """Return the same model, defaults and all, of all groups but one."""
        return replace(self, counts=np.delete(self.counts, group, axis=1), given=self.hyperprior)

    @cached_property
    def _funnel(self) -> Funnel:
        return self.pair.funnel(self.totals)

    @cached_property
    def _pooled(self) -> Floats:
        return self.pair.centre(self.totals[:, None])

    def _at_spreads(self, first: Floats, spread: Floats) -> Floats:
        first, spread = (values.ravel() for values in np.broadcast_arrays(first, spread))
        return np.column_stack([first, self._funnel.coordinate(first, spread)])

    def _modes(self, log_density: LogDensity, tolerance: float = 1e-6) -> list[Mode]:
        """Find a density's modes, looking along every spread from none to very large."""
        # Alike groups centre on their pooled estimate, but unlike ones wherever most groups lie.
        stride = self.counts.shape[1] // 256 + 1
        pooled = self._pooled
        typical = self.pair.centre(self.counts[:, ::stride])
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
        log_mass = self.log_density(self._at_spreads(self._pooled, widths)) + np.log(widths / sd.prod())
        if not (held := log_mass > mode.height - 14).any():
            return mode
        return Mode(
            np.r_[self._pooled, mode.point[1]], mode.height, np.diag([2 * widths[held][0], sd[1]]) ** 2
        )


class FunctionPopulation(Population):
    """A population whose hyperprior is a function, the log density of (a, b)."""

    @property
    def hyperprior(self) -> Any:
        return self.given

    def _log_prior(self, alpha: Floats) -> Floats:
        a, b = alpha
        if (density := floats(self.given(a, b))).shape not in ((), a.shape):
            raise ValueError(
                "The hyperprior must take arrays a and b, and give one log density for each pair."
            )
        return floats(density + np.log(a) + np.log(b))  # the Jacobian, but for a constant

    def check_normalised(self) -> None:
        raise ImproperError(
            "A hyperprior given as a function is unnormalised. For the evidence, use priors.MeanSpread."
        )

    def widened(self, factor: float) -> Prior:
        raise ValueError("A hyperprior given as a function cannot be widened. Name the priors to compare.")

    def describe(self, rule: Rule) -> tuple[list[str], list[str]]:
        return ["(a, b) ~ the log density given, unnormalised"], []


class DiscretePopulation(Population):
    """A population whose hyperprior is a grid of (a, b)."""

    @property
    def hyperprior(self) -> Any:
        return self.given

    def _log_prior(self, alpha: Floats) -> Floats:
        raise ImproperError("A discrete hyperprior has no mode to expand about. Pass use_prior=False.")

    def check_normalised(self) -> None:
        pass

    def posterior(self, options: Options) -> Rule:
        grid = self.given
        a, b = np.meshgrid(grid.a, grid.b, indexing="ij")
        points = self.pair.points(a.ravel(), b.ravel())
        weights, log_total = normalise(
            self.log_density(points, prior=False) + np.log(grid.probabilities.ravel())
        )
        diagnostics = Diagnostics(method="sum over the (a, b) grid", nodes=a.size)
        return Rule(points, weights, diagnostics, log_integral=log_total)

    def hyperposterior(self, rule: Rule) -> pd.DataFrame:
        a, b = pd.Index(self.given.a, name="a"), pd.Index(self.given.b, name="b")
        return pd.DataFrame(rule.weights.reshape(len(a), len(b)), a, b, copy=True)

    def describe(self, rule: Rule) -> tuple[list[str], list[str]]:
        margins = (self.hyperposterior(rule).sum(axis=axis).sort_index() for axis in (1, 0))
        heavy = ", ".join(
            f"{margin.iloc[end]:.0%} at {margin.index.name} = {margin.index[end]:g}"
            for margin in margins
            for end in (0, -1)
            if len(margin) > 1 and self.counts.size and margin.iloc[end] > _HEAVY_EDGE
        )
        note = f"The posterior is heavy on the grid's edge ({heavy}). Widen the grid."
        return [f"(a, b) ~ {self.given}"], [note] if heavy else []
