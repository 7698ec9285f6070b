"""Posteriors and predictives under a mixture prior, with t errors or with nulls off the prior's centre."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.families import Normal
from bayesreg.distributions.normal_means import Mixtures
from bayesreg.distributions.sums import Sums, Weights, sums_of
from bayesreg.distributions.t_errors import USUAL_NODES, as_normals, log_density
from bayesreg.normal.hierarchy.targets import Targets
from bayesreg_kernels.arrays import Floats, Ints, floats


def posteriors(
    prior: Floats, df: Floats | None, pi0: float, null: Floats, units: Floats, sampling: Floats | None
) -> Mixtures:
    """Return `Mixtures.posteriors`, with t errors of ``df`` or a prior mass ``pi0`` on each unit's ``null``.

    A predictive adds the ``sampling`` variance.
    """
    if sampling is not None:
        units = np.vstack([units[:3], np.sqrt(units[3] ** 2 + sampling)])
    if df is None and not pi0:
        return Mixtures.posteriors(prior, units)
    nulls = np.stack([null, np.zeros(len(null)) if sampling is None else sampling])
    width = 1 + prior.shape[1] * (1 if df is None else USUAL_NODES)
    return Mixtures(partial(_mixtures, prior, units, df, pi0, nulls), np.arange(units.shape[1]), width)


def _mixtures(
    prior: Floats, units: Floats, df: Floats | None, pi0: float, nulls: Floats, rows: Ints
) -> Floats:
    y, se, centre, noise = units[:, rows]
    noisy = (se > 0) & (se < np.inf)
    variance, df = np.where(noisy, se * se, 1.0), None if df is None else df[rows]
    weights, means, sds = prior[..., None]
    log_weights, means, points = np.log(weights * (1 - pi0)), centre + means, sds[:, 0] == 0

    def at(log_weight: Floats, mean: Floats, spread: Floats) -> Floats:
        """Return point masses, whose likelihood needs no mixture."""
        gap = y - mean
        fit = (
            Normal(gap, np.sqrt(variance)).log_pdf(np.zeros(1))
            if df is None
            else log_density(gap, variance, df)
        )
        return floats(np.broadcast_arrays(log_weight + np.where(noisy, fit, 0.0), mean, spread))

    parts = [at(log_weights[points], means[points], noise**2)]
    if pi0:
        parts.append(at(np.log([[pi0]]), *nulls[:, None, rows]))
    if not points.all():
        gap, spread = np.where(noisy, y - means[~points], 0.0), sds[~points] ** 2
        errors = (
            (np.zeros((1, 1)), variance[None]) if df is None else as_normals(np.abs(gap).max(0), variance, df)
        )
        shares, variances = (values[:, None] for values in errors)
        fit = np.where(noisy, Normal(gap, np.sqrt(variances + spread)).log_pdf(np.zeros(1)), 0.0)
        kept = np.where(noisy, variances / (variances + spread), 1.0)
        smooth = (
            log_weights[~points] + shares + fit,
            means[~points] + (1 - kept) * gap,
            kept * spread + noise**2,
        )
        parts.append(floats(smooth).reshape(3, -1, len(y)))
    mixtures = np.concatenate(parts, axis=1).transpose(2, 0, 1).copy()
    mixtures[:, 0] = np.exp(mixtures[:, 0] - mixtures[:, 0].max(axis=1, keepdims=True))
    mixtures[:, 0] /= mixtures[:, 0].sum(axis=1, keepdims=True)
    mixtures[se == 0, 1:] = np.column_stack([y, noise**2])[se == 0, :, None]
    if pi0:  # point masses must come in order
        return np.take_along_axis(mixtures, np.argsort(mixtures[:, 1])[:, None], axis=2)
    return mixtures


@dataclass(frozen=True)
class SameGroups(Joint):
    """``targets`` that share a draw of their group's effect, and add their own ``centre`` and noise.

    ``error`` is the centre's sd. With ``nulls``, a draw that is its row's offset makes the group's other
    rows theirs. ``distribution`` gives that of other targets.
    """

    effects: Mixtures
    targets: Targets
    centre: Floats
    error: Floats
    nulls: bool
    distribution: Callable[[Targets], tuple[Marginals, Joint]]

    def sample(self, size: int, rng: np.random.Generator, rows: Ints) -> Floats:
        null, noise = self.targets.covariates[-1], self.targets.noise
        _, first, repeats = np.unique(self.targets.paths[0, rows], return_index=True, return_inverse=True)
        shared, leaders = self.effects.sample(size, rng, rows[first]), rows[first]
        draws = (shared - self.centre[leaders])[:, repeats] + self.centre[rows]
        draws += self.error[rows] * rng.standard_normal(shared.shape)[:, repeats]
        if self.nulls:
            draws = np.where((shared == null[leaders])[:, repeats], null[rows], draws)
        if noise is not None:
            draws += np.sqrt(noise[rows]) * rng.standard_normal(draws.shape)
        return floats(draws)

    def sums(self, weights: Weights) -> Sums:
        """Return weighted sums of the targets."""
        merged, fewer = self.targets.merged(weights)
        return (
            sums_of(self.distribution(merged)[1], fewer) if fewer.nnz < weights.nnz else Sums(self, weights)
        )
