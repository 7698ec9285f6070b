"""The origins and units of the default prior, which no single row can move far."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesreg.errors import warn
from bayesreg.regression.blocks import Block, Blocks
from bayesreg.regression.medians import Weighted, middle_values_in_blocks
from bayesreg_kernels.arrays import Bools, Floats, Ints, floats


class Scaling(NamedTuple):
    """The design, less ``origin``, times ``cleared`` has columns of the sizes ``unit``, about zero."""

    origin: Floats
    cleared: Floats
    unit: Floats
    offset: float


def robust_scaling(
    data: Blocks,
    samples: Sequence[Block],
    terms: Sequence[str],
    sources: Sequence[frozenset[Hashable]],
    constant: Bools,
    span: Floats,
) -> Scaling:
    """Return the columns' medians and units, with products and powers cleared of their lower terms.

    A column's unit is the median distance from its median, among the trials that differ from it.
    ``constant`` flags the columns that add up to 1, and ``span`` is each column's range.
    """
    size, products = len(terms), list(_products(terms, sources, constant))
    sums = [product.own for product in products if product.nested]
    lower, upper, trials = middle_values_in_blocks(data, partial(_variables, constant, sums), samples)
    median = np.nan_to_num((lower + upper) / 2)
    near, far, differing = middle_values_in_blocks(data, partial(_distances, constant, sums, median), samples)
    distance, share = (near + far) / 2, (differing / trials.clip(1e-300))[:size]
    unit = np.where(distance > 0, distance, np.where(median != 0, np.abs(median), 1.0))
    # A median that falls midway between a column's only two values would halve the step.
    (midway,) = np.nonzero((span > 0) & ((upper - lower)[:size] == span))
    unit[midway], share[midway] = span[midway], 0.5
    origin, cleared, units = median[:size] * constant.any(), np.eye(size), unit[:size].copy()
    if products:
        local = _Local(products, constant, sums, median, unit, origin)
        squares = [floats(sum(parts)) for parts in zip(*data.map(local.squares), strict=True)]
        fits = [_regress(gram, len(product.basis)) for product, gram in zip(products, squares, strict=True)]
        sizes = [floats(sum(parts)) for parts in zip(*data.map(partial(local.residuals, fits)), strict=True)]
        for (own, basis, *_), gram, fit, moments in zip(products, squares, fits, sizes, strict=True):
            whole = gram.diagonal()[len(basis) :]
            apart = moments[2] > 1e-13 * whole  # otherwise the lower terms span it, or all but do
            if (~apart & (moments[2] > 1e-24 * whole)).any() and (np.abs(median) > 100 * unit)[basis].any():
                warn(
                    f"The term {terms[own[0]]} is lost to rounding, since a variable in it varies little for "
                    "its distance from 0. The estimates can be wrong. Write center(...) around that variable."
                )
            cleared[np.ix_(basis, own[apart])] = -(fit * unit[own] / unit[basis, None])[:, apart]
            # Of residuals that are all 0 or of one size, these are that size and their share.
            total, first, second = moments[:, apart]
            units[own[apart]] *= second / first
            share[own[apart]] = first / second * first / total
    # Many wide priors together expect near certainty in every row, which inflates all the coefficients.
    # So the columns share one variance, each as far as its trials differ from the median.
    units *= np.sqrt(1 + share * max(share.sum() - 1, 0))
    return Scaling(origin, cleared, units, float(median[-1]))


def _variables(constant: Bools, sums: Sequence[Ints], block: Block) -> Iterator[Weighted]:
    """Yield the columns (with no values for a constant), some sums of columns, and the offset."""
    weights = None if (block.size == 1).all() else block.size
    for column, skipped in zip(block.columns, constant, strict=True):
        yield (column[:0], None) if skipped else (column, weights)
    for own in sums:
        yield block.columns[own].sum(axis=0), weights
    yield block.offset, weights if len(block.offset) else None


def _distances(constant: Bools, sums: Sequence[Ints], medians: Floats, block: Block) -> Iterator[Weighted]:
    for (values, weights), median in zip(_variables(constant, sums, block), medians, strict=True):
        distances = values - median
        differs = np.abs(distances, out=distances) > 1e-15 * abs(median)  # by more than rounding
        if not differs.all():
            distances, weights = distances[differs], None if weights is None else weights[differs]
        yield distances, weights


class _Product(NamedTuple):
    """A term's ``own`` columns, and the ``basis`` of the earlier terms that read no other variables.

    ``gauges`` are the positions among `_variables` that tell how far out a row lies. A ``nested`` term,
    as x:g beside g alone, has a variable that shows only in the sum of its columns.
    """

    own: Ints
    basis: Ints
    gauges: list[int]
    nested: bool


def _products(
    terms: Sequence[str], sources: Sequence[frozenset[Hashable]], constant: Bools
) -> Iterator[_Product]:
    gauges: dict[int, list[int]] = {}
    next_sum = len(terms)
    for term in dict.fromkeys(terms):
        own = [j for j, other in enumerate(terms) if other == term]
        reads = sources[own[0]]
        lower = [j for j in range(own[0]) if sources[j] and sources[j] <= reads]
        if not lower or constant[own[0]]:
            gauges |= {j: [] if constant[j] else [j] for j in own}
            continue
        nested = frozenset().union(*(sources[j] for j in lower)) != reads
        inherited = sorted({gauge for j in lower for gauge in gauges[j]}) + [next_sum] * nested
        gauges |= dict.fromkeys(own, inherited)
        next_sum += nested
        yield _Product(np.array(own), np.union1d(lower, np.flatnonzero(constant)), inherited, nested)


@dataclass(frozen=True)
class _Local:
    """Regressions of products on their lower terms, with weights that fall e-fold with each unit out."""

    products: Sequence[_Product]
    constant: Bools
    sums: Sequence[Ints]
    median: Floats
    unit: Floats
    origin: Floats

    def _weighted(self, block: Block) -> Iterator[tuple[Floats, Floats]]:
        variables = [values for values, _ in _variables(self.constant, self.sums, block)]
        for own, basis, gauges, _ in self.products:
            distance = sum(np.abs(variables[j] - self.median[j]) / self.unit[j] for j in gauges)
            at = np.concatenate([basis, own])
            columns = (block.columns[at] - self.origin[at, None]) / self.unit[at, None]
            yield columns, block.size * np.exp(-distance)

    def squares(self, block: Block) -> list[Floats]:
        """Return each regression's sums of squares and products."""
        return [(columns * weights) @ columns.T for columns, weights in self._weighted(block)]

    def residuals(self, fits: Sequence[Floats], block: Block) -> list[Floats]:
        """Return each regression's weighted sums of 1, of absolute and of squared residuals."""
        sums = []
        for (columns, weights), fit in zip(self._weighted(block), fits, strict=True):
            sizes = np.abs(columns[len(fit) :] - fit.T @ columns[: len(fit)])
            sums.append(np.stack([sizes**power @ weights for power in range(3)]))
        return sums


def _regress(squares: Floats, count: int) -> Floats:
    """Return the coefficients of the later columns on the first ``count``."""
    norms = np.sqrt(squares.diagonal()[:count, None]).clip(1e-150)
    correlation = squares[:count, :count] / norms / norms.T
    return floats(np.linalg.lstsq(correlation, squares[:count, count:] / norms, rcond=1e-14)[0] / norms)
