"""Empirical Bayes for normal means."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any, Self

from bayesreg.data.groups import Key
from bayesreg.data.rows import MOST_MAGNITUDE, Missing
from bayesreg.errors import ImproperError, check_choice
from bayesreg.normal.hierarchy.empirical import Estimates
from bayesreg.normal.hierarchy.integration import integrate_sds
from bayesreg.normal.hierarchy.model import NormalModel
from bayesreg.normal.hierarchy.moderation import moderate
from bayesreg.normal.hierarchy.posterior import Posterior
from bayesreg.normal.measurements import Columns, Measurements
from bayesreg.normal.mixtures.flexible_priors import FLEXIBLE_PRIORS, family_of
from bayesreg.normal.results.empirical import EmpiricalBayesResults, NormalPriorResults
from bayesreg.normal.results.flexible import MixturePriorResults
from bayesreg.normal.results.student import StudentResults
from bayesreg.normal.student.tree import StudentTree
from bayesreg.priors import Flat, Normal, NormalMixture
from bayesreg.results.estimator import Estimator, Options


@dataclass(frozen=True)
class EmpiricalBayesNormal(Estimator[Measurements, EmpiricalBayesResults]):
    """Estimates with standard errors, shrunk by a prior that is fitted to them all.

    For estimate j, with covariates x_j and coefficients b::

        y_j ~ Normal(theta_j, se_j)
        theta_j = x_j'b + u_j,    u_j ~ g

    The prior g is the member of a family under which the estimates are likeliest:

    ===================  ===================================================================
    ``"normal"``         Normal(0, tau), with ``fit(method="reml")`` (the default) or ``"ml"``
    ``"point-normal"``   0 with probability pi0, and else normal about 0; there is no b
    ``"scale-mixture"``  any mixture of normals about 0; there is no b
    ``"npmle"``          any distribution
    ===================  ===================================================================

    The results also have ``llf`` and ``fitted_prior``, and their ``groups`` have ``lfsr``.

    Parameters
    ----------
    formula : str
        The estimates' column, or a formula such as ``"log_rr ~ latitude"``.
    se, variance : str or float
        The known standard error, or variance, of each row or of all. A row with 0 is exact, and one
        with infinity has no weight.
    df : str or float, optional
        The degrees of freedom with which each row's standard error, or every row's, was estimated: 4 for
        three replicates against three. The variances are then moderated (Smyth 2004), and the errors
        are Student's t (Lu and Stephens 2019).
    group : str or list, optional
        The column, or columns, whose rows measure the same theta. By default each row has its own.
    prior : str, Normal or NormalMixture
        The family; or a prior to use as it is, such as the ``fitted_prior`` of other results.
    tau : float, optional
        The normal prior's sd, if it is known.
    adjust : bool
        Whether the posteriors under the normal prior allow for its having been estimated, by averaging
        over b and tau under flat priors. False plugs in tau, as the other families plug in g.

    Examples
    --------
    >>> import bayesreg as br
    >>> schools = br.datasets.eight_schools()
    >>> results = br.EmpiricalBayesNormal("effect", se="se", group="school").fit(schools)
    >>> results.params.round(2).to_dict()
    {'mu': 7.69, 'tau': 0.0}
    >>> results.groups.conf_int().loc["A"].round().tolist()
    [-2.0, 32.0]
    """

    formula: Hashable
    _: KW_ONLY
    se: Hashable | float | None = None
    variance: Hashable | float | None = None
    df: Hashable | float | None = None
    group: Key = None
    prior: str | Normal | NormalMixture = "normal"
    tau: float | None = None
    adjust: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self._columns.known_errors:
            raise ValueError("Give the estimates' se or variance. For raw measurements, use HierNormal.")
        if not isinstance(self.prior, Normal | NormalMixture):
            check_choice("prior", self.prior, ["normal", *FLEXIBLE_PRIORS])
        if self.adjust not in (True, False):
            raise TypeError(f"adjust must be True or False, not {self.adjust!r}.")
        if self.tau is None:
            return
        if self.prior != "normal":
            raise ValueError('tau is the sd of prior="normal"; no other prior takes it.')
        if not isinstance(self.tau, Real) or not 0 <= self.tau <= MOST_MAGNITUDE:
            raise ValueError(
                f"tau must be a number, 0 or more, not {self.tau!r}. For a prior on it, use HierNormal."
            )

    @property
    def methods(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("reml", "ml") if self.prior == "normal" else ("ml",)

    @property
    def _columns(self) -> Columns:
        return Columns(self.formula, self.se, self.variance, self.group, df=self.df)

    def reduce(self, data: Any, missing: Missing) -> Measurements:
        return self._columns.reduce(data, missing)

    def extended(self, statistics: Measurements, more: Any, missing: Missing) -> Measurements:
        return self._columns.extended(statistics, more, missing)

    def no_statistics(self) -> Measurements:
        if isinstance(self.prior, str) or (statistics := self._columns.nothing()).has_slopes:
            raise ImproperError(
                "Empirical Bayes estimates its prior from the data, so there is none without them. "
                "Use HierNormal with proper priors, or look at a fit's fitted_prior."
            )
        return statistics

    def with_prior(self, prior: Any) -> Self:
        """Take a number as a known tau, and anything else as the prior."""
        if isinstance(prior, Real):
            return replace(self, prior="normal", tau=float(prior))
        return replace(self, prior=prior, tau=None)

    def infer(self, statistics: Measurements, options: Options) -> EmpiricalBayesResults:
        prior, sloped = self.prior, statistics.has_slopes
        family = None if prior == "normal" else family_of(prior)
        if sloped and family and family.centred:
            raise ValueError(
                f'prior={prior!r} is centred at 0, so it takes no covariates. Use "normal" or "npmle", or '
                "subtract a known centre with offset(...)."
            )
        if self.tau == 0 and self.df is None:
            statistics.refuse_exact()
        many_nodes = self.tau is None and (not family or sloped)
        tree = statistics.tree(many_nodes and self.df is None)
        flat = dict.fromkeys(statistics.coefficients, Flat())
        if statistics.df is not None and statistics.ledger.used:
            moderated = moderate(statistics.sums.variance, statistics.df)
            tree = StudentTree(replace(statistics.sums, variance=moderated.variance), moderated, many_nodes)
        model = NormalModel(tree, flat, 1.0, {"tau": Flat() if self.tau is None else float(self.tau)})
        estimates = Estimates(model, restricted=not family and options.method == "reml")
        if family is None:
            adjusted = _averaged(estimates) if self.adjust else None
            kind = NormalPriorResults if self.df is None else StudentResults
            return kind(self, statistics, options, estimates, adjusted)
        return MixturePriorResults(self, statistics, options, estimates, family)


def _averaged(estimates: Estimates) -> Posterior:
    """Return the posterior under flat priors on what was estimated."""
    model = estimates.model
    if model.unknown and estimates.degrees_of_freedom < 2:
        raise ImproperError(
            "There are too few groups to allow for tau having been estimated: that takes two more than the "
            "coefficients between groups. Give tau a number, or use HierNormal with a prior on it."
        )
    return integrate_sds(model)
