"""What a fit answers, for every estimator."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from bayesreg.data.partitions import Statistics
from bayesreg.errors import ImproperError, public, warn
from bayesreg.inference.diagnostics import Diagnostics
from bayesreg.posteriors.families import Family
from bayesreg.report.summary import Summary, facts_section
from bayesreg.results.estimator import Estimator, Options
from bayesreg.results.table import Series, Table
from bayesreg_kernels.arrays import Floats, Ints

#: The label of the one row of ``new_group``.
NEW_GROUP = "new group"


@dataclass(frozen=True)
class Description:
    """What the summary says in words: short ``facts``, the ``priors`` in force, and ``notes``."""

    outcome: str
    facts: Mapping[str, str]
    priors: Sequence[str]
    notes: Sequence[str] = field(default_factory=list)


@dataclass(frozen=True)
class Outcomes:
    """The observed units (groups, or rows where there are none), and what the model expects of them.

    ``given(points, units)`` is the units-by-points distribution of the outcomes given the shared
    parameters, with each unit's own parameter integrated out. ``draw(size, rng)`` draws those
    points from the posterior, and uses ``rng`` just as the fit's tables do in their first step.
    """

    observed: Series
    draw: Callable[[int, np.random.Generator], Floats]
    given: Callable[[Floats, Ints], Family]


class Results(Table, ABC):
    """A fitted model. It is also the `Table` of the model's parameters.

    Attributes
    ----------
    model : Estimator
        The model that was fitted.
    nobs : int
        The number of rows used.
    diagnostics : Diagnostics
        The method, its error and its effective draws.
    """

    def __init__(
        self,
        model: Estimator[Any, Any],
        statistics: Statistics,
        options: Options,
        params: Table,
        diagnostics: Diagnostics,
    ) -> None:
        super().__init__(params._marginals, params._joint, params.index, params._extras)
        self.model, self._statistics, self._options = model, statistics, options
        self.nobs, self.diagnostics = statistics.ledger.used, diagnostics
        if diagnostics.shortfall:
            warn(diagnostics.shortfall)

    @property
    @abstractmethod
    def groups(self) -> Table:
        """The table of the observed groups."""

    @property
    @abstractmethod
    def new_group(self) -> Table:
        """The table of a group not yet seen."""

    @abstractmethod
    def get_prediction(self, new: Any) -> Table:
        """Return the table of the rate, probability, share or mean for each row of ``new``.

        A row with a known group label uses that group. An absent or unseen label is a new group,
        which the ``new_group`` column of the table's ``summary_frame`` marks.
        """

    @abstractmethod
    def predictive(self, new: Any) -> Table:
        """Return the table of new outcomes, at the exposure, trials or standard errors in ``new``."""

    @abstractmethod
    def normal_approximation(self, use_prior: bool = True) -> Table:
        """Return the table of the normal approximation at the posterior's mode.

        With ``use_prior=False`` it is that of the likelihood: the maximum-likelihood estimate and
        the inverse of the information.
        """

    @property
    @abstractmethod
    def log_evidence(self) -> float:
        """The log probability of the rows as given, with all constants.

        Raises ImproperError under an improper prior.
        """

    @abstractmethod
    def _describe(self) -> Description:
        """Return the summary's words."""

    @abstractmethod
    def _group_table(self) -> Table | None:
        """Return the groups for the summary to print (``self`` if the parameters are the groups)."""

    @abstractmethod
    def _outcomes(self) -> Outcomes:
        """Return the units that checks replicate."""

    @abstractmethod
    def _widened(self, factor: float) -> Estimator[Any, Any]:
        """Return the model with every prior in force, defaults included, `Prior.widened` by ``factor``."""

    def _log_likelihood(self, points: Floats, units: Ints) -> Floats:
        """Return the units-by-points log probability of each unit's rows, as `Outcomes` has them."""
        outcomes = self._outcomes()
        return outcomes.given(points, units).log_pdf(outcomes.observed.to_numpy()[units, None])

    def _held_out(self) -> "Series | None":
        """Return each unit's exact log probability given the others, or None to estimate it from draws."""
        return None

    @public
    def predict(self, new: Any) -> Any:
        """Return the posterior means of `get_prediction`, on the index of ``new``."""
        return self.get_prediction(new).params

    @public
    def update(self, more: Any) -> Self:
        """Return the results for the old and the new rows together."""
        parts = [self._statistics, self.model._reduce(more, self._options.missing)]
        results: Self = self.model._infer(type(self._statistics).merge(parts), self._options)
        return results

    @public
    def summary(self, alpha: float = 0.05, *, max_rows: int | None = 20) -> Summary:
        """Return the model, data, priors, method, accuracy, estimates and notes, for print.

        Parameters
        ----------
        alpha : float
            The probability outside the intervals.
        max_rows : int or None
            A longer table of groups shows only its first and last rows. None shows them all.
        """
        description, ledger, diagnostics = self._describe(), self._statistics.ledger, self.diagnostics
        facts = {
            "Dep. Variable": description.outcome,
            "No. Observations": f"{self.nobs:,}",
            **description.facts,
        }
        facts |= {"Method": diagnostics.method, "Accuracy": diagnostics.accuracy}
        with contextlib.suppress(ImproperError):
            if self.nobs:
                value, error = self.log_evidence + 0.0, diagnostics.evidence_error
                facts["Log evidence"] = f"{value:.2f} +/- {error:.2g}" if error > 5e-4 else f"{value:.3f}"
        notes = [*description.notes, *filter(None, [diagnostics.checks, diagnostics.shortfall])]
        for count, reason in (
            (ledger.empty, "empty in every column"),
            (ledger.dropped, "with missing values"),
        ):
            if count:
                notes.append(f"Left out: {count:,} {'row' if count == 1 else 'rows'} {reason}.")
        groups = self._group_table()
        tables = [facts_section(facts)] + ([] if groups is self else [self._section(alpha, None)])
        if groups is not None and len(groups):
            tables.append(groups._section(alpha, max_rows))
            if max_rows is not None and len(groups) > max_rows:
                notes.append(
                    f"{max_rows} of {len(groups):,} rows are shown; groups.summary_frame() has them all."
                )
        return Summary(
            f"{type(self.model).__name__} Results", tables, {"Priors": description.priors, "Notes": notes}
        )
