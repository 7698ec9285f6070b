"""What a normal hierarchy answers, whether its sds were integrated over or plugged in."""

from abc import ABC
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.formulas import parse
from bayesreg.data.groups import Key, Labels, is_labelled, key_columns
from bayesreg.data.kept import in_memory
from bayesreg.data.new_rows import Effects, assign_groups, kept_terms, term_name
from bayesreg.data.rows import Rows
from bayesreg.distributions.base import Joint, Marginals
from bayesreg.distributions.families import Normal
from bayesreg.errors import DataError, ImproperError, public, suggestion
from bayesreg.inference.diagnostics import Diagnostics
from bayesreg.inference.held_out import held_out
from bayesreg.inference.shrinkage import population_share
from bayesreg.normal.hierarchy.approximation import at_the_mode, likelihood_of
from bayesreg.normal.hierarchy.posterior import Posterior
from bayesreg.normal.hierarchy.targets import Targets
from bayesreg.normal.hierarchy.units import Units
from bayesreg.normal.measurements import Measurements
from bayesreg.report.quantity import Quantity
from bayesreg.report.text import number
from bayesreg.results.estimator import Estimator, Options
from bayesreg.results.labels import named
from bayesreg.results.new_rows import for_each_row
from bayesreg.results.protocol import IN_BLOCKS, Cases, Display, Outcomes, Sampling
from bayesreg.results.results import NEW_GROUP, Results
from bayesreg.results.table import Series, Table
from bayesreg_kernels.arrays import Floats, Ints, floats


class NormalResults(Results, ABC):
    """The groups, levels and predictions of a normal hierarchy."""

    statistics: Measurements

    def __init__(
        self,
        model: Estimator[Any, Any],
        statistics: Measurements,
        options: Options,
        posterior: Posterior,
        params: Table | None = None,
        diagnostics: Diagnostics | None = None,
    ) -> None:
        self._columns, self._posterior, self._tree = statistics.columns, posterior, posterior.tree
        if params is None:
            params = Table(*posterior.parameters(), named(posterior.model.names))
        super().__init__(model, statistics, options, params, diagnostics or posterior.rule.diagnostics)
        statistics.warn_of_likely_errors()

    def _table(self, targets: Targets, index: Labels, extras: dict[str, Any] | None = None) -> Table:
        return Table(*self._distribution(targets), index, extras).measuring(self._quantity)

    def _distribution(self, targets: Targets) -> tuple[Marginals, Joint]:
        return self._posterior.targets(targets)

    def _model_with(self, **options: Any) -> Estimator[Any, Any]:
        return replace(self.model, **options)  # type: ignore[type-var]

    @cached_property
    def _average(self) -> Floats:
        """The covariates' means over all rows; with no rows, those of the intercept alone."""
        sums, encoder = self._tree.sums, self.statistics.encoder
        if not self.nobs:
            return floats(np.eye(self._tree.width)[0] * bool(encoder and encoder.intercept))
        first = sums.covariates[:, np.argmax(sums.size)]
        return floats(first + (sums.covariates - first[:, None]) @ sums.size / self.nobs)

    def _level_table(
        self, level: int, labels: Labels, covariates: Floats, size: Floats, extras: dict[str, Floats]
    ) -> Table:
        if not size.all():
            covariates = np.where(size > 0, covariates, self._average[:, None])
        paths = self._tree.paths(level, np.arange(len(labels)))
        return self._table(Targets(covariates, paths), labels, extras)

    def _higher_table(self, level: int) -> Table:
        sums, higher = self._tree.sums, self.statistics.levels[level - 1]

        def total(values: Floats) -> Floats:
            return floats(np.bincount(higher.codes + 1, values, len(higher.labels) + 1)[1:])

        size = total(sums.size)
        covariates = floats([total(values * sums.size) for values in sums.covariates]) / size
        raw = total(sums.informative * sums.outcomes) / total(sums.informative)
        return self._level_table(level, higher.labels, covariates, size, {"raw": raw, "n": size})

    @cached_property
    @public
    def groups(self) -> Table:
        """The table of each group's mean at its own average covariates, beside the ``raw`` estimate."""
        sums = self._tree.sums
        extras = {"raw": np.where(sums.variance < np.inf, sums.outcomes, np.nan)}
        extras |= {"se": np.sqrt(sums.variance)} if self._columns.known_errors else {"n": sums.size}
        if (moderated := self._tree.moderated) is not None:
            extras["df"] = moderated.df
        return self._level_table(0, self.statistics.labels, sums.covariates, sums.size, extras)

    @cached_property
    @public
    def new_group(self) -> Table:
        """The table of a group that is new at every level, at the average covariates of all rows."""
        paths = self._tree.paths(0, np.array([-1]))
        return self._table(Targets(self._average[:, None], paths), pd.Index([NEW_GROUP]))

    @public
    def level(self, column: Key) -> Table:
        """Return the table of one level's groups, each at the average covariates of its rows.

        Parameters
        ----------
        column : str or list
            The model's ``group``, or one of its ``nested_in``.

        Examples
        --------
        >>> import bayesreg as br
        >>> schools = br.datasets.eight_schools().assign(district=list("NNNNSSSS"))
        >>> model = br.HierNormal("effect", se="se", group="school", nested_in=["district"], tau=5)
        >>> model.fit(schools).level("district").params.round(1).to_dict()
        {'N': 8.5, 'S': 7.3}
        """
        level = self._level_of(column)
        return self._higher_table(level) if level else self.groups

    def _level_of(self, column: Key) -> int:
        name, names = term_name(column), list(map(term_name, self._columns.keys))
        if name not in names:
            raise ValueError(f"The model has no level {column!r}. {suggestion(name, names)}")
        return names.index(name)

    def _paths(self, rows: Rows, levels: Sequence[bool]) -> Ints:
        """Return each row's group at every level, negative if new. A known group brings its own ancestors."""
        statistics, paths = self.statistics, list[Ints]()
        outcomes = statistics.outcome_columns
        for key, labels, kept in zip(self._columns.keys, statistics.all_labels, levels, strict=True):
            if not any(levels) or not (kept or key_columns(key)):
                paths.append(-1 - np.arange(len(rows)))
                continue
            groups, new = assign_groups(labels, rows, key, statistics.kept, outcomes)
            groups[new] = len(labels) - 1 - groups[new]
            if paths:
                below, labelled = paths[-1], is_labelled(rows, key)
                parents = np.append(self._tree.parents[len(paths) - 1], -1)[np.maximum(below, -1)]
                problem = "disagrees with the fitted data about where a known group lies"
                rows.refuse(labelled & (parents >= 0) & (groups != parents), key_columns(key)[0], problem)
                # Without a label, the rows of one group still share a parent.
                unlabelled = np.where(below < 0, 2 * below, -1 - 2 * below) - len(rows)
                groups = np.where(parents >= 0, parents, np.where(labelled, groups, unlabelled))
            paths.append(groups)
        return np.array(paths)

    def _predicted(self, new: Any, effects: Effects, outcomes: bool) -> Table:
        encoder, names = self.statistics.encoder, list(map(term_name, self._columns.keys))
        assert encoder is not None
        levels = [name in kept_terms(effects, names) for name in names]

        def answer(rows: Rows) -> Table:
            design, paths = encoder.design(rows), self._paths(rows, levels)
            offset = np.zeros(len(rows)) if design.offset is None else design.offset
            noise = self._columns.variances(rows, infinite=False) if outcomes else None
            targets = Targets(
                np.vstack([design.matrix.T, offset]), paths, noise, None if all(levels) else levels
            )
            return self._table(
                targets, rows.index, {"new_group": paths[levels.index(True)] < 0} if any(levels) else {}
            )

        needed = [*encoder.columns, *self._columns.error_columns * outcomes]
        return for_each_row(new, needed, self.options.missing, answer)

    @public
    def get_prediction(self, new: Any, effects: Effects = True) -> Table:
        return self._predicted(new, effects, outcomes=False)

    @public
    def predictive(self, new: Any) -> Table:
        return self._predicted(new, True, outcomes=True)

    @property
    @public
    def fittedvalues(self) -> Series:
        """Each fitted row's posterior mean, with its groups' effects."""
        kept = in_memory(self.statistics.kept, "fittedvalues")
        means = self.predict(kept.frame()) if self.statistics.keyed else self.groups.params
        return pd.Series(means.to_numpy(), kept.index, name="fitted")

    @property
    @public
    def resid(self) -> Series:
        """Each fitted row's outcome less its `fittedvalues`."""
        return (-self.fittedvalues + self.statistics.row_by_row()[0].outcomes).rename("resid")

    @public
    def normal_approximation(self, use_prior: bool = True) -> Table:
        model = self._posterior.model
        gaussian = at_the_mode(model if use_prior else likelihood_of(model))
        return Table(gaussian.marginals(), gaussian, pd.Index(model.names))

    def display(self) -> Display:
        model, names = self._posterior.model, list(self.index)
        spread = next((names.index(name) for name in model.taus if name in names), None)
        centred = list(model.coefficients) == ["mu"] == names[:1]
        rows = Sampling("Number of rows", lambda size, truth: Normal(truth, self._sigma / np.sqrt(size)))
        return Display(
            self._quantity,
            self.groups,
            0 if centred else None,
            spread,
            cases=self._cases,
            sampling=None if self._columns.known_errors else rows,
            adjustment=self._explained if self.statistics.has_slopes else None,
        )

    def _cases(self) -> Cases:
        """Return the rows' covariates and labels, with their outcomes and precisions."""
        statistics, columns = self.statistics, self._columns
        if statistics.kept is None or statistics.encoder is None or not statistics.ledger.used:
            raise DataError("This plot needs the fitted rows, and none were kept. Fit a table in memory.")
        frame, encoder, rows = statistics.kept.frame(), statistics.encoder, statistics.row_by_row()[0]
        # An exact estimate is drawn as large as the most precise of the others.
        variance = np.maximum(rows.variance, rows.variance[rows.variance > 0].min(initial=np.inf))
        effects = {
            key_columns(key)[0]: [term_name(key)] for key in columns.keys if len(key_columns(key)) == 1
        }
        formula = parse(columns.formula, frame)
        return Cases(
            frame,
            rows.outcomes,
            1 / variance,
            self._quantity,
            formula,
            encoder.columns,
            list(encoder.levels),
            effects,
        )

    @property
    def _quantity(self) -> Quantity:
        name = self.statistics.measure or self.statistics.outcome
        return Quantity(name, 0.0 if self._columns.known_errors else None)

    @cached_property
    def _sigma(self) -> float:
        return float(self._posterior.rule.weights @ self._posterior.given.sigma)

    def _explained(self) -> Floats:
        """Return each group's regression line, less the line at the average covariates."""
        apart = self._tree.sums.covariates - self._average[:, None]
        return floats(self.params.to_numpy()[: len(apart) - 1] @ apart[:-1] + apart[-1])

    @property
    @public
    def shrinkage(self) -> Series:
        weights, given = self._posterior.rule.weights, self._posterior.given
        shares = population_share(
            weights, (given.sigma / given.taus[:, 0]) ** 2, 1 / self._tree.sums.variance
        )
        return self.groups.series(shares, "shrinkage")

    def _facts(self) -> dict[str, str]:
        """Return the summary's counts of groups."""
        facts = {"No. Groups": f"{len(self.statistics.labels):,}"}
        return facts | {
            f"No. {term_name(up.labels.names)}": f"{len(up.labels):,}" for up in self.statistics.levels
        }

    def _data_notes(self) -> list[str]:
        """Return the summary's notes on standard errors that are 0 or infinite, and on pooled estimates."""
        sums = self._tree.sums
        counts = {
            "an infinite standard error, and so no weight": self.nobs - int(sums.informative.sum()),
            "a standard error of 0, taken as exact": int(np.sum(sums.variance == 0)),
            "a repeated label, pooled as measurements of one effect": self._columns.known_errors
            * int(sums.size[sums.size > 1].sum()),
        }
        notes = [f"Rows with {kind}: {count:,}." for kind, count in counts.items() if count]
        if (moderated := self._tree.moderated) is not None:
            df = moderated.df[self._tree.informed[0]]
            span = " to ".join(dict.fromkeys(number(end, 3) for end in (df.min(), df.max())))
            common, worth = number(moderated.prior_variance**0.5), number(moderated.prior_df, 3)
            how = f"are moderated toward {common}, which is worth {worth} degrees of freedom"
            if moderated.prior_df == np.inf:
                how = f"differ no more than by chance, so all are taken as {common}"
            notes.append(f"The standard errors {how}. The errors are t with {span} degrees of freedom.")
        return notes

    @cached_property
    def _units(self) -> Units:
        return Units(self._posterior)

    def outcomes(self) -> Outcomes:
        if not len((units := self._units).groups):
            raise ImproperError("No group has a finite standard error, so none can be predicted.")
        return Outcomes(
            pd.Series(units.observed, self.statistics.labels[units.groups]),
            units.draw,
            units.given,
            log_probability=units.log_likelihood,
        )

    def rows_within(self) -> Outcomes | str | None:
        if not self._tree.within_df:
            return None
        if (kept := self.statistics.kept) is None:
            return IN_BLOCKS
        rows, groups = self.statistics.row_by_row()
        (noisy,) = np.nonzero((rows.variance > 0) & (rows.variance < np.inf))
        end = self._tree.width + 1  # of the coefficients, among the drawn values

        def given(points: Floats, units: Ints) -> Normal:
            at = noisy[units]
            # A row differs from its group's mean by its own covariates and offset.
            apart = rows.covariates[:, at] - self._tree.sums.covariates[:, groups[at]]
            mean = points[:, end + groups[at]].T + apart[:-1].T @ points[:, 2:end].T + apart[-1, :, None]
            return Normal(mean, np.sqrt(rows.variance[at, None]) * points[:, 0])

        remedies = {
            "dispersion": "To let them differ, give HierNormal the group as nested_in=, not as group=.",
            "lack of fit": "Add a term for the curve, or transform the outcome.",
            "skewness": "Transform the outcome, as in log(y) ~ x.",
        }
        observed = pd.Series(rows.outcomes[noisy], kept.index[noisy])
        return Outcomes(observed, self._draw_groups, given, unit="row", remedies=remedies)

    def _draw_groups(self, size: int, rng: np.random.Generator) -> Floats:
        """Draw sigma, tau, the coefficients and every group's mean together."""
        sums = self._tree.sums
        return self._units.draw(
            size, rng, Targets(sums.covariates, self._tree.paths(0, np.arange(len(sums))))
        )

    def held_out(self) -> Series | None:
        if np.isfinite(self._posterior.effective_draws):
            return None
        units, refit = self._units, self._refit
        values = held_out(self._posterior.rule, units.log_predictive, len(units.groups), refit)
        for unit in np.flatnonzero(np.isnan(values)).tolist():
            values[unit] = refit(unit)
        return pd.Series(values, self.statistics.labels[units.groups])

    def _refit(self, unit: int) -> float:
        try:
            return self._posterior.rule.log_integral - self._units.log_evidence_without(unit)
        except ImproperError as error:
            label = self.statistics.labels[self._units.groups[[unit]]].tolist()[0]
            raise ImproperError(f"Group {label!r} cannot be left out. Without it: {error}") from None
