"""Multinomial counts with Dirichlet shares: the beta-binomial, with a cell for each of many categories."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from bayesreg import priors
from bayesreg.conjugate.beta_binomial import BetaBinomial
from bayesreg.conjugate.dirichlet import Hyperprior
from bayesreg.conjugate.pair import Concentration
from bayesreg.conjugate.shares import Shares
from bayesreg.data.groups import Labels, listed
from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.gaussian import Gaussian
from bayesreg.errors import ImproperError
from bayesreg.inference.rules import Rule
from bayesreg.results.table import check_cells
from bayesreg_kernels.arrays import Floats, floats


@dataclass(frozen=True, eq=False)
class Multinomial(BetaBinomial):
    """counts ~ Multinomial(total, shares), with shares ~ Dirichlet(alpha).

    The population's coordinates are the log ratios of the mean shares to that of a reference category,
    and then logit rho. The data's ``totals`` by category choose the reference.
    """

    categories: Labels
    totals: Floats

    parameter, spread = "set of shares", "spread of the log odds"
    population = "Dirichlet(mean * (1 / rho - 1))"

    @property
    def default(self) -> priors.Dirichlet:
        # Jeffreys' for two categories. More would swamp a common category, and less would rule out rare ones.
        return priors.Dirichlet((2 * self.width) ** -0.5)

    def alpha(self, prior: priors.Dirichlet) -> Floats:
        return prior.concentration(self.categories.tolist())

    def prior(self, alpha: Floats) -> priors.Dirichlet:
        return priors.Dirichlet(dict(zip(self.categories, alpha.tolist(), strict=True)))

    def log_likelihood(self, counts: Floats, parameter: Floats) -> Floats:
        kernel = np.einsum("k...,k...->...", counts, np.log(np.maximum(parameter, 1e-300)))
        return floats(kernel + self.log_constant(counts.reshape(self.width, -1)).reshape(counts.shape[1:]))

    def draw_counts(self, size: Floats, cells: Floats, rng: np.random.Generator) -> Floats:
        return floats(rng.multinomial(size.astype(np.int64), cells))

    def normal_approximation(self, counts: Floats, alpha: Floats | None) -> tuple[Marginals, Joint]:
        check_cells(counts.size, counts.size, "covariances", "Fit fewer groups.")
        excess = counts.T + (0 if alpha is None else alpha - 1)
        total = excess.sum(axis=1, keepdims=True)
        mode = np.where(excess > 0, excess / total, np.nan)
        covariances = [(np.diag(p) - np.outer(p, p)) / n for p, n in zip(mode, total, strict=True)]
        normal = Gaussian(mode.ravel(), block_diag(*covariances))
        return normal.marginals(), normal

    @property
    def names(self) -> Labels:
        return self.categories

    @property
    def width(self) -> int:
        return len(self.categories)

    def index(self, labels: Labels) -> Labels:
        group, category = np.divmod(np.arange(len(labels) * self.width), self.width)
        if labels.nlevels == 1 and labels.is_unique and not labels.hasnans:
            levels, names = cast(Any, [labels, self.categories]), [labels.name, self.categories.name]
            return pd.MultiIndex(levels, cast(Any, [group, category]), names=names, verify_integrity=False)
        keys = [labels.get_level_values(level)[group] for level in range(labels.nlevels)]
        return pd.MultiIndex.from_arrays([*keys, self.categories[category]])

    def split(self, alpha: Floats) -> tuple[Floats, Floats]:
        """A share is set against the sum of the others; subtracting from the total could cancel."""
        before, after = np.zeros_like(alpha), np.zeros_like(alpha)
        before[1:], after[:-1] = np.cumsum(alpha[:-1], axis=0), np.cumsum(alpha[:0:-1], axis=0)[::-1]
        return alpha, before + after

    def joint(self, rule: Rule, concentration: Concentration, counts: Floats) -> Joint:
        return Shares(self, rule, concentration, counts)

    @property
    def hyperparameters(self) -> Labels:
        return pd.Index([*self.categories, "rho"], dtype=object, tupleize_cols=False)

    @cached_property
    def reference(self) -> int:
        """The commonest category; of two, the second, which gives the beta-binomial's coordinates."""
        return 1 if self.width == 2 else int(np.argmax(self.totals))

    def log_hyperprior(self, prior: priors.MeanSpread) -> Hyperprior:
        """The share of a category that no one chose may be all but 0, and would take rho to 0 with it."""
        written, chosen = super().log_hyperprior(prior), np.flatnonzero(self.totals)
        # A prior of the user's own must not depend on the data.
        return replace(written, among=chosen) if written.prior.default and len(chosen) > 1 else written

    def concentration(self, points: Floats) -> Floats:
        logits = np.insert(points[:, :-1].T, self.reference, 0.0, axis=0)
        odds = np.exp(logits - logits.max(axis=0))
        return floats(odds * (np.exp(-points[:, -1]) / odds.sum(axis=0)))

    def unbounded(self, points: Floats) -> Floats:
        return np.vstack([np.log(np.divide(*self.split(self.concentration(points)))), points[:, -1]]).T

    def check_maximum(self, counts: Floats) -> None:
        if len(absent := self.categories[counts.sum(axis=1) == 0]) and self.width > 2:
            raise ImproperError(
                f"No one chose {listed(absent)}, so the likeliest population is not a Dirichlet. Leave out "
                "such categories, or use the full posterior, which fit gives if you leave out method."
            )
        super().check_maximum(counts)
