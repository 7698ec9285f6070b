"""What `BayesGLM` and `BayesLogit` share: from a formula and a family to a posterior."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from bayesreg import priors
from bayesreg.data.formulas import parse
from bayesreg.data.outcomes import check_two_labels
from bayesreg.data.rows import Ledger, Missing, Rows
from bayesreg.errors import DataError, check_type, suggestion
from bayesreg.priors.by_name import priors_by_coefficient
from bayesreg.regression import refusals
from bayesreg.regression.blocks import Blocks, outcome_sd
from bayesreg.regression.coefficients import CoefficientPrior, Covariates, LinearPrior
from bayesreg.regression.density import Density
from bayesreg.regression.encoding import (
    Encoding,
    assemble,
    side_by_side,
    treated_rows,
    with_remedy,
)
from bayesreg.regression.families.base import HALF_T, Family, Observed
from bayesreg.regression.hypers import Hyper, Hypers, Sd
from bayesreg.regression.reading import CheckedRows, Partitions, Reader
from bayesreg.regression.results import RegressionResults
from bayesreg.regression.solvers.choose import solve
from bayesreg.regression.terms.base import Term
from bayesreg.regression.terms.spatial import Spatial, read_map
from bayesreg.regression.terms.syntax import Written, split_terms
from bayesreg.regression.terms.varying import Varying
from bayesreg.regression.terms.walk import Walk
from bayesreg.results.estimator import Estimator, Options

_COEFFICIENT_PRIORS = (priors.Flat, priors.Normal, priors.StudentT, priors.UnitFree)
#: For measurements, the default prior of tau is this many of the outcome's sds wide.
_OUTCOME_SDS = 2.5


def check_sd(name: str, sd: object) -> None:
    """Refuse an sd that is neither None, a positive number, nor a prior that allows positive values."""
    check_type(name, sd, (Real, priors.Univariate), "a number or a prior")
    most: Any = sd.support[1] if isinstance(sd, priors.Univariate) else sd
    if most is not None and not (most > 0 and sd != math.inf):
        advice = " For no spread, leave out group= or the term." * (name == "tau")
        raise ValueError(f"{name} must be positive and finite, not {sd}.{advice}")


class Regression(Estimator[CheckedRows, RegressionResults]):
    """A linear predictor with fixed and random terms, and a family."""

    methods = ("auto", "grid", "sample", "laplace")
    #: Whether the class's name tells its family.
    implies_family: ClassVar[bool] = False
    __dataclass_fields__: ClassVar[dict[str, Any]]

    formula: Hashable
    prior: CoefficientPrior | Mapping[str, CoefficientPrior] | None
    tau: Sd | Mapping[str, Sd] | None
    neighbors: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        for prior in self.prior.values() if isinstance(self.prior, Mapping) else [self.prior]:
            check_type("prior", prior, _COEFFICIENT_PRIORS, "a priors.Normal, StudentT, Flat or UnitFree")
        for tau in self.tau.values() if isinstance(self.tau, Mapping) else [self.tau]:
            check_sd("tau", tau)
        terms = self._reader.terms
        if self.tau is not None and not terms:
            raise ValueError(
                "tau is the sd of the groups' effects, so it needs group= or a term such as (1 | g)."
            )
        if any(term.kind == "spatial" for term in terms) != (self.neighbors is not None):
            raise ValueError(
                "A term spatial(area) and neighbors=, its map, go together. Give both, or neither."
            )

    @property
    @abstractmethod
    def _family(self) -> Family:
        """The family, with the options that it takes."""

    @property
    def _grouping(self) -> Sequence[Written]:
        """The random terms that stand outside the formula. Their sd is plain ``tau``."""
        return ()

    @property
    def _reader(self) -> Reader:
        fixed, terms = split_terms(self.formula)
        return Reader(fixed, self._family, (*terms, *self._grouping))

    def reduce(self, data: Any, missing: Missing) -> CheckedRows:
        return self._reader.reduce(data, missing)

    def no_statistics(self) -> CheckedRows:
        return CheckedRows(Ledger())

    def with_prior(self, prior: Any) -> Self:
        on_tau = isinstance(prior, priors.Univariate) and not isinstance(prior, _COEFFICIENT_PRIORS)
        return replace(self, tau=prior) if on_tau and self._reader.terms else replace(self, prior=prior)

    def infer(self, statistics: CheckedRows, options: Options) -> RegressionResults:
        encoding, data, unit = self._encode(statistics)
        family, terms, encoder = encoding.reader.family, encoding.terms, encoding.encoder
        check_two_labels(encoding.formula.outcome, statistics.labels, family.event)
        chosen = priors_by_coefficient(self.prior, encoder.names, encoder.terms, family.default_prior)
        covariates, own = Covariates(data, family, encoder), family.own(unit)
        if terms and sum(term.size for term in terms) + len(chosen) >= covariates.rows:
            # The effects could fit every row, so the data cannot keep an improper default away from 0.
            proper = HALF_T.widened(_OUTCOME_SDS * unit)
            own = [replace(one, prior=proper) if one.default and not one.proper else one for one in own]
        hypers = Hypers([*(one for term in terms for one in term.hypers), *own])
        if not statistics.ledger.used:
            refusals.check_prior_alone(chosen, hypers)
        prior = LinearPrior.of(list(chosen.values()), covariates, unit)
        density = Density(data, family, covariates, prior, hypers, terms)
        refusals.check_model(density)
        return RegressionResults(self, statistics, encoding, chosen, solve(density, options))

    def _encode(self, statistics: CheckedRows) -> tuple[Encoding, Blocks, float]:
        """Learn the categories, transforms and levels from all the rows, and encode those in memory.

        The number returned is the linear predictor's unit.
        """
        reader = self._reader
        family = reader.family
        if statistics.partitioned is not None:
            formula = parse(reader.fixed, statistics.partitioned)
            encoder = formula.settle(statistics.partitioned, reader.others, "drop", family.has_controls)
            encoding = Encoding(reader, formula, encoder)
            with_constant = partial(encoding.block, constant=statistics.constant)
            data = Partitions(statistics.partitioned, encoding.block, with_constant)
            return encoding, data, outcome_sd(data) if family.gaussian else 1.0
        if statistics.kept is None or not statistics.ledger.used:
            formula, treated = parse(reader.fixed), None
            rows = Rows(pd.DataFrame(columns=reader.others, dtype=float), ())
            design, observed = formula.without_rows(), Observed(np.empty(0), np.empty(0))
        else:
            formula, every = reader.kept_rows(statistics.kept)
            rows, treated = treated_rows(family, formula, every)
            observed = family.read(every, formula.outcome)
            if not len(rows):
                raise DataError("Every row is a control, with a dose of 0, so there is no curve to fit.")
            design = with_remedy(family, formula, rows, formula.design)
        fixed = assemble(family, design, observed, treated, None)
        unit = outcome_sd(fixed) if family.gaussian else 1.0
        terms = [self._term(written, rows, unit) for written in reader.terms]
        encoding = Encoding(reader, formula, design.encoder, terms)
        for name in self.tau.keys() - encoding.effect_names if isinstance(self.tau, Mapping) else ():
            raise ValueError(
                f"tau names {name!r}, which is not an effect. {suggestion(name, encoding.effect_names)}"
            )
        refusals.check_size(terms)
        if terms:
            fixed = assemble(family, design, observed, treated, side_by_side([term.design for term in terms]))
        return encoding, fixed.compacted(statistics.constant), unit

    def _term(self, written: Written, rows: Rows, unit: float) -> Term:
        def tau(effect: str, per: float) -> Hyper:
            given = self.tau.get(effect) if isinstance(self.tau, Mapping) else self.tau
            name = "tau" if written.kind == "group" else f"tau[{effect}]"
            scale = (_OUTCOME_SDS * unit if self._family.gaussian else 1.0) / per
            return Hyper.given(name, given, HALF_T.widened(scale), unit / per / 2)

        if written.kind == "spatial":
            return Spatial(written.key[0], read_map(self.neighbors), rows, tau)
        if written.kind == "walk":
            return Walk(written.key[0], rows, tau)
        return Varying(list(written.key), written.formula, written.kind != "||", rows, tau)
