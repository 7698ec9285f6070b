"""Marginal effects: how the mean outcome moves with each variable, through every term that holds it."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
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
from bayesreg.regression.variables import (
    Amount,
    CaseBlocks,
    Cases,
    Category,
    Variables,
    along,
    checked_setting,
    encode,
    medians,
    with_values,
)
from bayesreg.results.table import Table
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.threads import blocks, in_threads

_CELLS_PER_BLOCK = 2**18
_CELLS_PER_JOB = 2**24
_CELLS_ENCODED = 2**19
_FIRST_SAMPLE = 512  # rows
_MOST_SHARE = 0.25  # of the rows; a larger sample saves too little
_TOLERANCE = 0.01  # in posterior sds, for each draw; 4,000 draws leave 0.016 in the mean
_STEP = 1e-5  # of a variable's scale, for central differences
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
    cases: CaseBlocks,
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
    covariates, draws, encoder = posterior.density.covariates, posterior.draws, encoding.encoder
    span = covariates.most - covariates.least
    effects = dict(_effects(encoder, cases, variables, span, dummy))
    for label, effect in effects.items():
        if isinstance(effect, _Slope) and effect.name in encoding.needed_by_terms:
            effects[label] = effect._replace(column=None)
    if not effects:
        raise ValueError("The formula has no covariates that vary, so there are no marginal effects.")
    held = _held(encoder, cases, variables, at) | checked_setting("atexog", atexog, encoder.columns)
    for effect in effects.values():
        if isinstance(effect, _Slope) and effect.name not in held and not method.endswith("ex"):
            _check_finite_slope(encoder, effect, variables)
    if at != "overall":
        cases = _distinct(cases, [name for name in (*variables, *encoding.term_columns) if name not in held])
    sums = _Sums(encoding, list(effects.values()), span, method, held, at == "mean")
    rows = covariates.rows if not isinstance(cases, Cases) else len(cases)
    values = _averages(posterior, cases, sums, rows * (at == "overall"))
    table = Draws(values, draws.weights, draws.diagnostics.effective_draws)
    return Table(table, table, pd.Index(list(effects)))


def _effects(
    encoder: Encoder, cases: CaseBlocks, variables: Variables, span: Floats, dummy: bool
) -> Iterator[tuple[str, _Level | _Slope]]:
    """Yield the table's rows, each with its label."""
    typical = {name: variable.typical for name, variable in variables.items()}
    has_offset = encode(encoder, pd.DataFrame([typical])).offset is not None if typical else False
    for name, variable in variables.items():
        own = [j for j, sources in enumerate(encoder.sources) if name in sources]
        column = own[0] if [encoder.names[j] for j in own] == [str(name)] and not has_offset else None
        if isinstance(variable, Amount):
            if dummy and variable.binary:
                yield str(name), _Level(name, 1.0, 0.0)
            elif column is None and len(steps := _steps(encoder, cases, name, variable, span, typical)) > 1:
                yield from _levels(encoder, name, steps, typical)
            else:
                yield str(name), _Slope(name, variable, column)
        elif name not in encoder.levels and all(isinstance(level, bool) for level in variable.levels):
            yield str(name), _Level(name, True, False) if dummy else _Slope(name, None, column)
        else:
            yield from _levels(encoder, name, variable.levels, typical)


def _levels(
    encoder: Encoder, name: Hashable, levels: list[Any], typical: Mapping[Hashable, Any]
) -> Iterator[tuple[str, _Level]]:
    """Set each level against the one that the coding leaves out, or else the first.

    A row takes the name of the coefficient that stands for its level alone, if there is one.
    """
    own = [j for j, sources in enumerate(encoder.sources) if sources == {name}]
    coding = encode(encoder, along(name, levels, typical)).matrix[:, own]
    reference = int(coding.any(axis=1).argmin())
    for at, level in enumerate(levels):
        alone = (coding == np.eye(len(levels))[:, [at]]).all(axis=0) & ~coding[reference].any()
        label = encoder.names[own[alone.argmax()]] if alone.any() else f"{name}[T.{level}]"
        if at != reference:
            yield label, _Level(name, level, levels[reference])


def _steps(
    encoder: Encoder,
    cases: CaseBlocks,
    name: Hashable,
    amount: Amount,
    span: Floats,
    typical: Mapping[Hashable, Any],
) -> list[Any]:
    """Return a value in each band of a number that enters only in bands, as in I(age > 65); else none."""
    probes = np.unique(np.concatenate(cases.map(partial(_probes, name))))
    ones = np.ones(len(probes))
    rows = Cases(along(name, amount.value(probes), typical), ones, ones, np.empty(0, dtype=np.intp))
    columns, offset = _derivative(encoder, rows, _Slope(name, amount, None), span)
    if columns.any() or offset.any():
        return []
    first = np.unique(encode(encoder, rows.frame).matrix, axis=0, return_index=True)[1]
    return rows.frame[name].iloc[np.sort(first)].tolist()


def _probes(name: Hashable, cases: Cases) -> Floats:
    distinct = np.unique(cases.numbers(name))
    return distinct[np.linspace(0, len(distinct) - 1, 1024).astype(np.intp)]


def _check_finite_slope(encoder: Encoder, slope: _Slope, variables: Variables) -> None:
    """Refuse a root at zero, where differences would give a number that only reflects their step."""
    name, amount, column = slope
    if column is not None or amount is None or amount.least or amount.origin is not None:
        return
    typical = {name: variable.typical for name, variable in variables.items()}
    zero, near, far = encode(encoder, along(name, floats([0, 1e-10, 1e-8]) * amount.most, typical)).matrix
    rise, whole = np.abs(near - zero), np.abs(far - zero)  # straight: 1 to 100; a jump: 1 to 1
    if ((rise > 1e-13 * np.abs(zero)) & (rise > 0.02 * whole) & (rise < 0.98 * whole)).any():
        raise ValueError(
            f"The derivative by {name!r} is infinite where it is 0, so it has no average. "
            'Use at="mean", or method="dyex".'
        )


def _held(encoder: Encoder, cases: CaseBlocks, variables: Variables, at: str) -> dict[Hashable, Any]:
    if at == "median":
        return medians(cases, variables)
    if at == "mean":
        return {name: one.typical for name, one in variables.items() if isinstance(one, Amount)}
    if at == "zero":
        typical = {name: variable.typical for name, variable in variables.items()}
        return {name: _zero(encoder, name, one, typical) for name, one in variables.items()}
    return {}


def _zero(encoder: Encoder, name: Hashable, variable: Amount | Category, typical: Any) -> Any:
    if isinstance(variable, Amount):
        return variable.value(0.0)
    contrasts = _levels(encoder, name, variable.levels, typical)
    return next((contrast.reference for _, contrast in contrasts), variable.typical)


def _distinct(cases: CaseBlocks, names: list[Hashable]) -> Cases:
    """Gather, for each block, the trials in each group at each combination of these categories."""
    parts = cases.map(partial(_tallied, names))
    trials = np.concatenate([part.size for part in parts])
    frame = pd.concat([part.frame for part in parts], ignore_index=True)
    return Cases(frame, trials, trials, np.concatenate([part.groups for part in parts]))


def _tallied(names: list[Hashable], cases: Cases) -> Cases:
    codes = cases.groups if len(cases.groups) else np.zeros(len(cases), dtype=np.intp)
    for name in names:
        codes = pd.factorize(codes * len(cases) + cases.frame[name].factorize()[0])[0]
    _, first, codes = np.unique(codes, return_index=True, return_inverse=True)
    return replace(cases.take(first), size=floats(np.bincount(codes, cases.size)))


def _ends(cases: Cases, slope: _Slope) -> tuple[tuple[Any, Any], Floats]:
    """Return a variable's values on either side of each row's own, and the distance between the two."""
    name, amount, _ = slope
    if amount is None:
        return (False, True), np.ones(len(cases))
    x, reach = cases.numbers(name), amount.most - amount.least
    # The scale is a value's own size where a logarithm may be taken, and the centre's where not.
    size = np.abs(x) + (0 if amount.least >= 0 else min(-amount.least, abs(amount.most)))
    step = _STEP * np.minimum(reach or np.inf, np.where(size > 0, size, reach or 1.0))
    lower, upper = x - step, x + step
    if reach:  # a spline or a root may not exist beyond the values fitted
        lower, upper = lower.clip(np.minimum(x, amount.least)), upper.clip(None, np.maximum(x, amount.most))
    return (amount.value(lower), amount.value(upper)), upper - lower


def _derivative(encoder: Encoder, cases: Cases, slope: _Slope, span: Floats) -> tuple[Floats, Floats]:
    """Return the derivatives of the design's columns and of the offset; a jump counts for nothing."""
    name, (ends, width) = slope.name, _ends(cases, slope)
    jump = np.where((span > 0) & (slope.amount is not None), _JUMP * span, np.inf)
    low, high = (encode(encoder, with_values(cases.frame, {name: end})) for end in ends)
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
        if len(cases.groups):  # each block of rows then needs the effects of few groups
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
        draws = len(predictor.points)
        parts = blocks(len(rows), max(_CELLS_PER_BLOCK // draws, 16))
        sums, totals = np.empty((len(self.effects), draws)), dict[tuple[Hashable, Any], Floats]()
        direct: dict[int, int] = {}
        for at, effect in enumerate(self.effects):
            if isinstance(effect, _Level):
                for level in effect[1:]:
                    if (effect.name, level) not in totals:
                        changed = self._encoded(cases, {effect.name: level})
                        totals[effect.name, level] = self._total(predictor, changed, parts)
                sums[at] = totals[effect.name, effect.level] - totals[effect.name, effect.reference]
            elif effect.column is None:
                sums[at] = self._slope(predictor, cases, rows, effect, parts)
            else:
                direct[at] = effect.column
        if direct:
            sums[list(direct)] = self._direct_slopes(predictor, rows, list(direct.values()), parts)
        return sums

    def _encoded(self, cases: Cases, setting: Mapping[Hashable, Any]) -> Block:
        rows, observed = Rows(with_values(cases.frame, setting), ()), Observed(cases.outcome, cases.size)
        return self._pool(self.encoding.encode(rows, self.encoding.effect_names, observed)[0])

    def _pool(self, rows: Block) -> Block:
        if not self.pooled:
            return rows
        shares, ones = rows.size / rows.size.sum(), np.ones(len(rows))
        offset = rows.offset @ shares * ones if len(rows.offset) else rows.offset
        return replace(rows, columns=np.outer(rows.columns @ shares, ones), offset=offset)

    def _total(self, predictor: Predictor, rows: Block, parts: Sequence[slice]) -> Floats:
        means = (predictor.mean(predictor(rows.take(part))) for part in parts)
        values = (np.log(mean.clip(1e-300)) for mean in means) if self.method.startswith("ey") else means
        return floats(sum(rows.size[part] @ value for part, value in zip(parts, values, strict=True)))

    def _response(self, predictor: Predictor, linear: Floats) -> Floats:
        """Return the derivative, by the linear predictor, of the mean or of its logarithm."""
        slope = predictor.slope(linear)
        return slope / predictor.mean(linear).clip(1e-300) if self.method.startswith("ey") else slope

    def _slope(
        self, predictor: Predictor, cases: Cases, rows: Block, slope: _Slope, parts: Sequence[slice]
    ) -> Floats:
        columns, offset = _derivative(self.encoding.encoder, cases, slope, self.span)
        change = self._pool(replace(rows, columns=columns, offset=offset))
        unit = 1.0 if slope.amount is None else slope.amount.most - slope.amount.least or 1.0
        moved = replace(
            rows, columns=rows.columns + unit * change.columns, offset=rows.offset + unit * change.offset
        )
        if (
            slope.name in self.encoding.needed_by_terms and rows.effects is not None
        ):  # a random slope, or a walk
            moved = replace(
                moved, effects=rows.effects + unit * self._loadings_slope(cases, slope, rows.effects)
            )
        weights, total = rows.size / unit, floats(0.0)
        if self.method.endswith("ex"):
            x = cases.numbers(slope.name)
            weights = weights * (np.average(x, weights=rows.size) if self.pooled else x)
        for part in parts:
            linear = predictor(rows.take(part))
            total = total + weights[part] @ (
                self._response(predictor, linear) * (predictor(moved.take(part)) - linear)
            )
        return total

    def _loadings_slope(self, cases: Cases, slope: _Slope, loadings: Sparse) -> Sparse:
        """Return the derivative of the rows' loadings on the fitted effects."""
        ends, width = _ends(cases, slope)
        frames = (Rows(with_values(cases.frame, {slope.name: end}), ()) for end in ends)
        low, high = (
            self.encoding.loadings(rows, self.encoding.effect_names)[0][:, : loadings.shape[1]]
            for rows in frames
        )
        return diagonal(1 / width) @ (high - low)

    def _direct_slopes(
        self, predictor: Predictor, rows: Block, columns: list[int], parts: Sequence[slice]
    ) -> Floats:
        """Sum the effects of variables whose slope is the same in every row, and so share one response."""
        weights = rows.size * rows.columns[columns] if self.method.endswith("ex") else rows.size[None]
        response = sum(
            weights[:, part] @ self._response(predictor, predictor(rows.take(part))) for part in parts
        )
        copies, unit = rows.take(np.zeros(len(columns) + 1, dtype=np.intp)), np.where(self.span, self.span, 1)
        copies.columns[columns, np.arange(len(columns))] += unit[columns]
        linear = predictor(copies)
        return floats(response * (linear[:-1] - linear[-1]) / unit[columns, None])


def _sampled(cases: Cases, share: float) -> Cases:
    """Return a seeded sample with a row of every group, weighted so that each group keeps its trials."""
    groups = cases.groups if len(cases.groups) else np.zeros(len(cases), dtype=np.intp)
    chosen = np.random.default_rng(0).random(len(cases)) < share
    chosen[0], chosen[1:] = True, chosen[1:] | (np.diff(groups) != 0)  # the groups are in order
    sample, groups, totals = (
        cases.take(np.flatnonzero(chosen)),
        groups[chosen],
        np.bincount(groups, cases.size),
    )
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
