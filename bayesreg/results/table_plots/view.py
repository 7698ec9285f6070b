"""The options of a plot, read once for every kind."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesreg.data.groups import Labels
from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.transformed import Elementwise, apply
from bayesreg.errors import check_choice, check_probability, suggestion
from bayesreg.report.plots.axes import Axes, Drawing, new_axes
from bayesreg.report.quantity import Quantity
from bayesreg.results.keys import RowKeys
from bayesreg.results.labels import positions
from bayesreg_kernels.arrays import Floats, Ints, floats

#: The options of every plot of rows along a scale.
ON_A_SCALE = ("rows", "transform", "quantity", "reference", "label")


class Plotted(Protocol):
    """A table, as its plots see it."""

    index: Labels
    marginals: Marginals
    joint: Joint
    quantity: Quantity
    extras: Mapping[str, NDArray[Any]]
    row_keys: RowKeys

    @property
    def effective_draws(self) -> float:
        """The draws that the estimates are worth."""

    def take(self, rows: Ints) -> Plotted:
        """Return the table of the rows at these positions."""

    def transform(self, function: Elementwise) -> Plotted:
        """Return the table under a monotone function."""


@dataclass(frozen=True)
class View:
    """The options of `Results.plot`, with the ``rows`` as a list."""

    rows: Sequence[Hashable] | None = None
    transform: Elementwise | None = None
    quantity: str | None = None
    reference: float | None = None
    label: str | None = None
    alpha: float = 0.05
    order: Any = None
    by: Any = None
    x: Hashable = None
    at: Mapping[Hashable, Any] | None = None
    over: Any = None

    def positions(self, table: Plotted) -> Ints:
        """Return the positions of the rows named, or of all."""
        if self.rows is None:
            return np.arange(len(table.index))
        return np.concatenate([positions(table.index, name) for name in self.rows])

    def chosen(self, table: Plotted) -> Plotted:
        """Return the table of those rows."""
        return table if self.rows is None else table.take(self.positions(table))

    def scaled(self, table: Plotted) -> Plotted:
        """Return a table on the scale shown."""
        return table if self.transform is None else table.transform(self.transform)

    def shown(self, values: Floats) -> Floats:
        """Return numbers on the scale shown."""
        return (
            values if self.transform is None else apply(self.transform, values.ravel()).reshape(values.shape)
        )

    def intervals(self, table: Plotted) -> Floats:
        """Return the rows-by-3 lower limits, medians and upper limits, on the scale shown."""
        check_probability("alpha", self.alpha)
        return self.scaled(table).marginals.quantile(floats([[self.alpha / 2, 0.5, 1 - self.alpha / 2]]))

    def measured(self, quantity: Quantity) -> Quantity:
        """Return what the axis shows, for rows that measure this ``quantity``."""
        return quantity.under(self.transform).called(self.quantity, self.reference)


class Kind(NamedTuple):
    """A kind of plot: what finds its numbers from a table or a fit, and the ``options`` that it takes."""

    prepare: Callable[[Any, View], Drawing]
    options: Sequence[str] = ()


def given_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that are not None, with ``rows`` as a list. A tuple is one label."""
    given = {name: value for name, value in options.items() if value is not None}
    if (rows := given.get("rows")) is not None:
        several = isinstance(rows, list | range | pd.Index | pd.Series | np.ndarray)
        given["rows"] = list(rows) if several else [rows]
        if not given["rows"]:
            raise ValueError("rows must name at least one parameter or group.")
    return given


def draw(
    kinds: Mapping[str, Kind], kind: str, subject: Any, ax: Axes | None, given: Mapping[str, Any]
) -> Axes:
    """Draw a ``subject`` as one of the ``kinds``. No figure is opened for a plot that is refused."""
    check_choice("kind", kind, kinds)
    prepare, taken = kinds[kind]
    if unused := given.keys() - taken:
        raise ValueError(f"A {kind} plot has no use for {min(unused)}. {suggestion(min(unused), taken)}")
    drawing = prepare(subject, View(**given))
    ax = new_axes() if ax is None else ax
    drawing(ax)
    return ax
