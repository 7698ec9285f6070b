"""A posterior over hyperparameters as weighted nodes."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from bayesreg.distributions.atoms import Atoms
from bayesreg.distributions.base import Marginals, Source
from bayesreg.distributions.draws import Draws
from bayesreg.inference.diagnostics import Diagnostics
from bayesreg_kernels.arrays import Floats, Ints


class Rule(Source):
    """Nodes-by-coordinates ``points``, with ``weights`` that sum to 1.

    A fixed prior or a plug-in is one node, a discrete hyperprior is its grid, and a sampler gives
    weighted draws. ``edge`` is as in `mixed_moments`. ``log_integral`` is the log of the density's
    integral: the log evidence, if no constant was left out.
    """

    #: Whether fewer nodes may do for mixing groups: a `compact` rule, or some of a sampler's draws.
    reducible = False
    #: Whether each node may stand for its whole cell when groups are mixed over the rule.
    resolves_groups = True
    #: Whether the density is smooth, so that two compact rules which agree are both right.
    smooth = True
    #: Whether the nodes were placed to integrate a density, so that `sample` draws between them.
    quadrature = False
    #: Whether `combinations` needs no simulation.
    exact_combinations = False

    def __init__(
        self,
        points: Floats,
        weights: Floats,
        diagnostics: Diagnostics | None = None,
        edge: Ints | None = None,
        log_integral: float = math.nan,
    ) -> None:
        self.points, self.weights, self.edge, self.log_integral = points, weights, edge, log_integral
        self.diagnostics = diagnostics or Diagnostics(method="closed form")

    @staticmethod
    def at(point: Floats, diagnostics: Diagnostics | None = None) -> Rule:
        """Return the rule with one node."""
        return Rule(point[None], np.ones(1), diagnostics)

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def effective_draws(self) -> float:
        return self.diagnostics.effective_draws

    @property
    def log_pdf(self) -> Callable[[Floats], Floats] | None:
        """The log posterior density of points-by-parameters values, on their own scales, if it is known."""
        return None

    def marginals(self, values: Callable[[Floats], Floats]) -> Marginals:
        """Return the marginals of ``values(points)``, which takes each coordinate to its own parameter."""
        if math.isinf(self.effective_draws):
            return Atoms(values(self.points), self.weights)
        return Draws(values(self.points), self.weights, self.effective_draws)

    def combinations(self, directions: Floats, shift: Floats | float = 0.0) -> Marginals:
        """Return the marginals of ``directions @ point + shift``."""
        return Rule.marginals(self, lambda points: points @ directions.T + shift)

    def draws(self, size: int, rng: np.random.Generator) -> Rule:
        """Return weighted draws for simulated answers: a sampler's own, or else ``size`` new ones."""
        if math.isfinite(self.effective_draws):
            return self
        diagnostics = replace(self.diagnostics, effective_draws=size)
        return Rule(self.sample(size, rng), np.full(size, 1 / size), diagnostics)

    def sample(self, size: int, rng: np.random.Generator) -> Floats:
        """Draw points."""
        if len(self) == 1:
            return np.broadcast_to(self.points, (size, self.points.shape[1]))
        return self.points[rng.choice(len(self), size, p=self.weights)]

    def compact(self, least_order: int) -> Iterator[Rule]:
        """Yield ever better rules with few nodes, fit for mixing groups over; none if there are none."""
        return iter(())

    def thinned(self) -> Iterator[Rule]:
        """Yield ever better rules with few values of the first coordinate; none if there are none."""
        return iter(())


def normalise(log_weights: Floats) -> tuple[Floats, float]:
    """Return weights that sum to 1, and the log of what they summed to."""
    peak = log_weights.max()
    weights = np.exp(log_weights - peak)
    total = weights.sum()
    return weights / total, float(peak + np.log(total))
