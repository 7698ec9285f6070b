"""Multinomial counts with Dirichlet shares; with two categories, the beta-binomial."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from bayesreg.conjugate.pair import without_cancellation
from bayesreg.distributions.counts import log_dirichlet_multinomial
from bayesreg.inference.condense import tally
from bayesreg.priors import Univariate
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.marginal import log_multichoose_sums


class Tallies:
    """The groups' counts in each category, tallied so that a node costs little however many they are.

    A group's probability is the product over categories of Gamma(alpha + y) / (Gamma(alpha) y!),
    over the same expression in their totals; so its logarithm splits into one sum for each.
    """

    def __init__(self, counts: Sequence[Floats]) -> None:
        self.counts = counts
        self.by_category = [tally(column) for column in counts]
        self.by_total = tally(floats(sum(counts)))

    def log_marginal(self, concentration: Floats) -> Floats:
        """Return the log probability of all the groups, for categories-by-nodes concentrations."""
        magnitude = log_multichoose_sums(concentration.sum(axis=0), *self.by_total)
        terms = (
            log_multichoose_sums(alpha, *counts)
            for alpha, counts in zip(concentration, self.by_category, strict=True)
        )
        return without_cancellation(
            floats(sum(terms)) - magnitude,
            magnitude,
            len(self.counts[0]),
            lambda nodes, block: log_dirichlet_multinomial(
                [column[block, None] for column in self.counts], list(concentration[:, nodes])
            ),
        )

    def slope(self, concentration: Floats) -> Floats:
        """Return the gradient of `log_marginal` in the log concentrations."""

        def slope_of(alpha: Floats, counts: tuple[Floats, Floats]) -> Floats:
            return _by_log(lambda x: log_multichoose_sums(x, *counts), alpha)

        total = concentration.sum(axis=0)
        own = floats(list(map(slope_of, concentration, self.by_category)))
        return floats(own - concentration / total * slope_of(total, self.by_total))


def spread(concentration: Floats) -> Floats:
    """Return roughly the sd of the log odds between two categories: sqrt(1/a + 1/b), averaged over pairs."""
    return floats(np.sqrt(2 * np.mean(1 / concentration, axis=0)))


def log_hyperprior(
    mean_counts: Floats, spread_prior: Univariate, concentration: Floats, among: Ints | slice
) -> Floats:
    """Return the log density of the log concentrations.

    The mean shares are Dirichlet(``mean_counts``), and independent of the `spread` ``among`` some categories.
    """
    constant = (
        special.gammaln(mean_counts.sum())
        - special.gammaln(mean_counts).sum()
        - spread_prior.log_positive_mass()
    )
    s = spread(concentration[among])
    log_shares = np.log(concentration / concentration.sum(axis=0))
    return floats(mean_counts @ log_shares + spread_prior.log_density(s) + np.log(s / 2) + constant)


def hyperprior_slope(
    mean_counts: Floats, spread_prior: Univariate, concentration: Floats, among: Ints | slice
) -> Floats:
    """Return the gradient of `log_hyperprior` in the log concentrations."""
    by_log_spread = 1 + _by_log(spread_prior.log_density, spread(concentration[among]))
    slope = mean_counts[:, None] - mean_counts.sum() * concentration / concentration.sum(axis=0)
    slope[among] -= 0.5 * by_log_spread / concentration[among] / np.sum(1 / concentration[among], axis=0)
    return floats(slope)


def _by_log(function: Callable[[Floats], Floats], x: Floats) -> Floats:
    """Differentiate in log x. Digammas would cancel for a large x, where these functions do not."""
    up, down = np.split(function(np.concatenate([x * math.exp(1e-4), x * math.exp(-1e-4)])), 2)
    return (up - down) / 2e-4
