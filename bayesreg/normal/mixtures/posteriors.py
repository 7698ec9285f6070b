"""Posteriors and predictives under a mixture prior, with t errors or with nulls off the prior's centre."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from bayesreg.distributions.families import Normal
from bayesreg.distributions.normal_means import Convolved, Means, Mixtures
from bayesreg.distributions.roots import normal_quantiles
from bayesreg.normal.t_errors import USUAL_NODES, as_normals, log_density
from bayesreg_kernels.arrays import Floats, Ints, floats


@dataclass(frozen=True)
class Built(Mixtures):
    """The mixtures that ``build`` makes for some ``rows``, of about ``components`` each."""

    build: Callable[[Ints], Floats]
    rows: Ints
    components: int

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Ints) -> "Built":
        return replace(self, rows=self.rows[rows])

    @property
    def width(self) -> int:
        return self.components

    def mixtures(self, rows: Ints | slice) -> Floats:
        return np.ascontiguousarray(self.build(self.rows[rows]))


@dataclass(frozen=True)
class GeneralMeans(Mixtures):
    """The independent posteriors of `Means`, with t errors of ``df``, or with more prior mass on ``nulls``.

    That mass is ``pi0``. ``nulls`` has two rows: each unit's null value, and the variance of its noise.
    """

    means: Means
    df: Floats | None
    pi0: float
    nulls: Floats

    def __len__(self) -> int:
        return len(self.means)

    def take(self, rows: Ints) -> "GeneralMeans":
        df = None if self.df is None else self.df[rows]
        return GeneralMeans(self.means.take(rows), df, self.pi0, self.nulls[:, rows])

    @property
    def width(self) -> int:
        return 1 + self.means.width * (1 if self.df is None else USUAL_NODES)

    def mixtures(self, rows: Ints | slice) -> Floats:
        y, se, centre, noise = self.means.units[:, rows]
        noisy = (se > 0) & (se < np.inf)
        variance, df = np.where(noisy, se * se, 1.0), None if self.df is None else self.df[rows]
        weights, means, sds = self.means.prior[..., None]
        log_weights, means, points = np.log(weights * (1 - self.pi0)), centre + means, sds[:, 0] == 0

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
        if self.pi0:
            parts.append(at(np.log([[self.pi0]]), *self.nulls[:, None, rows]))
        if not points.all():
            gap, spread = np.where(noisy, y - means[~points], 0.0), sds[~points] ** 2
            errors = (
                (np.zeros((1, 1)), variance[None])
                if df is None
                else as_normals(np.abs(gap).max(0), variance, df)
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
        if self.pi0:  # point masses must come in order
            return np.take_along_axis(mixtures, np.argsort(mixtures[:, 1])[:, None], axis=2)
        return mixtures


@dataclass(frozen=True)
class GeneralConvolved(Convolved):
    """`Convolved`, with t errors of ``df`` or a share ``pi0`` of effects at ``null``.

    The prior's sds are multiplied by ``scale``.
    """

    df: Floats | None = None
    pi0: float = 0.0
    null: Floats | float = 0.0
    scale: Floats | float = 1.0

    def __getitem__(self, key: Any) -> Self:
        arrays = {name: vars(self)[name] for name in ("centre", "se", "df", "null", "scale")}
        shape = self.parameters[0].shape
        return replace(
            self, **{k: np.broadcast_to(v, shape)[key] for k, v in arrays.items() if v is not None}
        )

    def _effects(self) -> Iterator[tuple[float, Floats, Floats]]:
        """Yield the weight, mean and variance of each component of the true effect."""
        for weight, mean, sd in self.prior.T:
            yield weight * (1 - self.pi0), self.centre + mean, floats(self.scale * sd) ** 2
        if self.pi0:
            yield self.pi0, self.null + 0 * self.centre, np.zeros(1)

    def components(self, x: Floats) -> Iterator[tuple[Floats, Normal]]:
        for weight, mean, spread in self._effects():
            if self.df is None:
                yield floats(weight), Normal(mean, np.sqrt(self.se**2 + spread))
                continue
            gap = np.abs(x - mean)
            if gap.ndim == 2 and np.shape(self.se)[-1:] == (1,):  # a unit's nodes serve all its draws
                gap = gap.max(axis=1, keepdims=True)
            for log_share, variance in zip(*as_normals(gap, self.se**2, self.df), strict=True):
                yield weight * np.exp(log_share), Normal(mean, np.sqrt(variance + spread))

    def moments(self) -> tuple[Floats, Floats]:
        (weights, means, sds), df, pi0 = self.prior, self.df, self.pi0
        mean = self.centre + weights @ means
        variance = weights @ (means - weights @ means) ** 2 + self.scale**2 * (weights @ sds**2)
        if pi0:
            gap = self.null - mean
            mean, variance = mean + pi0 * gap, (1 - pi0) * (variance + pi0 * gap**2)
        return mean, floats(variance + self.se**2 * (1 if df is None else df / np.maximum(df - 2, 0)))

    def quantile(self, q: Floats) -> Floats:
        reach = self.se * (special.ndtri(q) if self.df is None else special.stdtrit(self.df, q))
        parts = [
            np.broadcast_arrays(weight, normal.mean, normal.sd, q, self.centre)[:4]
            for weight, normal in self.components(self.centre + reach)
        ]
        weights, mean, sd, levels = floats(parts).reshape(len(parts), 4, -1).transpose(1, 0, 2)
        return normal_quantiles(weights, mean, sd, levels[:1].T, 1e-9).reshape(parts[0][0].shape)

    def sample(self, rng: np.random.Generator) -> Floats:
        (centre, se), (weights, means, sds) = self.parameters, self.prior
        chosen = rng.choice(len(weights), centre.shape, p=weights) if len(weights) > 1 else 0
        effects = centre + means[chosen] + self.scale * sds[chosen] * rng.standard_normal(centre.shape)
        if self.pi0:
            effects = np.where(rng.random(centre.shape) < self.pi0, self.null, effects)
        errors = (
            rng.standard_normal(centre.shape) if self.df is None else rng.standard_t(self.df, centre.shape)
        )
        return floats(effects + se * errors)
