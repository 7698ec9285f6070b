"""The one table interface for parameters, groups, predictions and derived quantities."""

import copy
import math
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from bayesreg.data.groups import Labels, listed
from bayesreg.distributions.base import Contrast, Joint, Marginals
from bayesreg.distributions.sums import UninformedError
from bayesreg.distributions.transformed import Elementwise, Mapped, Transformed, apply
from bayesreg.errors import DataError, check_choice, check_probability, public
from bayesreg.inference.joints import Shared
from bayesreg.report import text
from bayesreg.report.plots.axes import Axes
from bayesreg.report.quantity import CONTRASTS, Quantity
from bayesreg.report.summary import Section, Summary, estimates_section
from bayesreg.results import decisions
from bayesreg.results.averages import average
from bayesreg.results.contrasts import contrast
from bayesreg.results.keys import RowKeys, paired, rivals
from bayesreg.results.labels import named, positions
from bayesreg.results.simulation import DrawFunction, Probability, covariance, derived, probability
from bayesreg.results.table_plots.kinds import plot
from bayesreg.results.weights import Column, averaging
from bayesreg_kernels.arrays import Bools, Floats, Ints, floats

type Seed = int | np.random.Generator | np.random.SeedSequence | None
type Series = pd.Series[float]
type Flags = pd.Series[bool]

#: The most values (2 GB) in a matrix of draws or of covariances.
MOST_CELLS = 250_000_000
ROWS_PRINTED = 20
_FEW_ROWS = 1_000  # pandas takes one small array several times as fast as its columns


class Table:
    """The posterior of some quantities, one to a row. Nothing is computed until it is asked for.

    Fits make tables: ``results`` itself, ``results.groups``, ``results.get_prediction(new)`` and more.

    Attributes
    ----------
    index : pandas.Index
        The rows' labels.

    Examples
    --------
    >>> import bayesreg as br
    >>> poll = br.DirichletMultinomial(["clinton", "trump", "other"]).fit(br.datasets.poll())
    >>> poll.conf_int().round(3)
             lower  upper
    clinton  0.398  0.462
    trump    0.368  0.431
    other    0.147  0.195
    >>> round(poll.prob(lambda draws: draws["clinton"] > draws["trump"]), 2)
    0.85
    >>> poll.contrast("clinton", "trump").sf(0).round(3).to_dict()
    {'clinton - trump': 0.846}
    >>> poll.select("other").transform(lambda p: p / (1 - p)).quantile(0.5).round(3).to_dict()
    {'other': 0.205}
    >>> poll.derive(two_party=lambda d: d["clinton"] / (1 - d["other"])).params.round(2).to_dict()
    {'two_party': 0.52}
    >>> poll.ranks()["prob_top"].round(2).to_dict()
    {'clinton': 0.85, 'trump': 0.15, 'other': 0.0}
    >>> poll.discoveries(1 / 3).to_dict()
    {'clinton': True, 'trump': True, 'other': False}
    >>> poll.sample(1000, rng=0).shape
    (1000, 3)
    """

    #: What the rows measure, for the axes of plots.
    quantity = Quantity()
    #: What the library's own layers ask of a table, which tab completion does not offer.
    _internal = frozenset({"marginals", "joint", "extras", "row_keys", "quantity", "has_data", "unlike"})
    _internal |= {"measuring", "series", "take", "section"}

    def __init__(
        self,
        marginals: Marginals,
        joint: Joint,
        index: Labels,
        extras: Mapping[str, NDArray[Any]] | None = None,
        has_data: Bools | None = None,
        transform_of: Table | None = None,
        keys: RowKeys | None = None,
        effective_draws: float | None = None,
    ) -> None:
        self.marginals, self.joint, self.index, self.extras = marginals, joint, index, extras or {}
        self._has_data, self._transform_of = has_data, transform_of
        self.row_keys = keys or RowKeys()
        self._effective_draws = effective_draws  # the marginals' own, where they do not come from the joint

    def measuring(self, quantity: Quantity) -> Self:
        """Return the same table, with what its rows measure."""
        table = copy.copy(self)
        table.quantity = quantity
        return table

    @property
    def has_data(self) -> Bools:
        """False for a group with no size or an infinite standard error, and for a row with no answer."""
        if self._has_data is not None:
            return self._has_data
        size = self.extras.get("size", self.extras.get("n", np.ones(len(self))))
        return np.asarray((size != 0) & (self.extras.get("se", 0) != np.inf))

    @property
    def unlike(self) -> bool:
        """Whether the rows are quantities of different kinds, which cannot be ranked."""
        return self._transform_of is not None and self._transform_of.unlike

    @property
    def effective_draws(self) -> float:
        """The draws that the estimates are worth; infinite where nothing was simulated."""
        return self._effective_draws or self.joint.effective_draws

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in self._internal]

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    @public
    def _moments(self) -> tuple[Floats, Floats]:
        return self.marginals.moments()

    def series(self, values: Floats, name: Any = None) -> Series:
        return pd.Series(values, index=self.index, name=name, copy=True)

    @property
    def params(self) -> Series:
        """The posterior means."""
        return self.series(self._moments[0], "mean")

    @property
    def bse(self) -> Series:
        """The posterior standard deviations."""
        return self.series(self._moments[1], "sd")

    @property
    def mcse(self) -> Series:
        """The Monte Carlo standard errors of the means; zero where nothing was simulated."""
        draws = self.effective_draws
        return self.series(
            self._moments[1] / math.sqrt(draws) if math.isfinite(draws) else np.zeros(len(self)), "mcse"
        )

    @public
    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``mean, sd, lower, median, upper``; for groups, the raw estimate and size follow.

        Parameters
        ----------
        alpha : float
            The probability outside the equal-tailed interval from ``lower`` to ``upper``.
        """
        check_probability("alpha", alpha)
        lower, median, upper = self.marginals.quantile(np.array([[alpha / 2, 0.5, 1 - alpha / 2]])).T
        mean, sd = self._moments
        columns = {"mean": mean.copy(), "sd": sd.copy(), "lower": lower, "median": median, "upper": upper}
        columns |= {name: values.copy() for name, values in self.extras.items()}
        if len(self) <= _FEW_ROWS and all(values.dtype == float for values in columns.values()):
            return pd.DataFrame(floats(list(columns.values())).T, self.index, named(columns), copy=False)
        return pd.DataFrame(columns, index=self.index, copy=False)

    @public
    def conf_int(
        self, alpha: float = 0.05, kind: Literal["equal-tailed", "hpd"] = "equal-tailed"
    ) -> pd.DataFrame:
        """Return credible intervals, as the columns ``lower`` and ``upper``.

        Parameters
        ----------
        alpha : float
            The probability outside the interval.
        kind : {"equal-tailed", "hpd"}
            ``"hpd"`` gives the shortest interval.
        """
        check_probability("alpha", alpha)
        check_choice("kind", kind, ["equal-tailed", "hpd"])
        tails = np.array([[alpha / 2, 1 - alpha / 2]])
        bounds = self.marginals.shortest(alpha) if kind == "hpd" else self.marginals.quantile(tails)
        return pd.DataFrame(bounds, index=self.index, columns=["lower", "upper"])

    @public
    def quantile(self, q: ArrayLike) -> Any:
        """Return quantiles: a Series for one probability, and a column for each of several."""
        levels = floats(q)
        if levels.ndim > 1 or not np.all((levels >= 0) & (levels <= 1)):
            raise ValueError(f"q must be a probability or a list of them, not {q!r}.")
        values = self.marginals.quantile(levels.reshape(1, -1))
        return (
            pd.DataFrame(values, index=self.index, columns=levels)
            if levels.ndim
            else self.series(values[:, 0], q)
        )

    def _per_row(self, x: ArrayLike) -> Floats:
        """Return a number, or a Series on the table's labels, as one value for each row."""
        if isinstance(x, pd.Series) and not x.index.equals(self.index):
            x = x.reindex(self.index)
        values = floats(x)
        if np.isnan(values).any():
            raise ValueError("Need a number, or a Series with a number for every row of the table.")
        return np.broadcast_to(values, len(self))

    def _at(self, function: Callable[[Floats], Floats], x: ArrayLike) -> Any:
        if isinstance(x, pd.Series) or not np.ndim(x):
            return self.series(function(self._per_row(x)))
        points = floats(x)
        values = floats([function(self._per_row(point)) for point in points]).reshape(len(points), len(self))
        return pd.DataFrame(values.T, index=self.index, columns=np.asarray(x))

    @public
    def pdf(self, x: ArrayLike) -> Any:
        """Return the density at ``x``, which is as in `cdf`."""
        return self._at(self.marginals.pdf, x)

    @public
    def pmf(self, k: ArrayLike) -> Any:
        """Return the probability of the count ``k``, which is as in `cdf`. For tables of counts."""
        if not self.marginals.discrete:
            raise TypeError("This table is not of counts, so it has a pdf and no pmf.")
        return self._at(self.marginals.pdf, k)

    @public
    def cdf(self, x: ArrayLike) -> Any:
        """Return P(X <= x).

        Parameters
        ----------
        x : float, Series or sequence
            A number gives a Series, as does a Series with a value for each row's label.
            A sequence gives a DataFrame with a column for each of its values.
        """
        return self._at(self.marginals.cdf, x)

    @public
    def sf(self, x: ArrayLike) -> Any:
        """Return P(X > x), accurately far into the tail. ``x`` is as in `cdf`."""
        return self._at(self.marginals.sf, x)

    @public
    def sample(self, size: int, rng: Seed = None) -> pd.DataFrame:
        """Return joint draws, with a column for each row of the table.

        Parameters
        ----------
        size : int
            The number of draws.
        rng : int or numpy.random.Generator, optional
            As in NumPy: without it, the draws differ from call to call.
        """
        if not isinstance(size, int | np.integer) or size < 0:
            raise ValueError(f"size must be a whole number of draws, not {size!r}.")
        check_cells(int(size), len(self), "draws", "Draw fewer at a time, or use derive or prob.")
        draws = self.joint.sample(int(size), np.random.default_rng(rng), np.arange(len(self)))
        return pd.DataFrame(draws, columns=self.index, copy=False)

    @public
    def cov_params(self) -> pd.DataFrame:
        """Return the posterior covariance of the rows; ``nan`` beside a row whose variance is infinite."""
        check_cells(len(self), len(self), "covariances", "Use contrast for the pairs that matter.")
        return pd.DataFrame(covariance(self.joint, self._moments[1]), index=self.index, columns=self.index)

    @public
    def derive(self, /, **functions: DrawFunction) -> Table:
        """Return the table of any functions of the rows, by seeded simulation.

        Each function takes a DataFrame of draws, as `sample` returns it, and gives one value for each
        draw. There are 100,000 draws for a table of up to 400 rows, and fewer, down to 1,000, for a
        larger one. The new table's ``mcse`` is the Monte Carlo error.
        """
        if not functions:
            raise TypeError('Name at least one function, as in derive(lead=lambda d: d["a"] - d["b"]).')
        draws = derived(self.joint, self.index, functions)
        return Table(draws, draws, pd.Index(list(functions)))

    @public
    def prob(self, function: DrawFunction) -> Probability:
        """Return the probability that ``function`` of the draws is true, simulated as in `derive`.

        The result is a float, with the Monte Carlo error as its ``mcse``.
        """
        return probability(self.joint, self.index, function)

    def take(self, rows: Ints) -> Table:
        """Return the table of the rows at these positions."""
        extras = {name: values[rows] for name, values in self.extras.items()}
        return Table(
            self.marginals.take(rows),
            Shared(self.joint, rows),
            self.index[rows],
            extras,
            None if self._has_data is None else self._has_data[rows],
            keys=self.row_keys.take(rows),
            effective_draws=self._effective_draws,
        ).measuring(self.quantity)

    @public
    def select(self, *labels: Hashable) -> Table:
        """Return the table of these rows alone. A group, or a category, names all its shares."""
        if not labels:
            raise TypeError('Name at least one row, as in select("mu").')
        return self.take(np.concatenate([positions(self.index, label) for label in labels]))

    @public
    def contrast(self, a: Hashable, b: Hashable, kind: Contrast = "difference") -> Table:
        """Return the table of row ``a`` minus row ``b``, or with ``kind="ratio"`` of ``a / b``.

        It is exact where the joint posterior allows, and otherwise simulated, with an ``mcse``. Among
        (group, category) rows, two categories give a row for each group; two groups, for each category.
        """
        check_choice("kind", kind, ["difference", "ratio"])
        name = f"{text.label(a)} {'-' if kind == 'difference' else '/'} {text.label(b)}"
        pairs, index, keys = paired(self.index, self.row_keys, a, b)
        has_data, measured = np.logical_or(*self.has_data[pairs.T]), CONTRASTS[kind]
        if index is None:
            index = pd.Index([name])
        else:
            measured = measured.called(name)
        table = Table(*contrast(self.marginals, self.joint, pairs, kind), index, has_data=has_data, keys=keys)
        return table.measuring(measured)

    def _need_alike(self, answer: str, remedy: str) -> None:
        if self.unlike:
            raise ValueError(
                f"The parameters {listed(self.index)} are not alike, so they have no {answer}. {remedy}, or "
                "select parameters that share a unit."
            )

    @public
    def average(self, weights: Column = None, by: Column = None) -> Table:
        """Return the table of weighted means of the rows, sum(w * row) / sum(w), from their joint posterior.

        That is post-stratification, direct standardisation, or a risk-adjusted rate. Shares are averaged
        category by category. Unpooled groups under the default prior share one prior in each average, so a
        standardised rate gains half an event in all, and not half an event a row.

        Parameters
        ----------
        weights : name, Series or array, optional
            Equal by default. A name is a level of the index, or a column of the rows that were predicted.
            A Series or a dict is aligned by label, with the index or with the levels or columns that its
            own index names. Anything else goes by position.
        by : name, Series or array, or a list of them, optional
            Gives a row for each value, or each combination of values. It is read as ``weights`` is.

        Examples
        --------
        >>> import bayesreg as br
        >>> table = {"town": list("AABB"), "age": ["young", "old"] * 2, "deaths": [9, 60, 4, 130]}
        >>> table["people"] = [9000, 3000, 4000, 8000]
        >>> model = br.PoissonGamma("deaths", exposure="people", per=1000, group=["town", "age"])
        >>> standard = {"young": 0.7, "old": 0.3}
        >>> model.fit(table).groups.average(standard, by="town").params.round(1).to_dict()
        {'A': 6.7, 'B': 5.7}
        """
        self._need_alike("average", "Average results.groups or results.get_prediction(new)")
        matrix, index, keys = averaging(self.index, self.row_keys, weights, by)
        has_data = matrix @ floats(self.has_data[: matrix.shape[1]]) > 0
        try:
            posterior = average(self.marginals, self.joint, matrix)
        except UninformedError:
            empty = np.intersect1d(matrix.indices, np.flatnonzero(~self.has_data))
            raise DataError(
                f"The rows {listed(self.index[empty])} have weight but no data, so without pooling nothing "
                'estimates them. Give them a weight of 0, or fit with pooling="partial".'
            ) from None
        return Table(*posterior, index, has_data=has_data, keys=keys).measuring(self.quantity)

    @public
    def transform(self, function: Elementwise) -> Table:
        """Return the table under an increasing or a decreasing function of arrays, such as ``np.exp``."""
        marginals = Transformed.of(self.marginals, function, self.effective_draws)
        extras = {name: values for name, values in self.extras.items() if values.dtype == bool}
        if "raw" in self.extras:
            extras["raw"] = apply(function, self.extras["raw"])
        joint = Mapped(self.joint, function)
        table = Table(
            marginals, joint, self.index, extras, self.has_data, self, self.row_keys, self._effective_draws
        )
        return table.measuring(self.quantity.under(function))

    @public
    def ranks(self, alpha: float = 0.05, top: int = 1) -> pd.DataFrame:
        """Return the posterior of each row's rank, where 1 is the largest. Ties are broken by lot.

        The columns are the rank's ``mean, lower, median, upper``; ``prob_top``, the probability of a
        rank of ``top`` or better; and ``expected_loss``, the mean shortfall from the largest row.
        Groups without data are left out. To rank from the smallest, use ``transform(np.negative).ranks()``.
        Shares are ranked within each group; to rank the groups by one category, `select` it first.
        """
        check_probability("alpha", alpha)
        self._need_alike("ranks", "To rank groups, use results.groups.ranks()")
        kept = self.has_data
        ranked = self if kept.all() or not kept.any() else self.take(np.flatnonzero(kept))
        check_cells(decisions.rank_draws(len(ranked)), len(ranked), "ranks", "Use discoveries.")
        sets = rivals(ranked.row_keys, len(ranked))
        return pd.DataFrame(decisions.ranks(ranked.marginals, ranked.joint, sets, alpha, top), ranked.index)

    @public
    def discoveries(self, threshold: ArrayLike, side: decisions.Side = "above", fdr: float = 0.05) -> Flags:
        """Flag the largest set of rows whose expected share of false flags is within ``fdr``.

        A group without data is never flagged, since its answer is the prior's.

        Parameters
        ----------
        threshold : float or Series
            The benchmark, for all rows or for each by its label.
        side : {"above", "below", "either"}
            What a flag claims. ``"either"`` claims each row's likelier side, so that at a threshold
            of 0 it holds the false sign rate, the mean of the flagged rows' `lfsr`, within ``fdr``.
        fdr : float
            The false discovery rate. If it has room for only some of several equal rows, they are the first.
        """
        check_choice("side", side, ["above", "below", "either"])
        check_probability("fdr", fdr)
        false = decisions.false_flag_probability(self.marginals, self._per_row(threshold), side)
        flags: Bools = np.zeros(len(self), dtype=bool)
        flags[self.has_data] = decisions.largest_set(false[self.has_data], fdr)
        return pd.Series(flags, index=self.index, name="discovery")

    @property
    @public
    def lfsr(self) -> Series:
        """The local false sign rates: the lesser of P(X <= 0) and P(X >= 0)."""
        return self.series(self.marginals.false_sign_rates(), "lfsr")

    @public
    def plot(self, kind: str | None = None, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw a Matplotlib plot, and return its axes. A second table on the same axes gets its own colour.

        Parameters
        ----------
        kind : str, optional
            ``"posterior"`` (a density, or the probabilities of a count), ``"joint"``, ``"forest"``,
            ``"caterpillar"`` or ``"histogram"``. The default suits the number of rows.
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default, in a new figure.
        **options
            ``rows``, ``transform``, ``order``, ``quantity``, ``reference``, ``label`` and ``alpha``, as in
            `Results.plot`.
        """
        return plot(self, kind, ax, options)

    def section(self, alpha: float, max_rows: int | None, digits: int | None, exact: bool = False) -> Section:
        """Format the estimates. Of a long table, only the first and last rows are computed."""
        if max_rows is None or len(self) <= max_rows:
            exact = exact or math.isinf(self.effective_draws)
            return estimates_section(self.summary_frame(alpha), alpha, digits, exact)
        if max_rows < 1:
            raise ValueError(f"max_rows must be at least 1, or None for all, not {max_rows!r}.")
        head = (max_rows + 1) // 2
        ends = self.take(np.r_[:head, len(self) - (max_rows - head) : len(self)])
        whole = partial(self.section, alpha, None, digits, exact)
        return ends.section(alpha, None, digits, exact).abridged(head, whole)

    @public
    def summary(
        self, alpha: float = 0.05, *, max_rows: int | None = ROWS_PRINTED, digits: int | None = None
    ) -> Summary:
        """Return the estimates for print, with ``as_text()``, ``as_html()``, ``as_latex()`` and ``as_csv()``.

        A fit's summary also has its model, data, priors, method, accuracy and notes.

        Parameters
        ----------
        alpha : float
            The probability outside the intervals.
        max_rows : int or None
            A longer table shows only its first and last rows. None shows them all.
        digits : int, optional
            The significant digits. By default they are as many as are right, and as resolve the interval.
        """
        return self._summary(alpha, max_rows, digits)

    def _summary(self, alpha: float, max_rows: int | None, digits: int | None) -> Summary:
        title = f"Posterior of {len(self):,} {'quantity' if len(self) == 1 else 'quantities'}"
        return Summary(title, [self.section(alpha, max_rows, digits)], {})

    def __repr__(self) -> str:
        return self.summary().as_text() if len(self) else "Empty table"

    def _repr_html_(self) -> str:
        return self.summary().as_html() if len(self) else "Empty table"


def check_cells(rows: int, columns: int, what: str, remedy: str) -> None:
    """Refuse, before it is allocated, a matrix that is past the size limit."""
    if rows * columns > MOST_CELLS:
        raise ValueError(
            f"{rows:,} by {columns:,} {what} is past the limit of {MOST_CELLS:,} values. {remedy}"
        )
