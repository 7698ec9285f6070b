"""Logistic regression: the binomial logit of `BayesGLM`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from bayesreg import priors
from bayesreg.data.groups import Key, key_columns
from bayesreg.errors import check_type
from bayesreg.regression.coefficients import CoefficientPrior
from bayesreg.regression.families import Binomial, Family
from bayesreg.regression.hypers import Sd
from bayesreg.regression.model import Regression
from bayesreg.regression.terms.syntax import Written


@dataclass(frozen=True)
class BayesLogit(Regression):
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
    background, neighbors : optional
        As for `BayesGLM`, whose random terms the formula may also have.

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

    implies_family = True

    formula: Hashable
    _: KW_ONLY
    trials: Hashable | None = None
    success: Hashable | None = None
    prior: CoefficientPrior | Mapping[str, CoefficientPrior] | None = None
    group: Key = None
    tau: Sd | Mapping[str, Sd] | None = None
    background: priors.Beta | float | bool | None = None
    neighbors: Any = None

    def __post_init__(self) -> None:
        check_type("trials", self.trials, Hashable, "the name of a column")
        check_type("success", self.success, Hashable, "one value of the outcome")
        super().__post_init__()

    @property
    def _family(self) -> Family:
        return Binomial(link="logit", trials=self.trials, success=self.success, background=self.background)

    @property
    def _grouping(self) -> Sequence[Written]:
        return [Written("group", tuple(key))] if (key := key_columns(self.group)) else []
