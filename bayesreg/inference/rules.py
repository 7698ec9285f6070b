"""A posterior over hyperparameters as weighted nodes."""

from collections.abc import Iterator

import numpy as np

from bayesreg.inference.diagnostics import Diagnostics
from bayesreg_kernels.arrays import Floats, Ints


class Rule:
    """Nodes-by-coordinates ``points``, with ``weights`` that sum to 1.

    A fixed prior or a plug-in is one node, a discrete hyperprior is its grid, and a sampler gives
    weighted draws. ``edge`` is as in `mixed_moments`.
    """

    #: Whether each node may stand for its whole cell when groups are mixed over the rule.
    resolves_groups = True
    #: Whether the density is smooth, so that two compact rules which agree are both right.
    smooth = True

    def __init__(
        self,
        points: Floats,
        weights: Floats,
        diagnostics: Diagnostics | None = None,
        edge: Ints | None = None,
    ) -> None:
        self.points, self.weights, self.edge = points, weights, edge
        self.diagnostics = diagnostics or Diagnostics(method="closed form")

    @staticmethod
    def at(point: Floats, diagnostics: Diagnostics | None = None) -> "Rule":
        """Return the rule with one node."""
        return Rule(point[None], np.ones(1), diagnostics)

    def __len__(self) -> int:
        return len(self.weights)

    def sample(self, size: int, rng: np.random.Generator) -> Floats:
        """Draw points."""
        if len(self) == 1:
            return np.broadcast_to(self.points, (size, self.points.shape[1]))
        return self.points[rng.choice(len(self), size, p=self.weights)]

    def compact(self, least_order: int) -> Iterator["Rule"]:
        """Yield ever better rules with few nodes, fit for mixing groups over; none if there are none."""
        return iter(())


def normalise(log_weights: Floats) -> tuple[Floats, float]:
    """Return weights that sum to 1, and the log of what they summed to."""
    peak = log_weights.max()
    weights = np.exp(log_weights - peak)
    total = weights.sum()
    return weights / total, float(peak + np.log(total))
