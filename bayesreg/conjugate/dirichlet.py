"""Multinomial counts with Dirichlet shares; with two categories, the beta-binomial."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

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

    def __init__(self, counts: Floats) -> None:
        self.counts = counts
        self.by_category = [tally(column) for column in counts]
        self.by_total = tally(counts.sum(axis=0))

    def __call__(self, concentration: Floats) -> Floats:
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
                list(self.counts[:, block, None]), list(concentration[:, nodes])
            ),
        )

    def slope(self, concentration: Floats) -> Floats:
        """Return the gradient of the log probability in the log concentrations."""

        def slope_of(alpha: Floats, counts: tuple[Floats, Floats]) -> Floats:
            return _by_log(lambda x: log_multichoose_sums(x, *counts), alpha)

        total = concentration.sum(axis=0)
        own = floats(list(map(slope_of, concentration, self.by_category, strict=True)))
        return floats(own - concentration / total * slope_of(total, self.by_total))


def spread(concentration: Floats) -> Floats:
    """Return roughly the sd of the log odds between two categories: sqrt(1/a + 1/b), averaged over pairs."""
    return floats(np.sqrt((2 / len(concentration) / concentration).sum(axis=0)))


@dataclass(frozen=True)
class Hyperprior:
    """Mean shares that are Dirichlet(``counts``), and a ``prior`` on the `spread` ``among`` some of them."""

    counts: Floats
    prior: Univariate
    among: Ints | slice

    @cached_property
    def _constant(self) -> float:
        log_beta = special.gammaln(self.counts).sum() - special.gammaln(self.counts.sum())
        return float(log_beta + self.prior.log_positive_mass())

    def __call__(self, concentration: Floats) -> Floats:
        """Return the log density of the log concentrations."""
        s, log_shares = spread(concentration[self.among]), np.log(concentration / concentration.sum(axis=0))
        return floats(self.counts @ log_shares + self.prior.log_density(s) + np.log(s / 2) - self._constant)

    def slope(self, concentration: Floats) -> Floats:
        """Return its gradient."""
        some = concentration[self.among]
        by_log_spread = 1 + _by_log(self.prior.log_density, spread(some))
        slope = self.counts[:, None] - self.counts.sum() * concentration / concentration.sum(axis=0)
        slope[self.among] -= 0.5 * by_log_spread / some / np.sum(1 / some, axis=0)
        return floats(slope)


def _by_log(function: Callable[[Floats], Floats], x: Floats) -> Floats:
    """Differentiate in log x. Digammas would cancel for a large x, where these functions do not."""
    up, down = np.split(function(np.concatenate([x * math.exp(1e-4), x * math.exp(-1e-4)])), 2)
    return (up - down) / 2e-4
