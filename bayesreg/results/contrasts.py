"""The difference or ratio of two rows of a table: exact where the joint knows how, and else simulated."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import cast

import numpy as np

from bayesreg.distributions.base import Contrast, Joint, Marginals
from bayesreg.distributions.blockwise import Blockwise
from bayesreg.distributions.contrasts import contrast_of
from bayesreg.distributions.draws import Draws
from bayesreg.distributions.views import Stacked, WithMoments
from bayesreg.inference.diagnostics import SEED
from bayesreg.results.simulation import affordable_draws
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.threads import blocks

#: The draws of more contrasts than this are made again when asked for, and not kept.
_MOST_KEPT = 2_000


@dataclass(frozen=True)
class _Contrasted(Joint):
    """Draws of the contrasts of some ``pairs`` of rows."""

    base: Joint
    pairs: Ints
    kind: Contrast

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        draws = self.base.sample(size, rng, self.pairs[rows].ravel())
        return contrast_of(draws[:, ::2], draws[:, 1::2], self.kind)

    def seeded(self, size: int, rows: Ints) -> Floats:
        """Return rows-by-draws values, made a bounded block at a time."""
        rng, parts = np.random.default_rng(SEED), blocks(size, 2**20 // len(rows))
        values = np.concatenate([self.sample(at.stop - at.start, rng, rows) for at in parts])
        answered = ~np.isnan(self.base.sample(1, rng, self.pairs[rows, 1])[0])
        if self.kind == "ratio" and not np.isfinite(values[:, answered]).all():
            raise ValueError(
                "The ratio is not defined: the second row can be exactly 0. Take the difference."
            )
        return values.T


def contrast(marginals: Marginals, joint: Joint, pairs: Ints, kind: Contrast) -> tuple[Marginals, Joint]:
    """Return the posterior of the contrast of each of some ``pairs`` of rows."""
    contrasted, every = _Contrasted(joint, pairs, kind), np.arange(len(pairs))
    exact = list(
        takewhile(lambda one: one is not None, (joint.contrast(a, b, kind) for a, b in pairs.tolist()))
    )
    if len(exact) == len(pairs):
        return cast(Marginals, exact[0]) if len(exact) == 1 else Stacked(
            cast(list[Marginals], exact)
        ), contrasted
    size = affordable_draws(5 * len(pairs))
    worth = 1 / (1 / size + 1 / joint.effective_draws)
    if len(pairs) <= _MOST_KEPT:
        draws = Draws(contrasted.seeded(size, every).T, effective_draws=worth)
        return _with_true_moments(draws, lambda row: draws.values[:, row], marginals, pairs, kind), draws
    shape: Marginals = Blockwise(partial(contrasted.seeded, size), np.full(size, 1 / size), worth, every)
    shape = _with_true_moments(
        shape, lambda row: contrasted.seeded(size, every[[row]])[0], marginals, pairs, kind
    )
    return shape, _Worth(joint, pairs, kind, worth)


@dataclass(frozen=True)
class _Worth(_Contrasted):
    """Contrasts whose estimates come from so many draws."""

    draws: float

    @property
    def effective_draws(self) -> float:
        return self.draws


def _with_true_moments(
    drawn: Marginals, values: Callable[[int], Floats], marginals: Marginals, pairs: Ints, kind: Contrast
) -> Marginals:
    """Draws have finite moments even where the posterior has none. ``values`` gives one contrast's draws."""
    (mean, sd), first, second = drawn.moments(), marginals.take(pairs[:, 0]), marginals.take(pairs[:, 1])
    if kind == "difference":
        (one, one_sd), (other, other_sd) = first.moments(), second.moments()
        return WithMoments(drawn, one - other, np.where(np.isinf(one_sd + other_sd), np.inf, sd))
    zero = np.zeros(len(pairs))
    either_sign = (second.cdf(np.nextafter(zero, -1)) > 1e-9) & (second.sf(zero) > 1e-9) & (sd > 0)
    power = floats([_tail_power(np.abs(values(row))) if sd[row] > 0 else np.inf for row in range(len(pairs))])
    mean = np.where(either_sign, np.nan, np.where(power > 1.1, mean, mean * np.inf))
    return WithMoments(drawn, mean, np.where(either_sign | (power <= 2.2), np.inf, sd))


def _tail_power(sizes: Floats) -> float:
    """Return Hill's estimate of the power at which the tail falls: moments of that order do not exist."""
    distinct = np.unique(sizes)
    largest = distinct[-max(int(3 * np.sqrt(len(distinct))), 2) :]
    return float(1 / np.mean(np.log(largest[1:] / largest[0]))) if len(distinct) > 1_000 else np.inf
