"""The difference or ratio of two rows of a table: exact where the joint knows how, and else simulated."""

from dataclasses import dataclass

import numpy as np

from bayesreg.distributions.base import Contrast, Joint, Marginals
from bayesreg.distributions.contrasts import contrast_of
from bayesreg.distributions.draws import Draws
from bayesreg.distributions.views import WithMoments
from bayesreg.inference.diagnostics import SEED
from bayesreg_kernels.arrays import Floats, Ints

_DRAWS = 100_000


@dataclass(frozen=True)
class _Contrasted(Joint):
    """Draws of the contrast of a ``pair`` of rows."""

    base: Joint
    pair: Ints
    kind: Contrast

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        first, second = self.base.sample(size, rng, self.pair).T
        return contrast_of(first, second, self.kind)[:, None][:, rows]


def contrast(marginals: Marginals, joint: Joint, pair: Ints, kind: Contrast) -> tuple[Marginals, Joint]:
    """Return the posterior of the contrast of a ``pair`` of rows."""
    contrasted = _Contrasted(joint, pair, kind)
    if (exact := joint.contrast(int(pair[0]), int(pair[1]), kind)) is not None:
        return exact, contrasted
    values = contrasted.sample(_DRAWS, np.random.default_rng(SEED), np.arange(1))
    if not np.isfinite(values).all():
        raise ValueError("The ratio is not defined: the second row can be exactly 0. Take the difference.")
    draws = Draws(values, effective_draws=1 / (1 / _DRAWS + 1 / joint.effective_draws))
    # Draws have finite moments even where the posterior has none.
    (mean, sd), both = draws.moments(), marginals.take(pair)
    means, sds = both.moments()
    if kind == "difference":
        mean, sd = means[:1] - means[1], sd if np.isfinite(sds).all() else sd + np.inf
    elif np.prod(both.quantile(np.array([[1e-9, 1 - 1e-9]]))[1]) < 0 and sd[0] > 0:
        mean, sd = mean + np.nan, sd + np.inf
    elif sd[0] > 0:
        power = _tail_power(np.abs(values[:, 0]))
        mean, sd = mean if power > 1.1 else mean * np.inf, sd if power > 2.2 else sd + np.inf
    return WithMoments(draws, mean, sd), draws


def _tail_power(sizes: Floats) -> float:
    """Return Hill's estimate of the power at which the tail falls: moments of that order do not exist."""
    distinct = np.unique(sizes)
    largest = distinct[-max(int(3 * np.sqrt(len(distinct))), 2) :]
    return float(1 / np.mean(np.log(largest[1:] / largest[0]))) if len(distinct) > 1_000 else np.inf
