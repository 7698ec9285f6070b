"""League tables and flags: which rows are the largest, and which are past a threshold."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import special

from bayesreg.distributions.base import Joint, Marginals
from bayesreg.inference.diagnostics import SEED
from bayesreg_kernels.arrays import Bools, Floats, Ints, floats
from bayesreg_kernels.threads import blocks, in_threads

type Side = Literal["above", "below", "either"]
_Columns = dict[str, NDArray[Any]]
_Places = NDArray[np.uint16 | np.uint32]

_CELLS_AT_ONCE = 2**21
_CELLS_PER_THREAD = 2**17
_MOST_EXACT_ROWS = 20
_MOST_COMPARED = 12  # so few rows are ranked faster by comparing every pair than by sorting
_MOST_PACKED = 2**17  # the positions of more would take so many bits that most draws seem tied
_SCORES = np.linspace(-7, 7, 561)


def false_flag_probability(marginals: Marginals, threshold: Floats, side: Side) -> Floats:
    """Return the probability that each row is not strictly on that side (or its likelier side)."""
    if side == "above":
        return marginals.cdf(threshold)
    if side == "below":
        return marginals.at_least(threshold)
    if not threshold.any():
        return marginals.false_sign_rates()
    return np.minimum(marginals.at_least(threshold), marginals.cdf(threshold))


def largest_set(false: Floats, fdr: float) -> Bools:
    """Flag as many rows as keep the mean of their ``false`` probabilities within ``fdr``."""
    ordered = np.sort(false)
    count = np.count_nonzero(np.cumsum(ordered - fdr) <= 0)
    if not count:
        return np.zeros(len(false), dtype=bool)
    flags: Bools = false < ordered[count - 1]
    flags[np.flatnonzero(false == ordered[count - 1])[: count - np.count_nonzero(flags)]] = True
    return flags


def rank_draws(rows: int) -> int:
    """Return how many draws to rank: 100,000 of a small table, 1,000 of 10,000 rows, and at least 200."""
    return int(min(np.clip(4_000_000 // rows, 1_000, 100_000), max(50_000_000 // rows, 200)))


def ranks(marginals: Marginals, joint: Joint, rivals: Sequence[Ints], alpha: float, top: int) -> _Columns:
    """Return the columns of `Table.ranks`, for sets-by-rows arrays of the rows that compete, widest last."""
    if not isinstance(top, int | np.integer) or not 1 <= top <= rivals[-1].shape[1]:
        raise ValueError(
            f"top must be a whole number from 1 to the {rivals[-1].shape[1]:,} rows, not {top!r}."
        )
    parts = [_ranks(marginals, joint, sets, alpha, int(top)) for sets in rivals]
    order = np.argsort(np.concatenate([sets.ravel() for sets in rivals]))
    return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}


def _ranks(marginals: Marginals, joint: Joint, sets: Ints, alpha: float, top: int) -> _Columns:
    size, width, rng = sets.size, sets.shape[1], np.random.default_rng(SEED)
    draws = rank_draws(size)
    places, loss = np.empty((draws, size), dtype=np.uint16 if width < 2**16 else np.uint32), np.zeros(size)
    at = np.ceil(floats([alpha / 2, 0.5, 1 - alpha / 2]) * draws).astype(np.intp) - 1

    def rank(job: tuple[Floats, _Places, np.random.Generator]) -> Floats:
        """Write some draws' places, and return their total shortfalls from the largest."""
        values, out, rng = job
        out[:] = _places(values := values.reshape(-1, width), rng).reshape(out.shape)
        return floats((values.max(axis=1, keepdims=True) - values).reshape(out.shape).sum(axis=0))

    def summarise(rows: slice) -> Floats:
        ordered = np.sort(places[:, rows].T.copy(), axis=1)
        return np.vstack([ordered.mean(axis=1), np.mean(ordered <= top, axis=1), ordered[:, at].T])

    for block in blocks(draws, _CELLS_AT_ONCE // size):
        values, out = joint.sample(block.stop - block.start, rng, sets.ravel()), places[block]
        parts = blocks(len(values), _CELLS_PER_THREAD // size)
        jobs = [
            (values[part], out[part], own) for part, own in zip(parts, rng.spawn(len(parts)), strict=True)
        ]
        loss += sum(in_threads(rank, jobs)) / draws
    found = np.hstack(in_threads(summarise, blocks(size, 4 * _CELLS_PER_THREAD // draws)))
    mean, prob_top, (lower, median, upper) = found[0], found[1], found[2:].astype(np.intp)
    if joint.independent and not marginals.discrete and len(marginals) == width <= _MOST_EXACT_ROWS:
        mean, prob_top, loss = _integrated(marginals.take(sets[0]), top) or (mean, prob_top, loss)
    columns = {"mean": mean, "lower": lower, "median": median, "upper": upper}
    return columns | {"prob_top": prob_top, "expected_loss": loss}


def _places(values: Floats, rng: np.random.Generator) -> _Places:
    """Rank each draw's values from the largest down, breaking ties by lot."""
    if (size := values.shape[1]) > _MOST_COMPARED:
        return _sorted_places(values, rng)
    columns, places = values.T.copy(), np.ones(values.shape[::-1], dtype=np.uint16)
    for column in columns:
        places += column > columns
    if (tied := places.sum(axis=0) != size * (size + 1) // 2).any():
        places[:, tied] = _sorted_places(values[tied], rng).T
    return places.T


def _sorted_places(values: Floats, rng: np.random.Generator) -> _Places:
    size = values.shape[1]
    order, tied = _order(values)
    if tied.any():
        lots = rng.permuted(np.tile(np.arange(size), (int(tied.sum()), 1)), axis=1)
        shuffled = np.take_along_axis(values[tied], lots, axis=1)
        order[tied] = np.take_along_axis(lots, np.argsort(shuffled, axis=1), axis=1)
    places = np.empty(values.shape, dtype=np.uint16 if size < 2**16 else np.uint32)
    np.put_along_axis(places, order, np.arange(size, 0, -1, dtype=places.dtype), axis=1)
    return places


def _order(values: Floats) -> tuple[Ints, Bools]:
    """Return the order of each draw's values, and flags for the draws in which it may hide a tie.

    Each value's last bits give way to its position, since to sort is three times as fast as to argsort.
    """
    if (size := values.shape[1]) > _MOST_PACKED:
        order = np.argsort(values, axis=1)
        ordered = np.take_along_axis(values, order, axis=1)
        return order, (ordered[:, 1:] == ordered[:, :-1]).any(axis=1)
    mask = (1 << (size - 1).bit_length()) - 1
    keys = (values + 0.0).view(np.int64) & ~mask | np.arange(size)  # the sum turns -0 into 0
    keys.view(np.float64).sort(axis=1)
    alike = (keys[:, 1:] ^ keys[:, :-1]).view(np.uint64) <= mask
    return keys & mask, alike.any(axis=1) | ~np.isfinite(values).all(axis=1)


def _integrated(marginals: Marginals, top: int) -> tuple[Floats, Floats, Floats] | None:
    """Return independent rows' mean ranks, chances and losses by quadrature; None if a row has an atom."""
    size = len(marginals)
    knots = np.unique(marginals.quantile(special.ndtr(_SCORES)[None]))
    x = np.interp(np.arange(2 * len(knots) - 1) / 2, np.arange(len(knots)), knots)  # and their midpoints
    below = marginals.take(np.repeat(np.arange(size), len(x))).cdf(np.tile(x, size)).reshape(size, -1)
    if not np.diff(below, prepend=0, append=1).max() < 0.02:
        return None

    def integral(height: Floats, measure: Floats) -> float:
        """Sum trapezoids with and without the midpoints, and extrapolate."""
        return float(4 * np.trapezoid(height, measure) - np.trapezoid(height[::2], measure[::2])) / 3

    found = []
    for row, own in enumerate(below):
        others = np.delete(below, row, axis=0)
        beaten_by = np.zeros((top, len(x)))  # the probabilities that 0, 1, ... of the others exceed x
        beaten_by[0] = 1
        for other in others:
            beaten_by[1:] = beaten_by[1:] * other + beaten_by[:-1] * (1 - other)
            beaten_by[0] *= other
        chance = min(max(integral(beaten_by.sum(axis=0), own), 0), 1)
        found.append(
            [1 + integral((1 - others).sum(axis=0), own), chance, integral(own * (1 - beaten_by[0]), x)]
        )
    mean, prob_top, loss = floats(found).T
    return mean, prob_top, loss
