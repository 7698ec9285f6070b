"""The difference or ratio of two rows of a table: exact where the joint knows how, and else simulated."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesreg.distributions.base import Contrast, Joint, Marginals
from bayesreg.distributions.contrasts import contrast_of
from bayesreg.distributions.draws import Draws
from bayesreg.distributions.views import Stacked, WithMoments
from bayesreg.inference.diagnostics import SEED
from bayesreg.results.simulation import Seeded, affordable_draws
from bayesreg_kernels.arrays import Floats, Ints
from bayesreg_kernels.threads import blocks


@dataclass(frozen=True)
class _Contrasted(Joint):
    """Draws of the contrasts of some ``pairs`` of rows."""

    base: Joint
    pairs: Ints
    kind: Contrast

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        draws = self.base.sample(size, rng, self.pairs[rows].ravel())
        return contrast_of(draws[:, ::2], draws[:, 1::2], self.kind)

    def seeded(self, size: int, worth: float, rows: Ints) -> Draws:
        """Return seeded draws, made a bounded block at a time."""
        rng, parts = np.random.default_rng(SEED), blocks(size, 2**20 // len(rows))
        values = np.concatenate([self.sample(at.stop - at.start, rng, rows) for at in parts])
        answered = ~np.isnan(self.base.sample(1, rng, self.pairs[rows, 1])[0])
        if self.kind == "ratio" and not np.isfinite(values[:, answered]).all():
            raise ValueError(
                "The ratio is not defined: the second row can be exactly 0. Take the difference."
            )
        return Draws(values, effective_draws=worth)


def contrast(marginals: Marginals, joint: Joint, pairs: Ints, kind: Contrast) -> tuple[Marginals, Joint]:
    """Return the posterior of the contrast of each of some ``pairs`` of rows."""
    contrasted, exact = _Contrasted(joint, pairs, kind), []
    for first, second in pairs.tolist():
        if (one := joint.contrast(first, second, kind)) is None:
            size = affordable_draws(5 * len(pairs))
            worth = 1 / (1 / size + 1 / joint.effective_draws)
            seeded = Seeded(contrasted, len(pairs), partial(contrasted.seeded, size, worth), worth)
            return _with_true_moments(seeded, marginals, pairs, kind), seeded
        exact.append(one)
    return exact[0] if len(exact) == 1 else exact[0].joined(exact[1:]) or Stacked(exact), contrasted


def _with_true_moments(seeded: Seeded, marginals: Marginals, pairs: Ints, kind: Contrast) -> Marginals:
    """Draws have finite moments even where the posterior has none."""
    drawn, first, second = seeded.marginals(), marginals.take(pairs[:, 0]), marginals.take(pairs[:, 1])
    mean, sd = drawn.moments()
    if kind == "difference":
        (one, one_sd), (other, other_sd) = first.moments(), second.moments()
        return WithMoments(drawn, one - other, np.where(np.isinf(one_sd + other_sd), np.inf, sd))
    zero = np.zeros(len(pairs))
    either_sign = (second.cdf(np.nextafter(zero, -1)) > 1e-9) & (second.sf(zero) > 1e-9) & (sd > 0)
    power = np.full(len(pairs), np.inf)
    for row in np.flatnonzero(sd > 0):
        power[row] = _tail_power(np.abs(seeded.values(np.array([row]))[0]))
    mean = np.where(either_sign, np.nan, np.where(power > 1.1, mean, mean * np.inf))
    return WithMoments(drawn, mean, np.where(either_sign | (power <= 2.2), np.inf, sd))


def _tail_power(sizes: Floats) -> float:
    """Return Hill's estimate of the power at which the tail falls: moments of that order do not exist."""
    distinct = np.unique(sizes)
    largest = distinct[-max(int(3 * np.sqrt(len(distinct))), 2) :]
    return float(1 / np.mean(np.log(largest[1:] / largest[0]))) if len(distinct) > 1_000 else np.inf
