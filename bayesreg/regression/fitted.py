"""The fitted rows as the user gave them, and the units that checks and leave-one-out take from them."""

from collections.abc import Hashable
from functools import cached_property

import numpy as np
import pandas as pd

from bayesreg.data.groups import Key
from bayesreg.data.new_rows import term_name
from bayesreg.data.rows import Rows
from bayesreg.errors import suggestion
from bayesreg.regression.encoding import Encoding, treated_rows
from bayesreg.regression.leverages import Leverages
from bayesreg.regression.posterior import Posterior
from bayesreg.regression.predictions import Means
from bayesreg.regression.units import GroupUnits, RowUnits
from bayesreg.report.quantity import Quantity
from bayesreg.results.protocol import Cases, Outcomes
from bayesreg.results.table import Series


class FittedRows:
    """The ``rows`` behind a ``posterior``, one for one. The last four methods are those of `Fit`."""

    def __init__(self, posterior: Posterior, encoding: Encoding, rows: Rows) -> None:
        self._posterior, self._density, self._encoding, self.rows = (
            posterior,
            posterior.density,
            encoding,
            rows,
        )
        family = self._density.family
        observed = family.read(rows, encoding.formula.outcome)
        self.units = RowUnits(posterior, encoding.encode(rows, encoding.effect_names, observed)[0])
        self._treated = treated_rows(family, encoding.formula, rows)[1]

    @property
    def expected(self) -> Series:
        """Each row's expected outcome."""
        block = self.units.rows
        return pd.Series(block.size * Means(self._posterior, block).marginals().moments()[0], self.rows.index)

    @property
    def known(self) -> Series:
        """Each row's outcome; NaN for a suppressed count."""
        block = self.units.rows
        return pd.Series(block.outcome, self.rows.index).mask(block.suppressed)

    def cases(self) -> Cases:
        """Return the rows' covariates and labels, with their outcomes for each trial or unit of exposure."""
        encoding, family, size = self._encoding, self._density.family, self.units.rows.size
        effects = dict[Hashable, list[str]]()
        for term in encoding.terms:
            if term.labels.nlevels == 1:
                effects.setdefault(term.labels.name, []).extend(term.effects)
        needed = encoding.needed(encoding.effect_names)
        columns = {name: self.rows.column(name).array for name in (*needed, *encoding.reader.term_columns)}
        return Cases(
            pd.DataFrame(columns, index=self.rows.index),
            self.known.to_numpy() / np.where(size > 0, size, np.nan),
            size,
            Quantity(family.quantity(encoding.formula.outcome)),
            encoding.formula,
            [name for name in needed if name in encoding.encoder.columns or name not in encoding.times],
            list(encoding.encoder.levels),
            effects,
            encoding.times,
            family.discrete,
        )

    def _levels(self, position: int) -> GroupUnits:
        codes = np.full(len(self.rows), -1)
        codes[slice(None) if self._treated is None else self._treated] = self._density.terms[position].codes
        return GroupUnits(self._posterior.mixed, self.units, position, codes)

    @cached_property
    def _finest(self) -> GroupUnits | None:
        """The levels of the term that has the most independent intercepts, if any term has such."""
        terms = self._density.terms
        having = [at for at, term in enumerate(terms) if term.intercepts is not None]
        return self._levels(max(having, key=lambda at: len(terms[at].labels))) if having else None

    @cached_property
    def _loosest(self) -> GroupUnits | None:
        """The levels whose intercepts a single row moves most, if any can move alone."""
        can_shift = self._density.covariates.constant.any()
        found = [
            self._levels(at)
            for at, term in enumerate(self._density.terms)
            if term.intercepts is not None or (term.centred_intercepts and can_shift)
        ]
        return max(found, key=GroupUnits.leverage) if len(found) > 1 else next(iter(found), None)

    def _by_row(self, observed: Series | None = None) -> Outcomes:
        return Outcomes(
            pd.Series(self.units.observed, self.rows.index) if observed is None else observed,
            self._posterior.rule.sample,
            self.units.given,
            log_probability=self._loosest.row_log_likelihood if self._loosest else self.units.log_likelihood,
            integrated=Leverages(self._density).log_likelihood,
            refitted=self.units.refitted,
            unit="row",
            remedies=self._density.family.remedies,
        )

    def _by_group(self, levels: GroupUnits) -> Outcomes:
        observed = pd.Series(levels.totals(self.units.observed), self._density.terms[levels.position].labels)
        return Outcomes(
            observed,
            self._posterior.rule.sample,
            levels.given,
            log_probability=levels.log_likelihood,
            refitted=levels.refitted,
            rows=len(self.rows),
        )

    def outcomes(self) -> Outcomes:
        return self._by_row() if self._finest is None else self._by_group(self._finest)

    def rows_within(self) -> Outcomes | None:
        if self._finest is None or np.bincount(self._finest.codes + 1)[1:].max(initial=0) <= 1:
            return None
        return self._by_row()

    def left_out(self, by: Key) -> Outcomes | None:
        if by is None:
            return self._by_row(self.known) if self._finest or self.units.rows.suppressed.any() else None
        terms, name = self._posterior.mixed.density.terms, term_name(by)
        plain = {term.name: at for at, term in enumerate(terms) if term.plain}
        if name not in plain:
            raise ValueError(
                f"A group can be left out where its term is a plain intercept, (1 | g), and {name!r} is not. "
                + (suggestion(name, plain) if plain else "Leave out rows, with loo().")
            )
        return None if self._density.has_one_factor else self._by_group(self._levels(plain[name]))

    def held_out(self) -> Series | None:
        values = (self._finest or self.units).held_out()
        return None if values is None else pd.Series(values, self.outcomes().units)
