"""Exact contrasts of two rows that are independent given the hyperparameters."""

import math

import numpy as np

from bayesreg.distributions.base import Contrast, Marginals
from bayesreg.distributions.contrasts import Convolution, contrast_moments, contrast_of
from bayesreg.distributions.families import Normal, Positive
from bayesreg.distributions.mixture import Mixture
from bayesreg.distributions.moments import mixed_moments
from bayesreg.inference.diagnostics import TOLERANCE
from bayesreg.inference.mixing import Conditionals
from bayesreg.inference.rules import Rule
from bayesreg_kernels.arrays import Ints, floats

_MOST_NODES = 5_000
_NEGLIGIBLE = 1e-12


def independent_contrast(
    rule: Rule, conditionals: Conditionals, pair: Ints, kind: Contrast
) -> Marginals | None:
    """Return the contrast of a ``pair`` of rows; None where it is better simulated."""
    if math.isfinite(rule.effective_draws):
        return None
    both = conditionals(rule.points)(pair)
    if isinstance(both, Normal) and kind == "difference":
        means, sds = both.parameters
        difference = Normal(means[:1] - means[1:], np.hypot(sds[:1], sds[1:]))
        return Mixture(rule.weights, difference.__getitem__, np.arange(1), rule.edge)
    if not isinstance(both, Positive):
        return None
    means, variances = contrast_moments(both[0], both[1], kind)
    mean, sd = (float(x[0]) for x in mixed_moments(rule.weights, means[None], variances[None], rule.edge))
    if np.isinf(variances).any():
        mean, sd = math.inf if np.isinf(means).any() else mean, math.inf

    def over(nodes: Rule) -> Convolution:
        kept = nodes.weights > _NEGLIGIBLE
        family = conditionals(nodes.points[kept])(pair)
        assert isinstance(family, Positive)
        return Convolution(nodes.weights[kept], family[0], family[1], kind, mean, sd)

    before = None
    for thinned in rule.thinned():  # a contrast's scale depends on the spread, and hardly on the mean
        likeliest = both[:, np.argmax(rule.weights)].quantile(floats([[0.1, 0.9], [0.5, 0.5], [0.9, 0.1]]))
        contrast = over(thinned)
        now = contrast.cdf(contrast_of(likeliest[:, 0], likeliest[:, 1], kind))
        if before is not None and np.abs(now - before).max() < TOLERANCE / 30:
            return contrast
        before = now
    affordable = before is not None or np.count_nonzero(rule.weights > _NEGLIGIBLE) <= _MOST_NODES
    return over(rule) if affordable else None
