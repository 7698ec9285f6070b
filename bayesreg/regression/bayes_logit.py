"""Logistic regression, with or without a random intercept."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesreg import priors
from bayesreg.data.formulas import Encoder, Formula, parse
from bayesreg.data.groups import Key, Labels, check_spelling, factorize, key_columns, row_labels
from bayesreg.data.outcomes import check_two_labels
from bayesreg.data.rows import Ledger, Missing, Rows
from bayesreg.errors import DataError, ImproperError, check_type
from bayesreg.priors.by_name import priors_by_coefficient
from bayesreg.regression.coefficients import CoefficientPrior, Covariates, LinearPrior
from bayesreg.regression.density import Logit, MixedLogit
from bayesreg.regression.intercepts import Intercepts
from bayesreg.regression.reading import BinaryReader, BinaryRows, Partitions, as_trials, compacted
from bayesreg.regression.results import Layout, LogitResults
from bayesreg.regression.routes import infer
from bayesreg.regression.trials import Blocks, Trials
from bayesreg.results.estimator import Estimator, Options

_COEFFICIENT_PRIORS = (priors.Flat, priors.Normal, priors.StudentT, priors.UnitFree)
_DEFAULT_PRIOR: CoefficientPrior = priors.UnitFree()
_DEFAULT_TAU = priors.StudentT(df=4, scale=1)
#: With more, rounding in the integrals over the intercepts keeps every route from settling.
MOST_GROUPED_TRIALS = 1e11


@dataclass(frozen=True)
class BayesLogit(Estimator[BinaryRows, LogitResults]):
    """Logistic regression, with the exact posterior.

    The model is::

        successes[i] ~ Binomial(trials[i], p[i])
        logit(p[i])  = x[i] @ beta + offset[i] + b[group[i]]
        b[g]         ~ Normal(0, tau)

    where ``x[i]`` is the row that the formula gives. ``fit`` takes ``method="grid"`` for one or two
    parameters, ``"sample"``, or ``"laplace"`` for the normal approximation at the mode. The default,
    ``"auto"``, uses the grid where it can, then importance sampling, and then Hamiltonian Monte Carlo.

    Parameters
    ----------
    formula : str
        As in statsmodels, with ``offset(...)`` for a term whose coefficient is 1. It is run as code.
    trials : column name, optional
        The outcome then counts successes. Without it, each row is one trial.
    success : label, optional
        The value of the outcome that is the event. A text outcome needs it.
    prior : prior or dict of them, optional
        `priors.Normal`, `priors.StudentT` or `priors.Flat`, which applies as written to every
        coefficient, or a dict by the name of a coefficient or a term. The default, also for those
        that a dict leaves out, is `priors.UnitFree`.
    group : column name or list of them, optional
        Rows with the same label share a random intercept.
    tau : float or prior, optional
        The intercepts' sd, or its prior, restricted to positive values. The default is half a
        ``StudentT(df=4, scale=1)``.

    Examples
    --------
    >>> import bayesreg as br
    >>> model = br.BayesLogit("deaths ~ dose", trials="animals", prior=br.priors.Flat())
    >>> results = model.fit(br.datasets.bioassay())
    >>> results.quantile(0.5).round(2).tolist()
    [1.22, 10.66]
    >>> results.effective_dose(0.5, dose="dose").conf_int().round(2).to_numpy()
    array([[-0.28,  0.1 ]])
    """

    formula: Hashable
    _: KW_ONLY
    trials: Hashable | None = None
    success: Hashable | None = None
    prior: CoefficientPrior | Mapping[str, CoefficientPrior] | None = None
    group: Key = None
    tau: priors.Univariate | float | None = None

    methods = ("auto", "grid", "sample", "laplace")

    def __post_init__(self) -> None:
        super().__post_init__()
        for prior in self.prior.values() if isinstance(self.prior, Mapping) else [self.prior]:
            check_type("prior", prior, _COEFFICIENT_PRIORS, "a priors.Normal, StudentT, Flat or UnitFree")
        check_type("trials", self.trials, Hashable, "the name of a column")
        check_type("success", self.success, Hashable, "one value of the outcome")
        check_type("tau", self.tau, (Real, priors.Univariate), "a number or a prior")
        if self.success is not None and self.trials is not None:
            raise ValueError("success= names an event among labels, and trials= is for counts. Give one.")
        if self.tau is not None and not key_columns(self.group):
            raise ValueError("tau is the sd of the groups' intercepts, so it needs group=.")
        most = self.tau.support[1] if isinstance(self.tau, priors.Univariate) else self.tau
        if most is not None and not (most > 0 and self.tau != math.inf):
            raise ValueError(
                f"tau must be positive and finite, not {self.tau}. For no spread, leave out group=."
            )

    @property
    def _reader(self) -> BinaryReader:
        return BinaryReader(self.formula, self.trials, self.success, self.group)

    def reduce(self, data: Any, missing: Missing) -> BinaryRows:
        return self._reader.reduce(data, missing)

    def no_statistics(self) -> BinaryRows:
        return BinaryRows(Ledger())

    def with_prior(self, prior: Any) -> Self:
        on_tau = isinstance(prior, priors.Univariate) and not isinstance(prior, _COEFFICIENT_PRIORS)
        return replace(self, tau=prior) if on_tau and key_columns(self.group) else replace(self, prior=prior)

    def infer(self, statistics: BinaryRows, options: Options) -> LogitResults:
        formula, encoder, data, labels = self._encode(statistics)
        check_two_labels(formula.outcome, statistics.labels, self.success)
        chosen = priors_by_coefficient(self.prior, encoder.names, encoder.terms, _DEFAULT_PRIOR)
        if not statistics.ledger.used:
            self._check_prior_alone(chosen)
        covariates = Covariates(data, encoder.names, encoder.terms, encoder.sources)
        density = Logit(data, covariates, LinearPrior.of(list(chosen.values()), covariates))
        if isinstance(data, Trials) and key_columns(self.group):
            tau = _DEFAULT_TAU if self.tau is None else self.tau
            tau = tau if isinstance(tau, priors.Univariate) else float(tau)
            density = MixedLogit(
                data, covariates, density.prior, Intercepts(data, len(labels), covariates.centre), tau
            )
            self._check_groups(density)
        layout = Layout(self._reader, formula, encoder, labels, chosen)
        return LogitResults(self, statistics, layout, infer(density, options))

    def _encode(self, statistics: BinaryRows) -> tuple[Formula, Encoder, Blocks, Labels]:
        """Learn the categories and transforms from all the rows, and encode those that are in memory."""
        reader, labels = self._reader, pd.Index([])
        if statistics.partitioned is not None:
            formula = parse(self.formula, statistics.partitioned)
            encoder = formula.settle(statistics.partitioned, reader.others, "drop")
            return formula, encoder, Partitions(statistics.partitioned, reader, encoder), labels
        if statistics.kept is None or not statistics.ledger.used:
            formula = parse(self.formula)
            nothing = formula.without_rows()
            return formula, nothing.encoder, as_trials(nothing, np.empty(0), np.empty(0)), labels
        frame = statistics.kept.frame()
        formula = parse(self.formula, frame)
        rows = Rows(frame, ()) if formula.outcome in frame.columns else formula.rows(frame)
        design = formula.design(rows)
        encoded = as_trials(design, *reader.counts(formula, rows))
        if key_columns(self.group):
            codes, labels = factorize(row_labels(rows, self.group))
            check_spelling(labels)
            encoded = replace(encoded, groups=codes)
        return formula, design.encoder, compacted(encoded), labels

    def _check_prior_alone(self, chosen: Mapping[str, CoefficientPrior]) -> None:
        for name, prior in {**chosen, "tau": self.tau}.items():
            if isinstance(prior, priors.Flat | priors.UnitFree):
                reason = "flat" if isinstance(prior, priors.Flat) else "a default that is scaled by the data"
                raise ImproperError(f"The prior on {name} is {reason}. Without data, give a proper one.")

    def _check_groups(self, density: MixedLogit) -> None:
        if (trials := density.intercepts.totals()[1].sum()) > MOST_GROUPED_TRIALS:
            raise DataError(
                f"Column {self.trials!r} sums to {trials:.3g}, and with group= the limit is "
                f"{MOST_GROUPED_TRIALS:g} trials. With so many, use HierNormal on the groups' log odds."
            )
        if density.scale is None:
            return
        if "tau" in density.covariates.names:
            raise DataError("A coefficient would be called 'tau', as the groups' sd is. Rename that column.")
        if density.intercepts.totals()[1].max(initial=0) == 1:
            raise DataError(
                f"No group in {self.group!r} has two trials, so the data say nothing about tau. "
                "Use a coarser group=, give tau as a number, or leave group= out."
            )
