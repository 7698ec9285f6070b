"""Marginal effects: how the mean outcome moves with each variable, through every term that holds it."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.data.formulas import Encoder
from bayesreg.data.rows import Rows
from bayesreg.distributions.draws import Draws
from bayesreg.errors import check_choice
from bayesreg.regression.blocks import Block
from bayesreg.regression.encoding import Encoding
from bayesreg.regression.families.base import Observed
from bayesreg.regression.posterior import Posterior, Predictor
from bayesreg.regression.terms.base import Sparse, diagonal
from bayesreg.regression.variables import CaseBlocks, Cases, Variables
from bayesreg.results.covariates import Amount, along, checked_setting, with_values
from bayesreg.results.table import Table
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_PER_BLOCK = 2**16
_CELLS_PER_JOB = 2**23
_CELLS_ENCODED = 2**19
_FIRST_SAMPLE = 512  # rows
_MOST_SHARE = 0.25  # of the rows; a larger sample saves too little
_TOLERANCE = 0.01  # in posterior sds, for each draw; 4,000 draws leave 0.016 in the mean
_STEP = 1e-5  # of a variable's scale, for central differences
_MICROSECOND = 1 / 86_400e6  # in days: the least step of a date
_JUMP = 0.01  # of a column's range: more than a smooth column moves in such a step


class _Level(NamedTuple):
    """The change from setting the variable ``name`` to its ``reference``, to setting it to ``level``."""

    name: Hashable
    level: Any
    reference: Any


class _Slope(NamedTuple):
    """The derivative by a variable; ``amount`` is None for a boolean.

    ``column`` is its place in the design, where it enters only as it stands.
    """

    name: Hashable
    amount: Amount | None
    column: int | None


def marginal_effects(
    posterior: Posterior,
    encoding: Encoding,
    variables: Variables,
    at: str,
    method: str,
    atexog: Any,
    dummy: bool,
) -> Table:
    """Return the table of effects; the last four arguments are those of ``get_margeff``."""
    check_choice("at", at, ["overall", "mean", "median", "zero"])
    check_choice("method", method, ["dydx", "eyex", "dyex", "eydx"])
    if dummy and method.endswith("ex"):
        raise ValueError(f"dummy=True has no meaning with method={method!r}. Leave out one of them.")
    covariates, draws, cases = posterior.density.covariates, posterior.draws, variables.cases
    span = covariates.most - covariates.least
    effects = dict(_effects(variables, span, dummy, encoding.needed_by_terms))
    if not effects:
        raise ValueError("The formula has no covariates that vary, so there are no marginal effects.")
    held = _held(variables, at) | checked_setting("atexog", atexog, encoding.encoder.columns)
    for effect in effects.values():
        if isinstance(effect, _Slope) and effect.name not in held and not method.endswith("ex"):
            _check_finite_slope(variables, effect)
    if at != "overall":
        cases = _distinct(
            cases, [name for name in (*variables.each, *encoding.reader.term_columns) if name not in held]
        )
    sums = _Sums(encoding, list(effects.values()), span, method, held, at == "mean")
    rows = len(cases) if isinstance(cases, Cases) else covariates.rows
    values = _averages(posterior, cases, sums, rows * (at == "overall"))
    table = Draws(values, draws.weights, draws.diagnostics.effective_draws)
    return Table(table, table, pd.Index(list(effects)))


def _effects(
    variables: Variables, span: Floats, dummy: bool, in_terms: Sequence[Hashable]
) -> Iterator[tuple[str, _Level | _Slope]]:
    """Yield the table's rows, each with its label. The variables ``in_terms`` also enter random terms."""
    encoder = variables.encoder
    for name, variable in variables.each.items():
        own = [j for j, sources in enumerate(encoder.sources) if name in sources]
        plain = [encoder.names[j] for j in own] == [str(name)] and not variables.has_offset
        slope = _Slope(name, variables.amounts.get(name), own[0] if plain and name not in in_terms else None)
        if slope.amount is None:
            if name not in encoder.levels and all(isinstance(level, bool) for level in variable.levels):
                yield str(name), _Level(name, True, False) if dummy else slope
            else:
                yield from _levels(variables, name, variable.levels)
        elif dummy and slope.amount.binary:
            yield str(name), _Level(name, 1.0, 0.0)
        elif not plain and len(bands := _bands(variables, slope, span)) > 1:
            yield from _levels(variables, name, bands)
        else:
            yield str(name), slope


def _levels(variables: Variables, name: Hashable, levels: list[Any]) -> Iterator[tuple[str, _Level]]:
    """Set each level against the one that the coding leaves out, or else the first.

    A row takes the name of the coefficient that stands for its level alone, if there is one.
    """
    encoder = variables.encoder
    own = [j for j, sources in enumerate(encoder.sources) if sources == {name}]
    coding = variables.design(name, levels).matrix[:, own]
    reference = int(coding.any(axis=1).argmin())
    indicators = (np.count_nonzero(coding, axis=0) == 1) & ~coding[reference].any()
    for at, level in enumerate(levels):
        alone = indicators & (coding[at] == 1)
        label = encoder.names[own[alone.argmax()]] if alone.any() else f"{name}[T.{level}]"
        if at != reference:
            yield label, _Level(name, level, levels[reference])


def _bands(variables: Variables, slope: _Slope, span: Floats) -> list[Any]:
    """Return a value in each band of a number that enters only in bands, as in I(age > 65); else none."""
    name = slope.name
    probes = np.unique(np.concatenate(variables.cases.map(partial(_probes, name))))
    frame = along(name, variables.amounts[name].value(probes), variables.typical)
    rows = Cases(frame, np.ones(len(frame)), np.zeros(len(frame), dtype=np.intp))
    columns, offset = _derivative(variables.encoder, rows, slope, span)
    if columns.any() or offset.any():
        return []
    first = np.unique(variables.design(name, frame[name]).matrix, axis=0, return_index=True)[1]
    return frame[name].iloc[np.sort(first)].tolist()


def _probes(name: Hashable, cases: Cases) -> Floats:
    distinct = np.unique(cases.numbers(name))
    return distinct[np.linspace(0, len(distinct) - 1, 1024).astype(np.intp)]


def _check_finite_slope(variables: Variables, slope: _Slope) -> None:
    """Refuse a root at zero, where differences would give a number that only reflects their step."""
    name, amount, column = slope
    if column is not None or amount is None or amount.least or amount.origin is not None:
        return
    zero, near, far = variables.design(name, floats([0, 1e-10, 1e-8]) * amount.most).matrix
    rise, whole = np.abs(near - zero), np.abs(far - zero)  # straight: 1 to 100; a jump: 1 to 1
    if ((rise > 1e-13 * np.abs(zero)) & (rise > 0.02 * whole) & (rise < 0.98 * whole)).any():
        raise ValueError(
            f"The derivative by {name!r} is infinite where it is 0, so it has no average. "
            'Use at="mean", or method="dyex".'
        )


def _held(variables: Variables, at: str) -> dict[Hashable, Any]:
    if at == "median":
        return variables.medians()
    if at == "mean":
        return {name: amount.typical for name, amount in variables.amounts.items()}
    return {name: _zero(variables, name) for name in variables.each} if at == "zero" else {}


def _zero(variables: Variables, name: Hashable) -> Any:
    if name in variables.amounts:
        return variables.amounts[name].value(0.0)
    contrasts = _levels(variables, name, variables.each[name].levels)
    return next((contrast.reference for _, contrast in contrasts), variables.typical[name])


def _distinct(cases: CaseBlocks, names: list[Hashable]) -> Cases:
    """Gather, for each block, the trials in each group at each combination of these categories."""
    parts = cases.map(partial(_tallied, names))
    trials = np.concatenate([part.size for part in parts])
    frame = pd.concat([part.frame for part in parts], ignore_index=True)
    return Cases(frame, trials, np.concatenate([part.groups for part in parts]))


def _tallied(names: list[Hashable], cases: Cases) -> Cases:
    codes = cases.groups
    for name in names:
        codes = pd.factorize(codes * len(cases) + cases.frame[name].factorize()[0])[0]
    _, first, codes = np.unique(codes, return_index=True, return_inverse=True)
    return replace(cases.take(first), size=floats(np.bincount(codes, cases.size)))


def _ends(cases: Cases, slope: _Slope) -> tuple[list[Rows], Floats]:
    """Return the rows with a variable a little below and above its own values, and the distance between."""
    name, amount, _ = slope
    if amount is None:
        return [cases.with_values({name: end}) for end in (False, True)], np.ones(len(cases))
    x, reach = cases.numbers(name), amount.most - amount.least
    # The scale is a value's own size where a logarithm may be taken, and the centre's where not.
    size = np.abs(x) + (0 if amount.least >= 0 else min(-amount.least, abs(amount.most)))
    step = _STEP * np.minimum(reach or np.inf, np.where(size > 0, size, reach or 1.0))
    step = np.maximum(step, _MICROSECOND * amount.dates)
    lower, upper = x - step, x + step
    if reach:  # a spline or a root may not exist beyond the values fitted
        lower, upper = lower.clip(np.minimum(x, amount.least)), upper.clip(None, np.maximum(x, amount.most))
    ends = [cases.with_values({name: amount.value(end)}) for end in (lower, upper)]
    if amount.origin is not None:  # times are rounded, so the step is measured as it was taken
        lower, upper = (amount.numbers(rows.frame[name]) for rows in ends)
    return ends, upper - lower


def _derivative(encoder: Encoder, cases: Cases, slope: _Slope, span: Floats) -> tuple[Floats, Floats]:
    """Return the derivatives of the design's columns and of the offset; a jump counts for nothing."""
    ends, width = _ends(cases, slope)
    jump = np.where((span > 0) & (slope.amount is not None), _JUMP * span, np.inf)
    low, high = (encoder.design(rows) for rows in ends)
    rise = high.matrix - low.matrix
    offset = np.empty(0) if high.offset is None or low.offset is None else (high.offset - low.offset) / width
    return np.where(np.abs(rise) > jump, 0.0, rise).T / width, offset


@dataclass(frozen=True)
class _Sums:
    """Sums effects over a block's trials. It holds no rows, so that it can be sent to a partition.

    With ``pooled``, the design's columns are set to their means, and so a category to its shares.
    """

    encoding: Encoding
    effects: Sequence[_Level | _Slope]
    span: Floats
    method: str
    held: Mapping[Hashable, Any]
    pooled: bool

    def __call__(self, predictor: Predictor, share: float, cases: Cases) -> Floats:
        """Return the effects-by-draws sums, as a random ``share`` of the rows estimates them."""
        if cases.groups.any():  # each block of rows then needs the effects of few groups
            cases = cases.take(np.argsort(cases.groups, kind="stable"))
        if share < 1:
            cases = _sampled(cases, share)
        cases = replace(cases, frame=with_values(cases.frame, self.held))
        length = min(_CELLS_ENCODED // len(self.span), _CELLS_PER_JOB // len(predictor.points))
        parts = blocks(len(cases), len(cases) if self.pooled else length)
        sums = in_threads(lambda rows: self._summed(predictor, cases.take(rows)), parts)
        return floats(sum(sums))

    def _summed(self, predictor: Predictor, cases: Cases) -> Floats:
        rows = self._encoded(cases, {})
        effects = predictor.of_effects(rows)  # most variables leave them as they are, so they are summed once

        @cache
        def total(name: Hashable, level: Any) -> Floats:
            if name in self.encoding.reader.term_columns:
                changed = self._encoded(cases, {name: level})
                return self._total(predictor, changed, predictor.of_effects(changed))
            return self._total(predictor, self._encoded(cases, {name: level}, with_effects=False), effects)

        sums, direct = np.empty((len(self.effects), len(predictor.points))), dict[int, int]()
        for at, effect in enumerate(self.effects):
            if isinstance(effect, _Level):
                sums[at] = total(effect.name, effect.level) - total(effect.name, effect.reference)
            elif effect.column is None:
                sums[at] = self._slope(predictor, cases, rows, effects, effect)
            else:
                direct[at] = effect.column
        if direct:
            sums[list(direct)] = self._direct_slopes(predictor, rows, effects, list(direct.values()))
        return sums

    def _encoded(self, cases: Cases, setting: Mapping[Hashable, Any], with_effects: bool = True) -> Block:
        kept, observed = self.encoding.effect_names * with_effects, Observed(np.zeros(len(cases)), cases.size)
        return self._pool(self.encoding.encode(cases.with_values(setting), kept, observed)[0])

    def _pool(self, rows: Block) -> Block:
        if not self.pooled:
            return rows
        shares, ones = rows.size / rows.size.sum(), np.ones(len(rows))
        offset = rows.offset @ shares * ones if len(rows.offset) else rows.offset
        return replace(rows, columns=np.outer(rows.columns @ shares, ones), offset=offset)

    def _total(self, predictor: Predictor, rows: Block, effects: Floats | None) -> Floats:
        total = np.zeros(len(predictor.points))
        for part, linear in _in_parts(predictor, rows, effects):
            mean = predictor.mean(linear)
            total += rows.size[part] @ (np.log(mean.clip(1e-300)) if self.method.startswith("ey") else mean)
        return total

    def _response(self, predictor: Predictor, linear: Floats) -> Floats:
        """Return the derivative, by the linear predictor, of the mean or of its logarithm."""
        slope = predictor.slope(linear)
        return slope / predictor.mean(linear).clip(1e-300) if self.method.startswith("ey") else slope

    def _slope(
        self, predictor: Predictor, cases: Cases, rows: Block, effects: Floats | None, slope: _Slope
    ) -> Floats:
        columns, offset = _derivative(self.encoding.encoder, cases, slope, self.span)
        change = self._pool(replace(rows, columns=columns, offset=offset, effects=None))
        if slope.name in self.encoding.needed_by_terms:  # a random slope, or a walk
            change = replace(change, effects=self._loadings_slope(cases, slope))
        weights, total = rows.size, np.zeros(len(predictor.points))
        if self.method.endswith("ex"):
            x = cases.numbers(slope.name)
            weights = weights * (np.average(x, weights=rows.size) if self.pooled else x)
        for part, linear in _in_parts(predictor, rows, effects):
            total += weights[part] @ (self._response(predictor, linear) * predictor.change(change.take(part)))
        return total

    def _loadings_slope(self, cases: Cases, slope: _Slope) -> Sparse:
        """Return the derivative of the rows' loadings on the fitted effects."""
        (ends, width), encoding = _ends(cases, slope), self.encoding
        fitted = sum(term.size for term in encoding.terms)
        low, high = (encoding.loadings(rows, encoding.effect_names)[0][:, :fitted] for rows in ends)
        return diagonal(1 / width) @ (high - low)

    def _direct_slopes(
        self, predictor: Predictor, rows: Block, effects: Floats | None, columns: list[int]
    ) -> Floats:
        """Sum the effects of variables whose slope is the same in every row, and so share one response."""
        weights = rows.size * rows.columns[columns] if self.method.endswith("ex") else rows.size[None]
        parts = _in_parts(predictor, rows, effects)
        response = sum(weights[:, part] @ self._response(predictor, linear) for part, linear in parts)
        return floats(response * predictor.points[:, columns].T)


def _in_parts(predictor: Predictor, rows: Block, effects: Floats | None) -> Iterator[tuple[slice, Floats]]:
    """Yield a few rows at a time, and their linear predictors with these ``effects`` for their own."""
    fixed = replace(rows, effects=None)
    for part in blocks(len(rows), max(_CELLS_PER_BLOCK // len(predictor.points), 8)):
        linear = predictor(fixed.take(part))
        yield part, linear if effects is None else np.add(linear, effects[part], out=linear)


def _sampled(cases: Cases, share: float) -> Cases:
    """Return a seeded sample with a row of every group, weighted so that each group keeps its trials."""
    groups, chosen = cases.groups, np.random.default_rng(0).random(len(cases)) < share
    chosen[0], chosen[1:] = True, chosen[1:] | (np.diff(groups) != 0)  # the groups are in order
    totals = np.bincount(groups, cases.size)
    sample, groups = cases.take(np.flatnonzero(chosen)), groups[chosen]
    return replace(sample, size=sample.size * totals[groups] / np.bincount(groups, sample.size)[groups])


def _averages(posterior: Posterior, cases: CaseBlocks, sums: _Sums, rows: int) -> Floats:
    """Return the draws-by-effects averages over the trials.

    With many ``rows``, the average over a sample of them errs by nearly a linear function of the
    parameters. That function is fitted to the exact averages at a few draws. The sample grows until
    the fit predicts each of those from the others, and then serves all the draws.
    """

    def average(predictor: Predictor, share: float) -> Floats:
        total = sum(cases.map(partial(sums, predictor, share)))
        return floats(total / posterior.density.covariates.size).T

    points, weights = posterior.draws.points, posterior.draws.weights
    count, share = 2 * points.shape[1] + 16, _FIRST_SAMPLE / max(rows, 1)
    if share < _MOST_SHARE and 4 * count < np.count_nonzero(weights):
        anchors = np.random.default_rng(0).choice(len(points), count, replace=False, p=weights)
        predictor, centred = posterior.predictor(points[anchors]), points - weights @ points
        basis = np.column_stack([np.ones(len(points)), centred / centred.std(axis=0)])
        exact, solver = average(predictor, 1.0), np.linalg.pinv(basis[anchors])
        leverage = np.sum(basis[anchors] * solver.T, axis=1, keepdims=True)
        while share < _MOST_SHARE:
            errors = exact - average(predictor, share)
            left_out = (errors - basis[anchors] @ (solver @ errors)) / (1 - leverage)
            if (np.sqrt(np.mean(left_out**2, axis=0)) <= _TOLERANCE * exact.std(axis=0) + 1e-300).all():
                return floats(average(posterior.predictor(), share) + basis @ (solver @ errors))
            share *= 4
    return average(posterior.predictor(), 1.0)
