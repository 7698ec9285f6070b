"""From conjugate posteriors given the hyperparameters to posteriors with those integrated out."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesreg.distributions.base import Composite, Marginals, Pointwise
from bayesreg.distributions.families import Family
from bayesreg.distributions.mixture import Components, Mixture
from bayesreg.errors import warn
from bayesreg.inference.diagnostics import SEED, TOLERANCE
from bayesreg.inference.rules import Rule
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.threads import blocks, in_threads

#: Given hyperparameter points, returns the function that builds rows' components at those points.
type Conditionals = Callable[[Floats], Components]

_PROBE_LEVELS = np.array([[0.005, 0.025, 0.25, 0.5, 0.75, 0.975, 0.995]])
_FEW_ROWS = 12
_CHEAP_CELLS = 20_000
_AFFORDABLE_CELLS = 2_000_000


def mix(rule: Rule, conditionals: Conditionals, size: int) -> Marginals:
    """Return the marginals of ``size`` rows, with the hyperparameters integrated out over ``rule``."""
    whole = Mixture(rule.weights, _Deferred(conditionals, rule.points), np.arange(size), rule.edge)
    if math.isfinite(rule.diagnostics.effective_draws):  # no use solving far below the Monte Carlo error
        whole = replace(whole, tolerance=3e-3)
    if not rule.reducible or not size or (rule.resolves_groups and size * len(rule) <= _CHEAP_CELLS):
        return whole
    return _Compacted(rule, conditionals, whole)


@dataclass(frozen=True)
class _Deferred:
    """Components whose per-node work is done when they are first asked for."""

    conditionals: Conditionals
    points: Floats

    @cached_property
    def _components(self) -> Components:
        return self.conditionals(self.points)

    def __call__(self, rows: Ints) -> Family:
        return self._components(rows)


def _distance(compact: Mixture, whole: Mixture, unit: Floats) -> float:
    """Return how many ``unit`` the compact rule's 95% intervals are from the whole grid's."""
    gaps = []
    for x in compact.quantile(np.array([[0.025, 0.975]])).T:
        density = 0.1 if compact.discrete else compact.pdf(x) * unit
        gaps.append(np.abs(compact.cdf(x) - whole.cdf(x)) / density)
    return float(np.fmax.reduce(np.ravel(gaps), initial=0))


class _Compacted(Composite):
    """A mixture over the smallest compact rule that agrees with the one before on the hardest rows."""

    def __init__(self, rule: Rule, conditionals: Conditionals, whole: Mixture) -> None:
        self._rule, self._conditionals, self._whole = rule, conditionals, whole

    def __len__(self) -> int:
        return len(self._whole)

    def _over(self, rule: Rule) -> Mixture:
        return replace(
            self._whole, weights=rule.weights, components=self._conditionals(rule.points), edge=None
        )

    def _probes(self) -> Ints:
        """Pick the rows that are extreme, or that the hyperparameters move the most."""
        if len(self) <= _FEW_ROWS:
            return self._whole.rows
        rule = self._rule
        sd = np.sqrt(rule.weights @ (rule.points - rule.weights @ rule.points) ** 2)
        heaviest = rule.points[np.argmax(rule.weights)]
        components = self._conditionals(heaviest + np.vstack([np.zeros(len(sd)), np.diag(np.minimum(sd, 1))]))

        def extremes(rows: Ints) -> Ints:
            mean, variance = (values.T for values in components(rows).moments())
            traits = [
                mean[0],
                variance[0],
                *(variance[1:] / variance[0]),
                *((mean[1:] - mean[0]) / np.sqrt(variance[0])),
            ]
            table = np.where(variance[0] > 0, traits, floats(traits)[:, np.argmax(variance[0]), None])
            return np.unique(rows[np.r_[table.argmin(axis=1), table.argmax(axis=1)]])

        parts = in_threads(extremes, [self._whole.rows[block] for block in blocks(len(self), 2**14)])
        return parts[0] if len(parts) == 1 else extremes(np.concatenate(parts))

    def _thinned(self, probes: Ints, mean: Floats, sd: Floats) -> Mixture:
        """Keep as few of a sampler's draws as leave every row its effective draws, and as many again."""
        rule, (means, variances) = self._rule, self._whole.components(probes).moments()
        moved = ((means - mean[:, None]) ** 2 + 4 * (np.sqrt(variances) - sd[:, None]) ** 2) @ rule.weights
        needed = 2 * rule.diagnostics.effective_draws * np.max(moved / sd**2, where=sd > 0, initial=0) + 16
        if not needed < len(rule):
            return self._whole
        return self._over(
            Rule(rule.sample(int(needed), np.random.default_rng(SEED)), np.full(int(needed), 1 / int(needed)))
        )

    @cached_property
    def _mixtures(self) -> tuple[Mixture, Mixture]:
        """The mixture for probabilities and quantiles, and the one for moments."""
        probes = self._probes()
        mean, sd = self._whole.take(probes).moments()
        if math.isfinite(self._rule.diagnostics.effective_draws):
            thinned = self._thinned(probes, mean, sd)
            return thinned, self._whole if len(self) * len(self._rule) <= _AFFORDABLE_CELLS else thinned
        chosen, before, error = self._whole, None, math.inf
        # For a few rows, trying a rule costs more than using one that is larger than need be.
        for rule in self._rule.compact(1 if len(self) > 50_000 else 3 if len(self) > 300 else 6):
            if self._rule.resolves_groups and len(rule) > len(self._rule) / 2:
                return self._whole, self._whole
            chosen = self._over(rule)
            probed = chosen.take(probes)
            if before is None:
                points = probed.quantile(_PROBE_LEVELS)
                unit = np.where(np.isfinite(sd), sd, points[:, 4] - points[:, 2])[:, None]
            # Counts move in whole steps, so their probabilities are compared in place of their quantiles.
            if chosen.discrete:
                now = np.column_stack([probed.cdf(x) for x in points.T]) * 10
            else:
                now = (points if before is None else probed.quantile(_PROBE_LEVELS)) / np.where(
                    unit > 0, unit, np.inf
                )
            error, before = math.inf if before is None else float(np.abs(now - before).max()), now
            if error < TOLERANCE / 3:
                break
        if before is None:  # no compact rule could be made
            return self._whole, self._whole
        if not self._rule.smooth:  # across a kink or a jump, two compact rules may agree by chance
            error = max(error, _distance(chosen.take(probes), self._whole.take(probes), unit[:, 0]))
        if error > TOLERANCE:
            if self._rule.resolves_groups:
                return self._whole, self._whole
            warn(f"The groups' quantiles may be off by {error:.1g} sd. A more informative hyperprior helps.")
        # Heavy tails can give the moments more than they give the quantiles.
        agrees = np.abs(np.subtract(chosen.take(probes).moments(), (mean, sd))) <= sd * TOLERANCE / 10
        return chosen, chosen if (agrees & np.isfinite(sd) | (sd == 0)).all() else self._whole

    def take(self, rows: Ints) -> Marginals:
        taken = _Compacted(self._rule, self._conditionals, self._whole.take(rows))
        taken._mixtures = self._mixtures[0].take(rows), self._mixtures[1].take(rows)
        return taken

    @property
    def discrete(self) -> bool:
        return self._whole.discrete

    @property
    def resolution(self) -> float:
        return self._whole.resolution

    def moments(self) -> tuple[Floats, Floats]:
        return self._mixtures[1].moments()

    def quantile(self, q: Floats) -> Floats:
        return self._mixtures[0].quantile(q)

    def shortest(self, alpha: float) -> Floats:
        return self._mixtures[0].shortest(alpha)

    def at(self, function: Pointwise, x: Floats) -> Floats:
        """Far tails come from hyperparameters that a compact rule leaves out, so use the whole grid there."""
        values = self._mixtures[0].at(function, x)
        (far,) = np.nonzero(values < 1e-4)
        if function != "pdf" and 0 < len(far) * len(self._rule) <= _AFFORDABLE_CELLS:
            values[far] = self._whole.take(far).at(function, x[far])
        return values
