"""The normal hierarchical model."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self

from bayesreg.data.groups import Key, key_columns
from bayesreg.data.new_rows import term_name
from bayesreg.data.rows import MOST_MAGNITUDE, Missing
from bayesreg.errors import ImproperError, suggestion
from bayesreg.normal.hierarchy.integration import integrate_sds
from bayesreg.normal.hierarchy.model import CoefficientPrior, NormalModel, Sd
from bayesreg.normal.measurements import Columns, Measurements
from bayesreg.normal.results.hierarchy import HierNormalResults
from bayesreg.priors import Flat, Normal, StudentT, Univariate
from bayesreg.priors.by_name import priors_by_coefficient
from bayesreg.priors.location_scale import Reciprocal
from bayesreg.results.estimator import Estimator, Options


@dataclass(frozen=True)
class HierNormal(Estimator[Measurements, HierNormalResults]):
    """Normal measurements in groups whose means vary: meta-analysis, small areas, random intercepts.

    For row i of group j, with covariates x_i and coefficients b::

        y_i ~ Normal(x_i'b + u_j, se_i)     or, for raw rows, Normal(x_i'b + u_j, sigma)
        u_j ~ Normal(0, tau)

    With ``nested_in``, u_j is centred on its parent's effect instead of 0, and so on up, with a tau
    for each level. Known sds give a closed form, one or two unknown ones are integrated by
    quadrature, and more by importance sampling.

    Parameters
    ----------
    formula : str
        The outcome's column, or a formula such as ``"log_radon ~ floor + log_uranium"``.
    se, variance : str or float, optional
        The known standard error, or variance, of each row or of all. A row with 0 is exact, and one
        with infinity has no weight. Without either, the rows are raw measurements with sd ``sigma``.
    group : str or list, optional
        The column, or columns, that label the groups. By default each row is a group.
    nested_in : list, optional
        The columns of further levels, from the lowest up, as in ``["district", "region"]``.
    sigma : float or prior, optional
        The sd of raw rows within a group. The default prior is 1 / sigma.
    tau : float, prior or dict, optional
        The sd between groups; a dict gives it by column, with ``"row"`` for rows that are groups.
        The default is half a Student-t with 4 degrees of freedom, at four times the
        precision-weighted spread of the level's groups. It takes two groups or more.
    prior : Flat, Normal, StudentT or dict, optional
        The prior of every coefficient, or of those named. The default is flat.

    Examples
    --------
    >>> import bayesreg as br
    >>> model = br.HierNormal("effect", se="se", group="school", tau=br.priors.Flat())
    >>> results = model.fit(br.datasets.eight_schools())
    >>> results.summary_frame().round(2)
         mean    sd  lower  median  upper
    mu   7.93  5.18  -2.09    7.89  18.22
    tau  6.58  5.65   0.24    5.24  20.75
    >>> round(float(results.groups.params["A"]), 1)
    11.4
    """

    formula: Hashable
    _: KW_ONLY
    se: Hashable | float | None = None
    variance: Hashable | float | None = None
    group: Key = None
    nested_in: Hashable | Sequence[Key] | None = None
    sigma: Sd | None = None
    tau: Sd | Mapping[Any, Sd] | None = None
    prior: CoefficientPrior | Mapping[str, CoefficientPrior] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._columns.known_errors and self.sigma is not None:
            raise ValueError("sigma is the sd of raw rows. Rows with a known se or variance do not take it.")
        _check_sd("sigma", self.sigma, least=1 / MOST_MAGNITUDE)
        for name, tau in self._taus.items():
            _check_sd(name, tau, least=0.0)
        for prior in self.prior.values() if isinstance(self.prior, Mapping) else [self.prior or Flat()]:
            if not isinstance(prior, Flat | Normal | StudentT):
                raise TypeError(
                    f"A coefficient's prior must be priors.Flat, Normal or StudentT, not {prior!r}. "
                    "A prior on the spread between groups goes in tau=."
                )

    @cached_property
    def _columns(self) -> Columns:
        sds = [*self._taus.values(), *[self.sigma] * (self.se is None and self.variance is None)]
        unknown = sum(not isinstance(sd, Real) for sd in sds)
        return Columns(self.formula, self.se, self.variance, self.group, key_columns(self.nested_in), unknown)

    @cached_property
    def _taus(self) -> dict[str, Sd | None]:
        """Each level's sd by its parameter's name, from the lowest up; None for the default."""
        levels = [term_name(key) for key in (self.group, *key_columns(self.nested_in))]
        given: Mapping[str, Sd | None]
        if isinstance(self.tau, Mapping):
            given = {term_name(key): tau for key, tau in self.tau.items()}
        else:
            given = dict.fromkeys(levels, self.tau)
        for level in given.keys() - levels:
            raise ValueError(f"tau names {level!r}, which is not a level. {suggestion(level, levels)}")
        if len(set(levels)) < len(levels):
            raise ValueError(f"The levels {levels} must have different names. Rename a column.")
        return {f"tau[{level}]" if len(levels) > 1 else "tau": given.get(level) for level in levels}

    def reduce(self, data: Any, missing: Missing) -> Measurements:
        return self._columns.reduce(data, missing)

    def extended(self, statistics: Measurements, more: Any, missing: Missing) -> Measurements:
        return self._columns.extended(statistics, more, missing)

    def no_statistics(self) -> Measurements:
        return self._columns.nothing()

    def with_prior(self, prior: Any) -> Self:
        """Put a prior on tau, unless it is a Normal or names coefficients."""
        levels = {term_name(key) for key in (self.group, *key_columns(self.nested_in))}
        if isinstance(prior, Mapping):
            on_tau = all(term_name(key) in levels for key in prior)
        else:
            on_tau = not isinstance(prior, Normal)
        return replace(self, tau=prior) if on_tau else replace(self, prior=prior)

    def infer(self, statistics: Measurements, options: Options) -> HierNormalResults:
        assert statistics.encoder is not None
        columns, given = self._columns, self._taus
        coefficients: dict[str, CoefficientPrior] = priors_by_coefficient(
            self.prior, statistics.coefficients, statistics.encoder.terms, Flat()
        )
        sigma = 1.0 if columns.known_errors else Reciprocal() if self.sigma is None else self.sigma
        if not statistics.ledger.used:
            _check_prior_only({**coefficients, **given, "sigma": sigma})
        if next(iter(given.values())) == 0:
            statistics.refuse_exact()
        tree = statistics.tree(many_nodes=not all(isinstance(sd, Real) for sd in (sigma, *given.values())))
        model = NormalModel(tree, coefficients, sigma, given)
        posterior = integrate_sds(model, options.seed, options.effective_draws)
        return HierNormalResults(self, statistics, options, posterior)


def _check_sd(name: str, sd: object, least: float) -> None:
    if isinstance(sd, Univariate):
        if sd.support[1] <= 0 or not math.isfinite(sd.log_positive_mass()):
            raise ValueError(f"{name} is an sd, and its prior {sd} allows no positive value.")
    elif isinstance(sd, Real):
        if not least <= float(sd) <= MOST_MAGNITUDE:
            raise ValueError(
                f"{name} must be finite and {'positive' if least else 'not negative'}, not {sd!r}."
            )
    elif sd is not None:
        raise TypeError(
            f"{name} must be a number, or a prior such as priors.HalfNormal(scale=1), not {sd!r}."
        )


def _check_prior_only(priors: Mapping[str, Sd | None]) -> None:
    if names := [
        name for name, prior in priors.items() if prior is None or not getattr(prior, "proper", True)
    ]:
        raise ImproperError(
            f"Without data, {', '.join(names)} must have a proper prior that is not scaled by the data. Give "
            "prior=priors.Normal(...) for coefficients, and a number or priors.HalfNormal(...) for an sd."
        )
