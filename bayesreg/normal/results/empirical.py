"""The results of `EmpiricalBayesNormal`: what all its priors share, and the normal prior."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.data.groups import Labels
from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.views import Stacked, WithMoments
from bayesreg.errors import ImproperError, public
from bayesreg.inference.diagnostics import Diagnostics
from bayesreg.inference.held_out import held_out_of_maximum
from bayesreg.inference.mode import Mode
from bayesreg.normal.hierarchy.empirical import Estimates
from bayesreg.normal.hierarchy.heterogeneity import CochranQ, ProfiledEstimates, QProfile
from bayesreg.normal.hierarchy.posterior import Posterior
from bayesreg.normal.hierarchy.targets import Targets
from bayesreg.normal.measurements import Measurements
from bayesreg.normal.results.base import NormalResults
from bayesreg.normal.results.review import ReviewResults, p_in_words
from bayesreg.priors import Normal, NormalMixture
from bayesreg.report.text import number
from bayesreg.results.estimator import Estimator, Options
from bayesreg.results.protocol import Description, Display
from bayesreg.results.table import Series, Table
from bayesreg_kernels.arrays import Floats, Ints, floats

#: With this many units or fewer, leave-one-out refits the prior without each.
FEW_UNITS = 50
PLUG_IN = "The groups' intervals do not allow for the error in {}, so they are too short when groups are few."


class EmpiricalBayesResults(NormalResults):
    """A fitted `EmpiricalBayesNormal`."""

    @property
    @abstractmethod
    def llf(self) -> float:
        """The log marginal likelihood of the rows at the fitted prior, with all constants."""

    @property
    @abstractmethod
    def fitted_prior(self) -> Normal | NormalMixture:
        """The prior of the groups' means; with covariates, of their deviations from the regression."""

    @property
    def log_evidence(self) -> float:
        raise ImproperError(
            "Empirical Bayes puts no prior on the parameters that it estimates, so it has no evidence. "
            "Compare fits by llf or loo(), or use HierNormal with proper priors."
        )

    def display(self) -> Display:
        return replace(super().display(), plot="shrinkage")

    def _facts(self) -> dict[str, str]:
        return super()._facts() | {"Log-Likelihood": f"{self.llf:.3f}"}

    @property
    def _subject(self) -> str:
        """What the fitted prior is the distribution of."""
        return f"each group's {'deviation from the regression' if self.statistics.has_slopes else 'mean'}"


class NormalPriorResults(EmpiricalBayesResults, ReviewResults):
    """The results under a normal prior: plugged in, or ``adjusted`` by integrating over its parameters."""

    def __init__(
        self,
        model: Estimator[Any, Any],
        statistics: Measurements,
        options: Options,
        estimates: Estimates,
        adjusted: Posterior | None,
    ) -> None:
        self._estimates, self._adjusted = estimates, adjusted is not None
        index = pd.Index(estimates.model.names)
        method = options.method.upper() if estimates.model.unknown else "known tau"
        if adjusted:
            posterior, point = adjusted, np.append(estimates.coefficients, estimates.tau)[: len(index)]
            marginals, joint = posterior.parameters()
            params = Table(WithMoments(marginals, point, marginals.moments()[1]), joint, index)
            diagnostics = replace(posterior.rule.diagnostics, method=f"{method}, adjusted")
        else:
            posterior, params = estimates.plug_in, self._with_confidence_limits(index)
            collapsed = estimates.tau == 0 and estimates.model.unknown
            shortfall = (
                "tau is estimated as 0, so the plug-in gives every group the pooled estimate and interval. "
                "Leave out adjust=False, for intervals that allow for tau being estimated."
            )
            diagnostics = Diagnostics(
                method=f"{method}, plug-in", plug_in=True, shortfall=shortfall if collapsed else None
            )
        if adjusted and estimates.model.tree.moderated is not None:  # by Laplace's method
            diagnostics = replace(diagnostics, error=np.nan)
        super().__init__(model, statistics, options, posterior, params, diagnostics)

    def _with_confidence_limits(self, index: Labels) -> Table:
        """Return the estimates, with Wald intervals for the coefficients and the Q-profile for tau."""
        estimates, normal = self._estimates, self._estimates.normal
        if not estimates.model.unknown:
            return Table(normal.marginals(), normal, index)
        q, coefficients = CochranQ(estimates.model.tree), normal.marginals().take(np.arange(len(index) - 1))
        tau = QProfile(q, estimates.tau, float(np.sqrt(normal.matrix[-1, -1])))
        return Table(Stacked([coefficients, tau]), ProfiledEstimates(normal, q), index)

    @property
    def _plugs_in_coefficients(self) -> bool:
        """Whether they are taken for the truth, as they are where tau is known and nothing is adjusted."""
        return not (self._adjusted or self._estimates.model.unknown)

    def _distribution(self, targets: Targets) -> tuple[Marginals, Joint]:
        plugged_in = self._plugs_in_coefficients
        return super()._distribution(self._posterior.plugged_in(targets) if plugged_in else targets)

    @property
    @public
    def llf(self) -> float:
        return self._estimates.log_likelihood

    @property
    @public
    def fitted_prior(self) -> Normal | NormalMixture:
        mean = 0.0 if self.statistics.has_slopes else float(self._estimates.coefficients[0])
        tau = self._estimates.tau
        return Normal(mean=mean, sd=tau) if tau else NormalMixture(weights=[1], means=[mean], sds=[0])

    @public
    def normal_approximation(self, use_prior: bool = True) -> Table:
        """Return the estimates with their large-sample errors; ``use_prior=False`` has ML for REML."""
        normal = (self._estimates if use_prior else replace(self._estimates, restricted=False)).normal
        return Table(normal.marginals(), normal, self.index)

    def _spread(self, alpha: float) -> Floats:
        tau = self._estimates.tau
        if not self._estimates.model.unknown:
            return np.full(3, tau)
        return np.append(tau, self._q.tau_at(np.array([alpha / 2, 1 - alpha / 2])))

    @property
    def _weighting(self) -> Posterior:
        return self._estimates.plug_in

    @public
    def moderator_tests(self) -> pd.DataFrame:
        """Test that the moderators' coefficients are 0: all together, in the first row, and term by term.

        For ``df`` coefficients b with covariance V at the estimate of tau, ``chi2`` is b' V^-1 b, which
        metafor calls QM. Its ``pvalue`` is too small when the studies are few. ``F`` and ``F_pvalue`` are
        Knapp and Hartung's test, which allows for tau having been estimated.

        Examples
        --------
        >>> import bayesreg as br
        >>> schools = br.datasets.eight_schools().assign(district=list("NNNSSSWW"))
        >>> results = br.EmpiricalBayesNormal("effect ~ district", se="se").fit(schools)
        >>> results.moderator_tests()["df"].to_dict()
        {'all moderators': 2, 'district': 2}
        """
        encoder, normal, q = self.statistics.encoder, self._estimates.normal, self._q
        if encoder is None or not self.statistics.has_slopes:
            raise ValueError('The model has no moderators. Name them in its formula, as in "effect ~ dose".')
        terms, slopes = np.array(encoder.terms), np.arange(encoder.intercept, len(encoder.terms))
        tested = [slopes, *(np.flatnonzero(terms == term) for term in dict.fromkeys(terms[slopes]))]
        sd = np.sqrt(normal.matrix.diagonal())
        z, correlation = normal.mean / sd, normal.matrix / np.outer(sd, sd)
        chi2 = floats([z[at] @ np.linalg.solve(correlation[np.ix_(at, at)], z[at]) for at in tested])
        df = np.array([len(at) for at in tested])
        ratio = chi2 / df / (q.at(floats([self._estimates.tau])) / q.df if self._can_differ else np.nan)
        return pd.DataFrame(
            {
                "chi2": chi2,
                "df": df,
                "pvalue": special.chdtrc(df, chi2),
                "F": ratio,
                "F_pvalue": special.fdtrc(df, q.df, ratio),
            },
            index=["all moderators", *(str(terms[at[0]]) for at in tested[1:])],
        )

    def _tests_in_words(self) -> list[str]:
        notes = []
        if self._estimates.model.unknown and self._can_differ:
            lower, upper = self._reported["tau_lower"], self._reported["tau_upper"]
            notes.append(f"The 95% Q-profile interval for tau is [{number(lower)}, {number(upper)}].")
            if self._q.too_alike:
                notes.append(
                    "The groups agree more closely than chance would have them, so that interval holds the "
                    "values under which this is at least a twentieth as likely as under 0."
                )
        if self.statistics.has_slopes:
            test = self.moderator_tests().iloc[0]
            small_sample = f"; Knapp-Hartung F = {number(test['F'])} ({p_in_words(test['F_pvalue'])})"
            notes.append(
                f"Test of the moderators together: QM = {number(test['chi2'])} (df {test['df']:.0f}, "
                f"{p_in_words(test['pvalue'])}){small_sample * self._can_differ}."
            )
        return notes

    def widened(self, factor: float) -> Estimator[Any, Any]:
        tau = self._estimates.tau
        if not tau and "tau" in self.index:  # no multiple of 0 is any wider
            tau = float(self.bse["tau"] if not self._adjusted else self.quantile(0.5)["tau"])
        return self._model_with(tau=factor * tau)

    def _log_likelihood_at(self, points: Floats, units: Ints) -> Floats:
        """Return the units' log likelihood at points that are laid out as the parameters are."""
        count = self._tree.width - 1
        tau = (
            np.abs(points[:, count]) if points.shape[1] > count else np.full(len(points), self._estimates.tau)
        )
        return self._units.log_likelihood(
            np.column_stack([np.ones(len(points)), tau, points[:, :count]]), units
        )

    def held_out(self) -> Series | None:
        if self._adjusted:
            return super().held_out()
        groups, normal = self._units.groups, self._estimates.normal

        def refit(unit: int) -> float:
            others = self._estimates.on(self._units.tree_without(unit, many_nodes=True))
            return float(self._log_likelihood_at(others.normal.mean[None], np.array([unit]))[0, 0])

        if len(groups) <= FEW_UNITS:
            values = np.array([refit(unit) for unit in range(len(groups))])
        else:
            values = held_out_of_maximum(
                Mode(normal.mean, self.llf, normal.matrix), self._log_likelihood_at, len(groups), refit
            )
        return pd.Series(values, self.statistics.labels[groups])

    def description(self) -> Description:
        known = not self._estimates.model.unknown
        if not self._adjusted:
            notes = [
                f"{PLUG_IN.format('the mean' if known else 'tau')} The coefficients have Wald intervals."
            ]
        elif known:
            notes = ["The groups' intervals allow for the prior's mean having been estimated."]
        else:
            notes = [
                f"The parameters' mean column holds their {self.options.method.upper()} estimates. All else "
                "allows for the error in those, by averaging over them under flat priors."
            ]
        prior = f"{self._subject} ~ {self.fitted_prior} ({'tau known' if known else 'estimated'})"
        if self._adjusted and not known and not self._estimates.tau:
            prior = f"{self._subject} ~ Normal, with an sd tau that is estimated as 0 but may be more"
        review = [
            *self._review_notes(self.options.method.upper(), "Q-profile interval"),
            *self._tests_in_words(),
        ]
        return Description(
            self.statistics.outcome, self._facts(), [prior], [*review, *notes, *self._data_notes()]
        )
