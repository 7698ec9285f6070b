"""What a family of models owes to the summary, checks, comparisons, plots and export that all share."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pandas as pd

from bayesreg.data.formulas import Formula
from bayesreg.data.groups import Key, Labels, key_columns
from bayesreg.data.kept import in_memory
from bayesreg.data.new_rows import Effects
from bayesreg.data.partitions import Statistics
from bayesreg.distributions.families import Family
from bayesreg.errors import DataError, DataWarning
from bayesreg.inference.diagnostics import Diagnostics
from bayesreg.priors import Univariate
from bayesreg.report.quantity import Quantity
from bayesreg.results.covariates import Amount, Category, summarised
from bayesreg.results.estimator import Estimator, Options
from bayesreg.results.table import Series, Table
from bayesreg_kernels.arrays import Floats, Ints, floats
from bayesreg_kernels.threads import blocks

#: Why `Fit.rows_within` has no rows to give, after a fit of chunks or of a Dask frame.
IN_BLOCKS = "they came in blocks, and only their sums were kept. To test them, fit a table in memory"


@dataclass(frozen=True)
class Description:
    """What the summary says in words: short ``facts``, the ``priors`` in force, and ``notes``.

    ``with_evidence`` is false where the evidence takes long, and has not been asked for.
    """

    outcome: str
    facts: Mapping[str, str]
    priors: Sequence[str]
    notes: Sequence[str] = field(default_factory=list)
    with_evidence: bool = True


@dataclass(frozen=True)
class Outcomes:
    """The observed units (groups, or rows where there are none), and what the model expects of them.

    ``given(points, units)`` is the units-by-points distribution of the outcomes given the shared
    parameters, with each unit's own parameter integrated out. ``draw(size, rng)`` draws those
    points from the posterior, and uses ``rng`` just as the fit's tables do in their first step.
    Where several outcomes make one unit, as a group's counts by category do, ``grouped`` labels the units,
    and ``jointly(points, outcomes, rng)`` draws such outcomes together. Where a unit has rows within it,
    ``log_probability(points, units)`` is the units-by-points log probability of all those rows.
    ``rows`` counts them, where ``given`` must work through them all. ``integrated(points, units)`` is a
    costlier log probability, given the other units and with more integrated out, or None if there is none.
    ``refitted(unit)`` is the log probability from a fit of the other units, or NaN if that fails.

    ``unit`` is what `check` calls one of them. ``remedies`` are the sentences that it adds to a finding of
    ``"dispersion"``, ``"lack of fit"``, ``"skewness"``, ``"zeros"`` or ``"outliers"``.
    """

    observed: Series
    draw: Callable[[int, np.random.Generator], Floats]
    given: Callable[[Floats, Ints], Family]
    grouped: Labels | None = None
    jointly: Callable[[Floats, Ints, np.random.Generator], Floats] | None = None
    log_probability: Callable[[Floats, Ints], Floats] | None = None
    unit: str = "group"
    remedies: Mapping[str, str] = field(default_factory=dict)
    rows: int = 0
    integrated: Callable[[Floats, Ints], Floats | None] | None = None
    refitted: Callable[[int], float] | None = None

    @property
    def units(self) -> Labels:
        """The labels of the units, which are independent given the shared parameters."""
        return self.observed.index if self.grouped is None else self.grouped

    def blocks(self, length: int) -> list[Ints]:
        """Cut the outcomes' positions into blocks of about ``length``, between whole units."""
        width = len(self.observed) // len(self.units)
        return [
            np.arange(at.start * width, at.stop * width) for at in blocks(len(self.units), length // width)
        ]

    def replicate(self, points: Floats, outcomes: Ints, rng: np.random.Generator) -> Floats:
        """Draw these outcomes anew at each point."""
        return (
            self.jointly(points, outcomes, rng) if self.jointly else self.given(points, outcomes).sample(rng)
        )

    def log_likelihood(self, points: Floats, units: Ints) -> Floats:
        """Return the units-by-points log probability of each unit's rows."""
        if self.log_probability:
            return self.log_probability(points, units)
        return self.given(points, units).log_pdf(floats(self.observed)[units, None])


@dataclass(frozen=True)
class Sampling:
    """How a group's raw estimate varies by chance alone, for the limits of a funnel.

    ``given(sizes, truths)`` is the distribution of a group's count, or else of its raw estimate, for
    arguments that broadcast. It takes sizes in a ``unit`` of those that the table of groups shows, and
    ``size`` is what an axis calls those.
    """

    size: str
    given: Callable[[Floats, Floats], Family]
    unit: float = 1.0


@dataclass(frozen=True)
class Cases:
    """The fitted rows of a model with a formula, for curves through them.

    Attributes
    ----------
    frame : DataFrame
        The columns that the model read.
    observed, size : ndarray
        Each row's outcome on the scale of predictions, or NaN; and its trials, exposure or precision.
    response : Quantity
        What a prediction measures.
    formula : Formula
    covariates, factors : sequences
        The columns that have coefficients, and those among them that are categories.
    effects : dict
        For each column that labels random effects, their names. Those in ``times`` are walks.
    counts : bool
        Whether the outcomes are counts, which can be pooled, and whose sizes are trials or exposure.
    """

    frame: pd.DataFrame
    observed: Floats
    size: Floats
    response: Quantity
    formula: Formula
    covariates: Sequence[Hashable]
    factors: Collection[Hashable]
    effects: Mapping[Hashable, Sequence[str]]
    times: Sequence[Hashable] = ()
    counts: bool = False

    def variable(self, name: Hashable) -> Amount | Category:
        """Summarise a column, over the trials or exposure of counts and otherwise over the rows."""
        weights = self.size if self.counts else np.ones(len(self.size))
        return (Category.of if name in self.factors else summarised)(self.frame[name], weights)

    def typical(self, but: Collection[Hashable]) -> dict[Hashable, Any]:
        """Return each other covariate's mean, or its commonest level."""
        return {name: self.variable(name).typical for name in self.covariates if name not in but}


@dataclass(frozen=True)
class Display:
    """What a fit's rows mean, for the summary and the plots.

    Attributes
    ----------
    quantity : Quantity
        What a group's parameter measures.
    groups : Table or None
        The groups to show. Without pooling, that is the table of parameters itself.
    centre, spread : int or None
        The positions of the parameters that are the groups' centre, on their own scale, and their spread.
    priors : dict
        By name, the priors of the parameters that are sds.
    plot : str or None
        The kind of plot that the field expects, if that does not follow from the number of rows.
    log_density : callable or None
        The unnormalised log density of points-by-parameters values, where there are two and it is known.
    hyperposterior : DataFrame or None
        The probabilities of a discrete hyperprior's grid.
    cases : callable or None
        Gives the fitted rows, where there is a formula.
    sampling : Sampling or None
        How raw estimates vary, where they have sizes and not standard errors.
    raw_limits : callable or None
        Given alpha, gives the groups-by-2 confidence limits of raw estimates that have no standard errors.
    adjustment : callable or None
        Gives the part of each group's raw estimate that its covariates explain.
    variance_components : pair of arrays, or None
        The positions of the parameters to print apart, and the number of levels behind the first of those.
    alike : bool
        Whether the parameters can be ranked though they are not the groups, as one set of shares can.
    review : callable or None
        For a meta-analysis, gives the studies' weights and a line on their heterogeneity, which may be empty.
    groupings : sequence
        The keys of the random terms, where the formula names the groups.
    """

    quantity: Quantity
    groups: Table | None = None
    centre: int | None = None
    spread: int | None = None
    priors: Mapping[str, Univariate] = field(default_factory=dict)
    plot: str | None = None
    log_density: Callable[[Floats], Floats] | None = None
    hyperposterior: pd.DataFrame | None = None
    cases: Callable[[], Cases] | None = None
    sampling: Sampling | None = None
    raw_limits: Callable[[float], Floats] | None = None
    adjustment: Callable[[], Floats] | None = None
    variance_components: tuple[Ints, Floats] | None = None
    alike: bool = False
    review: Callable[[], tuple[Series, str]] | None = None
    groupings: Sequence[Key] = ()


class Fit(Protocol):
    """A fitted model, as the shared tools see it.

    Beside its public answers, a family owes them `description`, `display`, `outcomes` and `widened`. It may
    refine the four members after those. `Results` sets the attributes.
    """

    model: Estimator[Any, Any]
    statistics: Statistics
    options: Options
    nobs: int
    diagnostics: Diagnostics

    @property
    def parameters(self) -> Table:
        """The table of the model's parameters."""

    @property
    @abstractmethod
    def groups(self) -> Table:
        """The table of the observed groups."""

    @property
    @abstractmethod
    def new_group(self) -> Table:
        """The table of a group not yet seen."""

    @property
    @abstractmethod
    def log_evidence(self) -> float:
        """The log probability of the rows as given, with all constants.

        Raises ImproperError under an improper prior.
        """

    @abstractmethod
    def get_prediction(self, new: Any, effects: Effects = True) -> Table:
        """Return the table of the rate, probability, share or mean for each row of ``new``.

        Parameters
        ----------
        new : table
            A row with a known group label uses that group. An absent or unseen label is a new group,
            which the ``new_group`` column of the table's ``summary_frame`` marks. A gap in a column that
            is needed raises, or gives NaN after a fit with ``missing="drop"``.
        effects : bool or list of str
            False leaves the groups' effects out, which gives the regression line or the population's
            mean. A list names the terms to keep.
        """

    @abstractmethod
    def normal_approximation(self, use_prior: bool = True) -> Table:
        """Return the table of the normal approximation at the posterior's mode.

        With ``use_prior=False`` it is that of the likelihood: the maximum-likelihood estimate and
        the inverse of the information.
        """

    @abstractmethod
    def description(self) -> Description:
        """Return the summary's words."""

    @abstractmethod
    def display(self) -> Display:
        """Return what the rows mean."""

    @abstractmethod
    def outcomes(self) -> Outcomes:
        """Return the units that checks replicate."""

    @abstractmethod
    def widened(self, factor: float) -> Estimator[Any, Any]:
        """Return the model with every prior in force, defaults included, `Prior.widened` by ``factor``."""

    def rows_within(self) -> Outcomes | str | None:
        """Return the rows within the groups, for `check`; or the reason why they cannot be tested.

        Their points may hold the groups' own parameters. None says that the rows tell no more than
        `outcomes`, as where each is a group.
        """
        return None

    def left_out(self, by: Key) -> Outcomes | None:
        """Return the units that ``loo(by)`` leaves out, or None if they are those of `outcomes`."""
        if by is not None and key_columns(by) != self.model.group_columns:
            raise ValueError(
                f"This model leaves out its own groups, and not those of {by!r}. Call loo() alone."
            )
        return None

    def held_out(self) -> Series | None:
        """Return each unit's exact log probability given the others, or None to estimate it from draws."""
        return None

    @property
    def data_key(self) -> Hashable:
        """A value that is equal for fits of the same outcomes, in any order."""
        return self.nobs, self.statistics.ledger.fingerprint


def need_data(fit: Fit, call: str) -> None:
    """Refuse a ``call`` on the results of the prior alone."""
    if not fit.nobs:
        raise DataError(f"{call} needs data, and these results are of the prior alone.")


def fitted_rows(fit: Fit, job: str) -> pd.DataFrame:
    """Return the columns that the model read, or say that this ``job`` needs them."""
    return in_memory(getattr(fit.statistics, "kept", None), job).frame()


def refitted(fit: Fit, rows: pd.DataFrame) -> Any:
    """Return the same model's results for some of the fitted ``rows``."""
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # the whole fit has given them
        return fit.model.infer(fit.model.reduce(rows, fit.options.missing), fit.options)
