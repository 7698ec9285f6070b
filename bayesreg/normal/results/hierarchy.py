"""The results of `HierNormal`: the full posterior, its evidence, and the words of its summary."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesreg.data.groups import Key, key_columns
from bayesreg.errors import ImproperError, public
from bayesreg.inference.influence import WIDENING, influence_notes
from bayesreg.normal.hierarchy.model import Sd
from bayesreg.normal.hierarchy.targets import Targets
from bayesreg.normal.results.review import ReviewResults
from bayesreg.priors import Univariate
from bayesreg.results.estimator import Estimator
from bayesreg.results.protocol import Description, Display
from bayesreg.results.table import Table
from bayesreg_kernels.arrays import Floats, floats


class HierNormalResults(ReviewResults):
    """A fitted `HierNormal`. It adds `level`, `effects`, `heterogeneity` and `weights`."""

    @public
    def effects(self, term: Key) -> Table:
        """Return the table of a level's deviations: from the level above, or at the top from the regression.

        Parameters
        ----------
        term : str or list
            The model's ``group``, or one of its ``nested_in``; ``"row"`` where each row is a group.

        Examples
        --------
        >>> import bayesreg as br
        >>> model = br.HierNormal("effect", se="se", group="school", tau=5)
        >>> round(float(model.fit(br.datasets.eight_schools()).effects("school").params["A"]), 1)
        2.0
        """
        level, tree = self._level_of(term), self._tree
        groups = self.level(term)
        paths = tree.paths(level, np.arange(len(groups)))
        targets = Targets(
            np.zeros((tree.width, len(groups))), paths, levels=[not at for at in range(len(paths))]
        )
        return self._table(targets, groups.index, {k: v for k, v in groups.extras.items() if k != "raw"})

    @property
    def _improper(self) -> list[str]:
        model = self._posterior.model
        return [name for name, prior in {**model.coefficients, **model.unknown}.items() if not prior.proper]

    @property
    def log_evidence(self) -> float:
        if names := self._improper:
            raise ImproperError(
                f"There is no evidence under the improper prior on {', '.join(names[:8])}. Give proper "
                "ones, such as prior=priors.Normal(mean=0, sd=...) for coefficients and "
                "priors.HalfNormal(scale=...) for an sd, or compare the models with loo()."
            )
        return self._posterior.rule.log_integral

    def widened(self, factor: float) -> Estimator[Any, Any]:
        def wider(sd: Sd) -> Sd:
            return sd.widened(factor) if isinstance(sd, Univariate) else sd

        fitted, keys = self._posterior.model, self._columns.keys
        return self._model_with(
            prior={name: prior.widened(factor) for name, prior in fitted.coefficients.items()},
            sigma=None if self._columns.known_errors else wider(fitted.sigma),
            tau={
                tuple(key_columns(key)): wider(tau)
                for key, tau in zip(keys, fitted.taus.values(), strict=True)
            },
        )

    def display(self) -> Display:
        unknown = self._posterior.model.unknown
        return replace(
            super().display(), priors={name: prior for name, prior in unknown.items() if prior.proper}
        )

    def description(self) -> Description:
        notes = [*self._review_notes("median", "interval"), *self._data_notes(), *self._influence()]
        if self._posterior.model.scaled and not self._improper:
            notes.append("The evidence is under a default prior scaled by the data, so it is only a guide.")
        if not np.isfinite(self._moments[1]).all():
            notes.append("More groups, or a prior with a lighter tail, would give every mean and sd.")
        return Description(self.statistics.outcome, self._facts(), self._priors(), notes)

    def _priors(self) -> list[str]:
        model, lines = self._posterior.model, []
        sharing: dict[Univariate, list[str]] = {}
        for name, prior in model.coefficients.items():
            sharing.setdefault(prior, []).append(name)
        for shared, names in sharing.items():
            lines.append(f"{', '.join(names[:6])}{', ...' * (len(names) > 6)} ~ {shared}")
        sds = model.taus if self._columns.known_errors else {**model.taus, "sigma": model.sigma}
        for name, sd in sds.items():
            if isinstance(sd, Univariate):
                default = " (default, scaled by the data)" * (name in model.scaled)
                lines.append(f"{name} ~ {sd}{', above 0' * (sd.support[0] < 0)}{default}")
            else:
                lines.append(f"{name} = {sd:.6g}, known")
        return lines

    def _spread(self, alpha: float) -> Floats:
        """Return quantiles of the root of the levels' summed variances: exact unless several are unknown."""
        model, levels = self._posterior.model, np.array([0.5, alpha / 2, 1 - alpha / 2])
        known = sum(tau**2 for tau in model.taus.values() if not isinstance(tau, Univariate))
        rows = np.flatnonzero(self.index.isin(list(model.taus)))
        if len(rows) > 1:
            draws = model.at(self._posterior.rule.sample(100_000, np.random.default_rng(self.options.seed)))
            return floats(np.quantile(np.linalg.norm(draws.taus, axis=1), levels))
        return floats(np.sqrt(known + np.sum(self.marginals.take(rows).quantile(levels[None]) ** 2, axis=0)))

    def _influence(self) -> list[str]:
        model, rule = self._posterior.model, self._posterior.rule
        if not model.scaled:
            return []
        values, names = self._posterior.given.values, list(model.unknown)
        log_ratio = np.zeros(len(rule))
        for name in model.scaled:
            prior, sds = model.unknown[name], values[:, names.index(name)]
            log_ratio += prior.widened(WIDENING).log_density(sds) - prior.log_density(sds)
        shown = [names[at] for at in model.reported]
        return influence_notes(shown, rule.points[:, model.reported], rule.weights, log_ratio)
