"""Marginals assembled from other marginals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesreg.distributions.base import Composite, Marginals, Pointwise
from bayesreg.distributions.families import Normal
from bayesreg.distributions.mixture import Mixture
from bayesreg.distributions.scales import Scale
from bayesreg_kernels.arrays import Bools, Floats, Ints, floats
from bayesreg_kernels.threads import blocks, in_threads


@dataclass(frozen=True)
class Repeated(Composite):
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

    def _repeated(self, answers: Sequence[Floats] | Floats) -> Floats:
        """Spread each of the distinct rows' ``answers`` over all the rows."""
        values = np.empty((len(answers), len(self)))

        def fill(at: slice) -> None:
            for answer, out in zip(answers, values, strict=True):
                answer.take(self.codes[at], out=out[at], mode="clip")  # the default mode would copy

        in_threads(fill, blocks(len(self), 2**18))
        return values

    def moments(self) -> tuple[Floats, Floats]:
        mean, sd = self._repeated(self.distinct.moments())
        return mean, sd

    def quantile(self, q: Floats) -> Floats:
        if len(q) > 1:
            return self.distinct.take(self.codes).quantile(q)
        return self._repeated(self.distinct.quantile(q).T).T

    def shortest(self, alpha: float) -> Floats:
        return self.distinct.shortest(alpha)[self.codes]

    def at(self, function: Pointwise, x: Floats) -> Floats:
        if len(x) and (x == x[0]).all():
            return self.distinct.at(function, np.full(len(self.distinct), x[0]))[self.codes]
        return self.distinct.take(self.codes).at(function, x)


class Stacked(Composite):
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

    def at(self, function: Pointwise, x: Floats) -> Floats:
        return self._gather(lambda part, rows: part.at(function, x[rows]))


def undefined(rows: int) -> Marginals:
    """Return rows of which every answer is NaN."""
    return Mixture.exact(Normal(np.full(rows, np.nan), floats(np.nan)))


def with_gaps(marginals: Marginals, present: Bools) -> Marginals:
    """Spread the rows over the places that are ``present``, and leave the others `undefined`."""
    gaps = np.flatnonzero(~present)
    return Stacked([marginals, undefined(len(gaps))], [np.flatnonzero(present), gaps])


@dataclass(frozen=True)
class View(Composite):
    """Marginals that answer as their ``base`` does, row for row, except where a subclass differs.

    Any array among a subclass's fields has an entry for each row.
    """

    base: Marginals

    @property
    def discrete(self) -> bool:
        return self.base.discrete

    @property
    def resolution(self) -> float:
        return self.base.resolution

    def __len__(self) -> int:
        return len(self.base)

    def take(self, rows: Ints) -> Self:
        own: Any = {name: field[rows] for name, field in vars(self).items() if isinstance(field, np.ndarray)}
        return replace(self, base=self.base.take(rows), **own)

    def moments(self) -> tuple[Floats, Floats]:
        return self.base.moments()

    def quantile(self, q: Floats) -> Floats:
        return self.base.quantile(q)

    def at(self, function: Pointwise, x: Floats) -> Floats:
        return self.base.at(function, x)


@dataclass(frozen=True)
class WithMoments(View):
    """Marginals whose means and sds are better known from elsewhere."""

    mean: Floats
    sd: Floats

    def moments(self) -> tuple[Floats, Floats]:
        return self.mean, self.sd

    def shortest(self, alpha: float) -> Floats:
        return self.base.shortest(alpha)


@dataclass(frozen=True)
class Rescaled(View):
    """Continuous marginals, each multiplied by its own positive ``factor``."""

    factor: Floats

    def moments(self) -> tuple[Floats, Floats]:
        mean, sd = self.base.moments()
        return mean * self.factor, sd * self.factor

    def quantile(self, q: Floats) -> Floats:
        return self.base.quantile(q) * self.factor[:, None]

    def shortest(self, alpha: float) -> Floats:
        return self.base.shortest(alpha) * self.factor[:, None]

    def at(self, function: Pointwise, x: Floats) -> Floats:
        values = self.base.at(function, x / self.factor)
        return values / self.factor if function == "pdf" else values


@dataclass(frozen=True)
class OnScale(View):
    """Point estimates whose uncertainty is that of the ``base`` on a ``scale``, as in a Wald interval.

    The mean is the estimate itself, and the sd its delta-method standard error.
    """

    scale: Scale

    def moments(self) -> tuple[Floats, Floats]:
        mean, sd = self.base.moments()
        return self.scale.value(mean), sd * np.exp(self.scale.log_slope(mean))

    def quantile(self, q: Floats) -> Floats:
        return self.scale.value(self.base.quantile(q))

    def at(self, function: Pointwise, x: Floats) -> Floats:
        values = self.base.at(function, u := self.scale.coordinate(x))
        if function == "pdf":
            return np.where(np.isinf(u), 0.0, values * np.exp(-self.scale.log_slope(u)))
        return values
