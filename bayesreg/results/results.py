"""What a fit answers, for every estimator."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, Self

import pandas as pd

from bayesreg.data.groups import Key
from bayesreg.data.new_rows import Effects
from bayesreg.data.partitions import Statistics
from bayesreg.data.rows import Missing
from bayesreg.errors import check_choice, check_probability, public, warn
from bayesreg.inference.diagnostics import SEED, Diagnostics
from bayesreg.report.plots.axes import Axes
from bayesreg.report.summary import Summary
from bayesreg.results.checks import Check, check
from bayesreg.results.estimator import Estimator, Options
from bayesreg.results.export import to_datatree
from bayesreg.results.fit_plots.kinds import plot
from bayesreg.results.influence import influence
from bayesreg.results.loo import LeaveOneOut, leave_one_out
from bayesreg.results.protocol import Fit, need_data
from bayesreg.results.sensitivity import sensitivity
from bayesreg.results.summaries import summary
from bayesreg.results.table import Seed, Series, Table

#: The label of the one row of ``new_group``.
NEW_GROUP = "new group"


class Results(Table, Fit):
    """A fitted model. It is also the `Table` of the model's parameters.

    Attributes
    ----------
    model : Estimator
        The model that was fitted.
    nobs : int
        The number of rows used.
    diagnostics : Diagnostics
        The method, its error and its effective draws.

    Examples
    --------
    >>> import bayesreg as br
    >>> rats = br.datasets.rat_tumors()
    >>> results = br.HierBetaBinomial("tumors", trials="rats", group="experiment").fit(rats)
    >>> results.params.round(3).to_dict()
    {'mean': 0.143, 'rho': 0.061}
    >>> results.groups.select(1, 71).params.round(3).to_dict()
    {1: 0.064, 71: 0.209}
    >>> results.predictive({"rats": [20]}).pmf(0).round(2).tolist()
    [0.14]
    >>> results.update({"experiment": [72], "tumors": [3], "rats": [20]}).nobs
    72
    >>> round(results.loo().elpd), results.check().passed
    (-159, True)
    >>> results.sensitivity().shape
    (6, 5)
    """

    _internal = Table._internal | {
        "statistics",
        "options",
        "parameters",
        "description",
        "display",
        "outcomes",
    }
    _internal |= {"widened", "rows_within", "left_out", "held_out", "data_key"}

    def __init__(
        self,
        model: Estimator[Any, Any],
        statistics: Statistics,
        options: Options,
        params: Table,
        diagnostics: Diagnostics,
    ) -> None:
        super().__init__(params.marginals, params.joint, params.index, params.extras, keys=params.row_keys)
        self.quantity, self._effective_draws = params.quantity, params._effective_draws
        self.model, self.statistics, self.options = model, statistics, options
        self.nobs, self.diagnostics = statistics.ledger.used, diagnostics
        if diagnostics.shortfall:
            warn(diagnostics.shortfall)

    @property
    def parameters(self) -> Table:
        return self

    @property
    def unlike(self) -> bool:
        display = self.display()
        return len(self) > 1 and display.groups is not self and not display.alike

    @abstractmethod
    def predictive(self, new: Any) -> Table:
        """Return the table of new outcomes, at the exposure, trials or standard errors in ``new``."""

    @property
    @public
    def shrinkage(self) -> Series:
        """How far each group was moved from its raw estimate toward the population, from 0 to 1.

        It is the posterior mean of the weight that the group's estimate gives to the population's centre.
        """
        raise AttributeError(
            "These groups' estimates are not weighted means of raw ones and a centre, so they have no "
            "shrinkage weights. Compare the columns of groups.summary_frame()."
        )

    @public
    def predict(self, new: Any, effects: Effects = True) -> Any:
        """Return the posterior means of `get_prediction`, on the index of ``new``."""
        return self.get_prediction(new, effects).params

    @public
    def update(self, more: Any, *, missing: Missing | None = None) -> Self:
        """Return the results for the old and the new rows together.

        ``missing`` is as in ``fit``; by default, it is what these results were fitted with.
        """
        options = self.options if missing is None else replace(self.options, missing=missing)
        check_choice("missing", options.missing, ["raise", "drop"])
        results: Self = self.model.infer(self.model.extended(self.statistics, more, options.missing), options)
        return results

    @public
    def loo(self, by: Key = None) -> LeaveOneOut:
        """Return how well each unit is predicted from the others.

        The answer has ``elpd``, ``se`` and ``pointwise``. It is exact for closed forms and quadrature; from
        draws it is Pareto-smoothed, with ``pareto_k``.

        Parameters
        ----------
        by : column name, optional
            A regression leaves out each row, with its groups' effects in; with ``by``, each level of that
            random intercept. The other models leave out each group, or each row where there are none.
        """
        need_data(self, "loo")
        return leave_one_out(self, by)

    @public
    def influence(
        self, by: Key = None, *, only: Hashable | Sequence[Hashable] | None = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Return the estimates of the parameters with each group left out in turn.

        Each is a fit of the other rows, so a default prior that is scaled by the data is scaled anew.

        Parameters
        ----------
        by : column name, optional
            The column whose groups are left out. By default it is the model's ``group`` or its one random
            term; without either, each row is a group.
        only : label or list, optional
            The groups to leave out. They must be named if there are over 2,000, or over 100 for a fit
            that samples.
        alpha : float
            The probability outside the intervals.

        Returns
        -------
        DataFrame
            The columns ``mean, sd, lower, median, upper``, indexed by (group, parameter). Where the model
            cannot be fitted without a group, its rows are NaN, and a warning says why.

        Examples
        --------
        >>> import bayesreg as br
        >>> results = br.HierNormal("effect", se="se", group="school", tau=5).fit(br.datasets.eight_schools())
        >>> results.influence()["mean"].unstack().loc[["A", "E"], "mu"].round(1).to_dict()
        {'A': 6.1, 'E': 9.9}
        """
        check_probability("alpha", alpha)
        need_data(self, "influence")
        return influence(self, by, only, alpha)

    @public
    def check(self, alpha: float = 0.05) -> Check:
        """Return posterior predictive checks for overdispersion, lack of fit and outliers.

        They test the groups against their population, and the rows against their groups. Print the
        answer, or read its ``passed``, ``tests``, ``outliers``, ``units`` and ``rows``.

        Parameters
        ----------
        alpha : float
            The rate of false alarms allowed for the tests together, and for the outliers together.
        """
        check_probability("alpha", alpha)
        need_data(self, "check")
        return check(self, alpha)

    @public
    def sensitivity(self, of: Callable[[Any], Table] | None = None, /, **priors: Any) -> pd.DataFrame:
        """Return the estimates under the ``fitted`` prior and under each named one, side by side.

        Parameters
        ----------
        of : callable, optional
            Picks the table to compare from each fit, as ``lambda results: results.groups`` does.
        **priors
            Each value is a prior, or a dict of the model's options such as ``{"tau": ..., "prior": ...}``.
            A name that is itself an option, as in ``tau=...``, sets that option. With none, the priors
            in force are tried at twice (``weaker``) and at half (``stronger``) their spread. Where
            twice is too wide to integrate, ``weaker`` is 1.4 times.

        Returns
        -------
        DataFrame
            The columns ``mean, sd, lower, median, upper``, with a row for each parameter under each
            prior. For a column to each prior, use ``["mean"].unstack()``.
        """
        return sensitivity(self, of, priors)

    @public
    def plot(self, kind: str | None = None, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw a Matplotlib plot, and return its axes.

        Parameters
        ----------
        kind : str, optional
            ``"posterior"`` (with the prior and the normal approximation), ``"joint"`` (contours),
            ``"hyperposterior"``, ``"forest"``, ``"caterpillar"``, ``"histogram"``, ``"shrinkage"``,
            ``"funnel"``, ``"curve"`` (or ``"dose-response"``), ``"residuals"`` or ``"check"``. The default is
            the one that the estimator's field expects.
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default, in a new figure. A second posterior there gets its own colour.

        Other Parameters
        ----------------
        rows : label or list
            The parameters or groups to show, in this order; in a curve, the levels of ``by``.
        transform : callable
            A monotone function, such as ``np.exp`` for ratios on a log axis.
        quantity, label : str
            What the axis calls the quantity, and what the legend calls this posterior.
        reference : float
            The value of no effect, or a funnel's target, on the scale shown.
        alpha : float
            The probability outside the intervals.
        order : {"estimate", "observed", "weight", "label"} or Series
            Sorts a forest's rows, from the least. A name with a minus sign sorts from the greatest.
        by : column name or Series
            A forest's subgroups, or the column that has a curve for each of its levels.
        x : column name
            The covariate or time along a curve, or under residuals. ``dose`` is the same.
        at : dict
            Where a curve holds other columns. By default, that is at their means or commonest levels.
        over : sequence
            The two ends of a curve, or all its places; by default, those of the data.
        """
        return plot(self, kind, ax, options)

    @public
    def to_datatree(self, draws: int = 1_000, rng: Seed = SEED) -> Any:
        """Return an ``xarray.DataTree`` for ArviZ, with four chains of ``draws`` independent draws each.

        ``posterior`` has the parameters and ``groups``. ``log_likelihood``, ``posterior_predictive`` and
        ``observed_data`` are by the units of `loo`, with each group's own parameter integrated out.
        """
        return to_datatree(self, draws, rng)

    def _summary(self, alpha: float, max_rows: int | None, digits: int | None) -> Summary:
        return summary(self, alpha, max_rows, digits)
