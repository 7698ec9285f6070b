"""Marginals assembled from other marginals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bayesreg.distributions.base import Marginals
from bayesreg.distributions.scales import Scale
from bayesreg_kernels.arrays import Floats, Ints, floats


@dataclass(frozen=True)
class Repeated(Marginals):
    """Rows that repeat a few distinct marginals, each of which is solved once."""

    distinct: Marginals
    codes: Ints

    @property
    def discrete(self) -> bool:
        return self.distinct.discrete

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: Ints) -> Marginals:
        return self.distinct.take(self.codes[rows])

    def moments(self) -> tuple[Floats, Floats]:
        mean, sd = self.distinct.moments()
        return mean[self.codes], sd[self.codes]

    def quantile(self, q: Floats) -> Floats:
        if len(q) > 1:
            return self.distinct.take(self.codes).quantile(q)
        return self.distinct.quantile(q).T.take(self.codes, axis=1).T

    def shortest(self, alpha: float) -> Floats:
        return self.distinct.shortest(alpha)[self.codes]

    def _at(self, method: str, x: Floats) -> Floats:
        values: Floats
        if len(x) and (x == x[0]).all():
            values = getattr(self.distinct, method)(np.full(len(self.distinct), x[0]))[self.codes]
        else:
            values = getattr(self.distinct.take(self.codes), method)(x)
        return floats(values)

    def pdf(self, x: Floats) -> Floats:
        return self._at("pdf", x)

    def cdf(self, x: Floats) -> Floats:
        return self._at("cdf", x)

    def sf(self, x: Floats) -> Floats:
        return self._at("sf", x)


class Stacked(Marginals):
    """The rows of several marginals, one after another, or each at its own ``positions``."""

    def __init__(self, parts: Sequence[Marginals], positions: Sequence[Ints] | None = None) -> None:
        ends = np.cumsum([len(part) for part in parts])
        positions = np.split(np.arange(ends[-1]), ends[:-1]) if positions is None else positions
        self._size = int(ends[-1])
        self._parts = list(zip(parts, positions, strict=True))

    @property
    def discrete(self) -> bool:
        return self._parts[0][0].discrete

    def __len__(self) -> int:
        return self._size

    def take(self, rows: Ints) -> Marginals:
        parts, positions = [], []
        for part, at in self._parts:
            within = np.full(self._size, -1)
            within[at] = np.arange(len(at))
            positions.append(np.flatnonzero(within[rows] >= 0))
            parts.append(part.take(within[rows[positions[-1]]]))
        return Stacked(parts, positions)

    def _gather(self, answer: Callable[[Marginals, Ints], Floats], *columns: int) -> Floats:
        values = np.empty((self._size, *columns))
        for part, at in self._parts:
            if len(at):
                values[at] = answer(part, at)
        return values

    def moments(self) -> tuple[Floats, Floats]:
        both = self._gather(lambda part, _: np.column_stack(part.moments()), 2)
        return both[:, 0], both[:, 1]

    def quantile(self, q: Floats) -> Floats:
        return self._gather(lambda part, at: part.quantile(q[at] if len(q) > 1 else q), q.shape[1])

    def shortest(self, alpha: float) -> Floats:
        return self._gather(lambda part, _: part.shortest(alpha), 2)

    def pdf(self, x: Floats) -> Floats:
        return self._gather(lambda part, at: part.pdf(x[at]))

    def cdf(self, x: Floats) -> Floats:
        return self._gather(lambda part, at: part.cdf(x[at]))

    def sf(self, x: Floats) -> Floats:
        return self._gather(lambda part, at: part.sf(x[at]))


@dataclass(frozen=True)
class WithMoments(Marginals):
    """Marginals whose means and sds are better known from elsewhere."""

    shape: Marginals
    mean: Floats
    sd: Floats

    @property
    def discrete(self) -> bool:
        return self.shape.discrete

    def __len__(self) -> int:
        return len(self.shape)

    def take(self, rows: Ints) -> Marginals:
        return WithMoments(self.shape.take(rows), self.mean[rows], self.sd[rows])

    def moments(self) -> tuple[Floats, Floats]:
        return self.mean, self.sd

    def quantile(self, q: Floats) -> Floats:
        return self.shape.quantile(q)

    def shortest(self, alpha: float) -> Floats:
        return self.shape.shortest(alpha)

    def pdf(self, x: Floats) -> Floats:
        return self.shape.pdf(x)

    def cdf(self, x: Floats) -> Floats:
        return self.shape.cdf(x)

    def sf(self, x: Floats) -> Floats:
        return self.shape.sf(x)


@dataclass(frozen=True)
class Rescaled(Marginals):
    """Continuous marginals, each multiplied by its own positive ``factor``."""

    standard: Marginals
    factor: Floats

    def __len__(self) -> int:
        return len(self.standard)

    def take(self, rows: Ints) -> Marginals:
        return Rescaled(self.standard.take(rows), self.factor[rows])

    def moments(self) -> tuple[Floats, Floats]:
        mean, sd = self.standard.moments()
        return mean * self.factor, sd * self.factor

    def quantile(self, q: Floats) -> Floats:
        return self.standard.quantile(q) * self.factor[:, None]

    def shortest(self, alpha: float) -> Floats:
        return self.standard.shortest(alpha) * self.factor[:, None]

    def pdf(self, x: Floats) -> Floats:
        return self.standard.pdf(x / self.factor) / self.factor

    def cdf(self, x: Floats) -> Floats:
        return self.standard.cdf(x / self.factor)

    def sf(self, x: Floats) -> Floats:
        return self.standard.sf(x / self.factor)


@dataclass(frozen=True)
class OnScale(Marginals):
    """Point estimates whose uncertainty is ``unbounded`` on a ``scale``, as in a Wald interval.

    The mean is the estimate itself, and the sd its delta-method standard error.
    """

    unbounded: Marginals
    scale: Scale

    def __len__(self) -> int:
        return len(self.unbounded)

    def take(self, rows: Ints) -> Marginals:
        return OnScale(self.unbounded.take(rows), self.scale)

    def moments(self) -> tuple[Floats, Floats]:
        mean, sd = self.unbounded.moments()
        return self.scale.value(mean), sd * np.exp(self.scale.log_slope(mean))

    def quantile(self, q: Floats) -> Floats:
        return self.scale.value(self.unbounded.quantile(q))

    def pdf(self, x: Floats) -> Floats:
        u = self.scale.coordinate(x)
        return np.where(np.isinf(u), 0.0, self.unbounded.pdf(u) * np.exp(-self.scale.log_slope(u)))

    def cdf(self, x: Floats) -> Floats:
        return self.unbounded.cdf(self.scale.coordinate(x))

    def sf(self, x: Floats) -> Floats:
        return self.unbounded.sf(self.scale.coordinate(x))
