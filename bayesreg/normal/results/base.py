"""What a normal hierarchy answers, whether its sds were integrated over or plugged in."""

from abc import ABC
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.frames import as_frame
from bayesreg.data.groups import Key, Labels, factorize, is_labelled, key_columns, locate, row_labels
from bayesreg.data.rows import Rows
from bayesreg.errors import DataError, ImproperError, public, suggestion
from bayesreg.inference.diagnostics import Diagnostics
from bayesreg.inference.held_out import held_out
from bayesreg.inference.shrinkage import population_share
from bayesreg.normal.hierarchy.approximation import at_the_mode, likelihood_of
from bayesreg.normal.hierarchy.posterior import Posterior, Targets
from bayesreg.normal.hierarchy.units import Units
from bayesreg.normal.measurements import Columns, Measurements
from bayesreg.results.estimator import Estimator, Options
from bayesreg.results.protocol import Display, Outcomes
from bayesreg.results.results import NEW_GROUP, Results
from bayesreg.results.table import Series, Table
from bayesreg_kernels.arrays import Floats, Ints, floats


def coefficient_names(statistics: Measurements) -> list[str]:
    """Return the terms' names; an intercept alone is ``mu``."""
    assert statistics.encoder is not None
    encoder = statistics.encoder
    names = ["mu"] if encoder.intercept and len(encoder.names) == 1 else list(encoder.names)
    for name in {"tau", "sigma"}.intersection(names):
        raise DataError(f"The covariate {name!r} has the name of one of the model's sds. Rename the column.")
    return names


class NormalResults(Results, ABC):
    """The groups, levels and predictions of a normal hierarchy."""

    statistics: Measurements

    def __init__(
        self,
        model: Estimator[Any, Any],
        columns: Columns,
        statistics: Measurements,
        options: Options,
        posterior: Posterior,
        params: Table | None = None,
        diagnostics: Diagnostics | None = None,
    ) -> None:
        self._columns, self._posterior, self._tree = columns, posterior, posterior.tree
        if params is None:
            sds = [list(posterior.model.unknown)[at] for at in posterior.model.reported]
            params = Table(*posterior.parameters(), pd.Index([*posterior.model.coefficients, *sds]))
        super().__init__(model, statistics, options, params, diagnostics or posterior.rule.diagnostics)

    def _table(self, targets: Targets, index: Labels, extras: dict[str, Any] | None = None) -> Table:
        return Table(*self._posterior.targets(targets), index, extras)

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
        keys = [self._columns.group, *self._columns.nested_in]
        name, names = level_name(column), list(map(level_name, keys))
        if name not in names:
            raise ValueError(f"The model has no level {column!r}. {suggestion(name, names)}")
        return self._higher_table(names.index(name)) if name != names[0] else self.groups

    def _paths(self, rows: Rows) -> Ints:
        """Return each row's group at every level. A known group brings its own ancestors."""
        keys, statistics = [self._columns.group, *self._columns.nested_in], self.statistics
        paths: list[Ints] = []
        for key, labels in zip(
            keys, [statistics.labels, *(up.labels for up in statistics.levels)], strict=True
        ):
            groups, fresh = locate(labels, rows, key), -1 - np.arange(len(rows))
            labelled = is_labelled(rows, key)
            if (
                unseen := labelled & (groups < 0)
            ).any():  # rows with the same unseen label share one new group
                fresh[unseen] = -1 - len(rows) - factorize(row_labels(rows, key)[unseen])[0]
            if paths:
                parents = np.append(self._tree.parents[len(paths) - 1], -1)[np.maximum(paths[-1], -1)]
                problem = "disagrees with the fitted data about where a known group lies"
                rows.refuse(labelled & (parents >= 0) & (groups != parents), key_columns(key)[0], problem)
                inherited = np.where(paths[-1] < 0, 2 * paths[-1], -1 - 2 * paths[-1]) - 2 * len(rows)
                groups, fresh = np.where(parents >= 0, parents, groups), np.where(labelled, fresh, inherited)
            paths.append(np.where(groups >= 0, groups, fresh))
        return np.array(paths)

    def _predicted(self, new: Any, outcomes: bool) -> Table:
        encoder = self.statistics.encoder
        assert encoder is not None
        frame = as_frame(new)
        rows = Rows(frame, [*encoder.columns, *(self._columns.error_columns if outcomes else [])])
        design, paths = encoder.design(rows), self._paths(rows)
        covariates = np.vstack(
            [design.matrix.T, np.zeros(len(rows)) if design.offset is None else design.offset]
        )
        noise = self._columns.variances(rows, infinite=False) if outcomes else None
        return self._table(Targets(covariates, paths, noise), rows.index, {"new_group": paths[0] < 0})

    @public
    def get_prediction(self, new: Any) -> Table:
        return self._predicted(new, outcomes=False)

    @public
    def predictive(self, new: Any) -> Table:
        return self._predicted(new, outcomes=True)

    @public
    def normal_approximation(self, use_prior: bool = True) -> Table:
        model = self._posterior.model
        gaussian = at_the_mode(model if use_prior else likelihood_of(model))
        names = [*model.coefficients, *(list(model.unknown)[at] for at in model.reported)]
        return Table(gaussian.marginals(), gaussian, pd.Index(names))

    def display(self) -> Display:
        model, names = self._posterior.model, list(self.index)
        spread = next((names.index(name) for name in model.taus if name in names), None)
        centred = list(model.coefficients) == ["mu"] == names[:1]
        return Display(self.statistics.outcome, self.groups, 0 if centred else None, spread)

    @property
    @public
    def shrinkage(self) -> Series:
        rule = self._posterior.rule
        given = self._posterior.model.at(rule.points)
        shares = population_share(
            rule.weights, (given.sigma / given.taus[:, 0]) ** 2, 1 / self._tree.sums.variance
        )
        return self.groups.series(shares, "shrinkage")

    def _facts(self) -> dict[str, str]:
        """Return the summary's counts of groups."""
        facts = {"No. Groups": f"{len(self.statistics.labels):,}"}
        return facts | {
            f"No. {level_name(up.labels.names)}": f"{len(up.labels):,}" for up in self.statistics.levels
        }

    def _data_notes(self) -> list[str]:
        """Return the summary's notes on rows whose standard errors are 0 or infinite."""
        sums = self._tree.sums
        counts = {
            "an infinite standard error, and so no weight": self.nobs - int(sums.informative.sum()),
            "a standard error of 0, taken as exact": int(np.sum(sums.variance == 0)),
        }
        return [f"Rows with {kind}: {count:,}." for kind, count in counts.items() if count]

    @cached_property
    def _units(self) -> Units:
        return Units(self._posterior)

    def outcomes(self) -> Outcomes:
        units = self._units
        return Outcomes(
            pd.Series(units.observed, self.statistics.labels[units.groups]),
            units.draw,
            units.given,
            log_probability=units.log_likelihood,
        )

    def _held_out_given(self, log_integral: float) -> Series:
        """Return exact leave-one-out densities, for a posterior with this log normalising constant."""
        units, refit = self._units, partial(self._refit, log_integral)
        values = held_out(self._posterior.rule, units.log_predictive, len(units.groups), refit)
        for unit in np.flatnonzero(np.isnan(values)).tolist():
            values[unit] = refit(unit)
        return pd.Series(values, self.statistics.labels[units.groups])

    def _refit(self, log_integral: float, unit: int) -> float:
        try:
            return log_integral - self._units.log_evidence_without(unit)
        except ImproperError as error:
            label = self.statistics.labels[self._units.groups[[unit]]].tolist()[0]
            raise ImproperError(f"Group {label!r} cannot be left out. Without it: {error}") from None


def level_name(key: Key) -> str:
    """Return a level's name as it stands in ``tau[name]``; where each row is a group, that is ``row``."""
    return ":".join(map(str, key_columns(key))) or "row"
