"""Exact contrasts of two rows that are independent given the hyperparameters."""

import math

import numpy as np

from bayesreg.distributions.base import Contrast, Marginals
from bayesreg.distributions.contrasts import Convolution, contrast_moments, contrast_of
from bayesreg.distributions.families import Beta, Gamma, Normal
from bayesreg.distributions.mixture import Mixture
from bayesreg.distributions.moments import mixed_moments
from bayesreg.inference.compact import gauss_rules
from bayesreg.inference.diagnostics import TOLERANCE
from bayesreg.inference.mixing import Conditionals
from bayesreg.inference.quadrature import Grid
from bayesreg.inference.rules import Rule
from bayesreg_kernels.arrays import Ints, floats

_MOST_NODES = 5_000
_NEGLIGIBLE = 1e-12


def independent_contrast(
    rule: Rule, conditionals: Conditionals, pair: Ints, kind: Contrast
) -> Marginals | None:
    """Return the contrast of a ``pair`` of rows; None where it is better simulated."""
    if math.isfinite(rule.diagnostics.effective_draws):
        return None
    both = conditionals(rule.points)(pair)
    if isinstance(both, Normal) and kind == "difference":
        means, sds = both.parameters
        difference = Normal(means[:1] - means[1:], np.hypot(sds[:1], sds[1:]))
        return Mixture(rule.weights, difference.__getitem__, np.arange(1), rule.edge)
    if not isinstance(both, Beta | Gamma):
        return None
    means, variances = contrast_moments(both[0], both[1], kind)
    mean, sd = (float(x[0]) for x in mixed_moments(rule.weights, means[None], variances[None], rule.edge))
    if np.isinf(variances).any():
        mean, sd = math.inf if np.isinf(means).any() else mean, math.inf

    def over(nodes: Rule) -> Convolution:
        kept = nodes.weights > _NEGLIGIBLE
        family = conditionals(nodes.points[kept])(pair)
        assert isinstance(family, Beta | Gamma)
        return Convolution(nodes.weights[kept], family[0], family[1], kind, mean, sd)

    if isinstance(rule, Grid) and len(rule.axes) == 2:
        likeliest = both[:, np.argmax(rule.weights)].quantile(floats([[0.1, 0.9], [0.5, 0.5], [0.9, 0.1]]))
        probes, before = contrast_of(likeliest[:, 0], likeliest[:, 1], kind), np.full(3, np.inf)
        for order in (2, 3, 5, 8, 12):
            contrast = over(_thinned(rule, order))
            if np.abs((now := contrast.cdf(probes)) - before).max() < TOLERANCE / 30:
                return contrast
            before = now
        return over(rule)
    return over(rule) if np.count_nonzero(rule.weights > _NEGLIGIBLE) <= _MOST_NODES else None


def _thinned(grid: Grid, order: int) -> Rule:
    """Keep every value of the spread, which sets a contrast's scale, but few of the first coordinate."""
    mass = np.exp(grid.log_mass).T
    totals = mass.sum(axis=1)
    held = totals > _NEGLIGIBLE
    first, shares = gauss_rules(grid.axes[0].nodes[None], mass[held] / totals[held, None], order)
    points = np.column_stack([first.ravel(), np.repeat(grid.axes[1].nodes[held], order)])
    return Rule(points, (shares * totals[held, None]).ravel())
