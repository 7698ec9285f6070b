"""Regression of measurements, counts and proportions, with any grouping."""

from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from bayesreg import priors
from bayesreg.errors import check_choice, check_type
from bayesreg.regression.coefficients import CoefficientPrior
from bayesreg.regression.families import FAMILIES, Family
from bayesreg.regression.families.suppressed import Suppressed, check_ranges
from bayesreg.regression.hypers import Sd
from bayesreg.regression.model import Regression, check_sd

_FAMILY_OPTIONS = ("trials", "success", "exposure", "per", "suppressed", "background", "sigma", "cv")


@dataclass(frozen=True)
class BayesGLM(Regression):
    """A generalised linear model with fixed and random terms, and its exact posterior.

    The model is::

        y[i]          ~ family(mean[i])
        link(mean[i]) = x[i] @ beta + offset[i] + the row's effects from each random term

    ``fit`` uses a closed form or quadrature where it can, and otherwise samples until every parameter has
    4,000 effective draws. It also takes ``method="grid"``, ``"sample"``, or ``"laplace"`` for the normal
    approximation at the mode.

    Parameters
    ----------
    formula : str
        As in statsmodels, with ``offset(...)``. Random terms are lme4's ``(1 | g)``, ``(x | g)``,
        ``(x || g)``, ``(1 | a:b)`` and ``(1 | a/b)``; ``spatial(area)`` for a map; and ``walk(time)`` for a
        trend. It is run as code.
    family : {"normal", "binomial", "poisson", "negative-binomial", "gamma"}
    link : str, optional
        For the binomial, ``"logit"`` (the default), ``"probit"`` or ``"cloglog"``. The normal family has the
        identity, and the others the logarithm.
    trials, success : optional
        For the binomial: the column of trials, or the value of the outcome that is the event.
    exposure : column name, optional
        For the Poisson and the negative binomial, whose means are then rates per ``per`` units of it.
    per : float
    suppressed : dict, optional
        The counts that each withheld cell may stand for, both ends included, as in ``{"<5": (0, 4)}``.
    background : True, priors.Beta or float, optional
        For the binomial: the probability is c + (1 - c) times the curve. A row whose ``log(dose)`` is
        minus infinity is a control, with the probability c. True gives c the prior Beta(1/2, 1/2).
    neighbors : dict or table, optional
        The map of ``spatial``: each area's neighbours, or two columns of pairs.
    prior : prior or dict of them, optional
        `priors.Normal`, `priors.StudentT` or `priors.Flat` for every coefficient, or a dict by the name of a
        coefficient or a term. The default is flat for the normal family, and else `priors.UnitFree`.
    tau : float, prior or dict, optional
        The sds of the random terms; a dict is keyed as ``results.effects`` is. The default is half a
        Student-t with 4 degrees of freedom, which the units of the data scale.
    sigma, cv : float or prior, optional
        The normal family's sd, by default under the prior 1 / sigma; and the coefficient of variation of the
        gamma or of the negative binomial's rates, by default under half a t(4, 1).

    Examples
    --------
    >>> import bayesreg as br
    >>> counties = {"deaths": ["12", "<5", "7", "<5", "31"], "people": [9e3, 4e3, 8e3, 1e3, 25e3]}
    >>> model = br.BayesGLM(
    ...     "deaths ~ 1", family="poisson", exposure="people", per=1000, suppressed={"<5": (0, 4)}
    ... )
    >>> model.fit(counties).rate_ratios().conf_int().round(2).to_numpy()
    array([[0.86, 1.48]])
    >>> results = br.BayesGLM("iq ~ 1 + (1 | person)").fit(br.datasets.simulated_iq())
    >>> list(results.params.index), len(results.effects("person"))
    (['Intercept', 'tau[person]', 'sigma'], 20)
    """

    formula: Hashable
    _: KW_ONLY
    family: str = "normal"
    link: str | None = None
    trials: Hashable | None = None
    success: Hashable | None = None
    exposure: Hashable | None = None
    per: float = 1
    suppressed: Suppressed | None = None
    background: priors.Beta | float | bool | None = None
    neighbors: Any = None
    prior: CoefficientPrior | Mapping[str, CoefficientPrior] | None = None
    tau: Sd | Mapping[str, Sd] | None = None
    sigma: Sd | None = None
    cv: Sd | None = None

    def __post_init__(self) -> None:
        for name in ("trials", "exposure"):
            check_type(name, getattr(self, name), Hashable, "the name of a column")
        check_type("success", self.success, Hashable, "one value of the outcome")
        check_sd("sigma", self.sigma)
        check_sd("cv", self.cv)
        if self.suppressed is not None:
            check_ranges(self.suppressed)
        super().__post_init__()

    @property
    def _family(self) -> Family:
        check_choice("family", self.family, FAMILIES)
        kind = FAMILIES[self.family]
        check_choice("link", link := self.link or next(iter(kind.links)), kind.links)
        given = {name: value for name in _FAMILY_OPTIONS if (value := getattr(self, name)) is not None}
        if self.per == 1:
            del given["per"]
        for name in given:
            if not _takes(kind, name):
                others = " or ".join(
                    f'"{other}"' for other, family in FAMILIES.items() if _takes(family, name)
                )
                raise ValueError(
                    f'family="{self.family}" does not take {name}=, which is for family={others}.'
                )
        return kind(link=link, **given)


def _takes(family: type[Family], option: str) -> bool:
    return option in {field.name for field in fields(family)}
