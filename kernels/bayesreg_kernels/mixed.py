"""Transitions of the regressions' sampler, with a chain in each lane.

The coefficients and effects are x = centre + K (K' r + z), where K K' is the covariance of a normal
approximation given the hyperparameters, and r is that one's gradient at the centre. So z is nearly a
standard normal, whatever the hyperparameters. A chain's ``log_weight`` is the log of the exact
posterior density of (hyperparameters, z) over that of their proposal and a standard normal.

K is L'^-1 S P: a sparse factor, a fixed ``stretch`` of a few directions, and the projection that keeps
the constraints.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesreg_kernels.arrays import Floats
from bayesreg_kernels.cholesky import BAND, Compressed, Indices, Pattern, factorise, solve_lower, solve_upper
from bayesreg_kernels.jit import formula, kernel, named_after, subroutine
from bayesreg_kernels.lanes import get, in_every_lane, put
from bayesreg_kernels.likelihoods import Formula
from bayesreg_kernels.special import log, log1p, where

#: The first rows of a chain's settings. ``LOG_BASE`` is the part of the log weight that is without x, and
#: from ``DATA`` on come the factors of the rows' weights.
ONE, NUISANCE, LOG_BASE, DATA = range(4)
#: The rows of the tallies that `advance` adds to.
HYPER_ACCEPTANCE, ACCEPTANCE, DIVERGENCES = range(3)


class Model(NamedTuple):
    """The exact density of x.

    The last columns of the ``design`` may be given again as ``dense``, which is faster to multiply by; in
    each row the other columns stop at ``ends``. ``data`` has each row's offset, outcome, trials or
    exposure, and width. The effects' prior has this ``precision``, each entry times the setting that
    ``multipliers`` names. The ``combinations`` of coefficients have Student-t ``priors``: each one's mean,
    1 / scale^2 and 1 / df.
    """

    design: Compressed
    dense: Floats
    ends: Indices
    data: Floats
    precision: Compressed
    multipliers: Indices
    combinations: Compressed
    priors: Floats


class Approximation(NamedTuple):
    """What makes K and r. ``matrix`` and ``gradient`` take the settings to L L' and to r."""

    pattern: Pattern
    matrix: Compressed
    gradient: Compressed
    centre: Floats
    constraints: Floats
    stretch: Floats
    gains: Floats


@subroutine
def _parts(approximation: Approximation, state: Floats) -> tuple[Floats, ...]:
    """Return a state's settings, factor, constraints' normals, K' r, and z, x, force and log weight."""
    size, entries = len(approximation.centre), len(approximation.matrix[0]) - 1
    moving = len(state) - 3 * size - 1
    normals = moving - size - approximation.constraints.size
    return (
        state[: normals - entries],
        state[normals - entries : normals],
        state[normals : moving - size],
        state[moving - size : moving],
        state[moving:],
    )


@formula
def _dot(start: int, end: int, columns: Indices, values: Floats, x: Floats) -> Any:
    """Return a row of a sparse matrix times x."""
    total = in_every_lane(0.0)
    for k in range(start, end):
        total += values[k] * get(x, columns[k])
    return total


@subroutine
def _multiply(matrix: Compressed, x: Floats, product: Floats) -> None:
    starts, columns, values = matrix
    for i in range(len(product)):
        put(product, i, _dot(starts[i], starts[i + 1], columns, values, x))


@subroutine
def _add_product(matrix: Floats, x: Floats, total: Floats) -> None:
    """Add a dense matrix times x, four rows at a time. The last row stands in for any that are lacking."""
    last = len(matrix) - 1
    for i in range(0, len(matrix), 4):
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        a, b, c, d = get(total, i), get(total, j), get(total, k), get(total, m)
        for column in range(matrix.shape[1]):
            value = get(x, column)
            a, b = a + matrix[i, column] * value, b + matrix[j, column] * value
            c, d = c + matrix[k, column] * value, d + matrix[m, column] * value
        put(total, i, a)
        put(total, j, b)
        put(total, k, c)
        put(total, m, d)


@subroutine
def _stretch(directions: Floats, gains: Floats, y: Floats) -> None:
    for k in range(len(gains)):
        along = in_every_lane(0.0)
        for j in range(len(y)):
            along += directions[k, j] * get(y, j)
        along *= gains[k]
        for j in range(len(y)):
            put(y, j, get(y, j) + directions[k, j] * along)


@subroutine
def _project(normals: Floats, y: Floats) -> None:
    for first in range(0, len(normals), len(y)):
        along = in_every_lane(0.0)
        for j in range(len(y)):
            along += get(normals, first + j) * get(y, j)
        for j in range(len(y)):
            put(y, j, get(y, j) - get(normals, first + j) * along)


@subroutine
def _whiten(approximation: Approximation, factor: Floats, normals: Floats, y: Floats) -> None:
    """Replace y by K' y."""
    solve_lower(approximation.pattern, factor, y)
    _stretch(approximation.stretch, approximation.gains, y)
    _project(normals, y)


@subroutine
def _squares(y: Floats) -> Any:
    total = in_every_lane(0.0)
    for j in range(len(y)):
        total += get(y, j) * get(y, j)
    return total


@subroutine
def _copy(where_to: Any, source: Floats, target: Floats) -> None:
    """Copy the lanes in which ``where_to`` is positive."""
    for j in range(len(source)):
        put(target, j, where(where_to > 0.0, get(source, j), get(target, j)))


@subroutine
def _prepare(approximation: Approximation, state: Floats) -> None:
    """Make K and K' r from a state's settings, and add K's log determinant to its log base."""
    settings, factor, normals, shift, _ = _parts(approximation, state)
    _multiply(approximation.matrix, settings, factor)
    size = len(shift)
    room = state[len(state) - BAND * size :]  # what lies there is written afterwards
    log_base = get(settings, LOG_BASE) - factorise(approximation.pattern, factor, room)
    for k in range(len(approximation.constraints)):
        normal = normals[k * size : (k + 1) * size]
        for j in range(size):
            put(normal, j, approximation.constraints[k, j])
        _whiten(approximation, factor, normals[: k * size], normal)
        length = np.sqrt(_squares(normal))
        log_base -= log(length)
        for j in range(size):
            put(normal, j, get(normal, j) / length)
    put(settings, LOG_BASE, log_base)
    _multiply(approximation.gradient, settings, shift)
    _whiten(approximation, factor, normals, shift)


@subroutine
def _log_prior(model: Model, settings: Floats, x: Floats, gradient: Floats) -> Any:
    """Return the log prior density of x, but for a constant, and write its gradient."""
    (starts, columns, values), multipliers = model.precision, model.multipliers
    total = in_every_lane(0.0)
    for i in range(len(x)):
        slope = in_every_lane(0.0)
        for k in range(starts[i], starts[i + 1]):
            slope -= values[k] * get(settings, multipliers[k]) * get(x, columns[k])
        put(gradient, i, slope)
        total += 0.5 * slope * get(x, i)
    starts, columns, values = model.combinations
    for i in range(len(model.priors)):
        mean, precision, inverse_df = model.priors[i, 0], model.priors[i, 1], model.priors[i, 2]
        distance = _dot(starts[i], starts[i + 1], columns, values, x) - mean
        squares = precision * distance * distance
        slope = -precision * distance * (1.0 + inverse_df) / (1.0 + inverse_df * squares)
        total -= 0.5 * ((1.0 + 1.0 / inverse_df) * log1p(inverse_df * squares) if inverse_df else squares)
        for k in range(starts[i], starts[i + 1]):
            put(gradient, columns[k], get(gradient, columns[k]) + values[k] * slope)
    return total


_TILE = 32


class Sampler(NamedTuple):
    """The kernels for one family's formula."""

    advance: Callable[..., None]
    regress: Callable[..., None]


@functools.cache
def sampler(row_terms: Formula) -> Sampler:
    """Return the kernels for the formula of a row's terms."""

    @subroutine
    @named_after(row_terms)
    def evaluate(
        model: Model, approximation: Approximation, state: Floats, moving: Floats, work: Floats, weigh: bool
    ) -> None:
        """From the z in ``moving``, write its x, its log weight, and the gradient of that: the force.

        The log weight is right only with ``weigh``: it is dear, and a trajectory needs only its last.
        """
        settings, factor, normals, shift, _ = _parts(approximation, state)
        size, centre, data = len(shift), approximation.centre, model.data
        x, force, free, tile = moving[size : 2 * size], moving[2 * size : 3 * size], work[:size], work[size:]
        for j in range(size):
            put(free, j, get(moving, j))
        _project(normals, free)
        for j in range(size):
            put(x, j, get(shift, j) + get(free, j))
        _stretch(approximation.stretch, approximation.gains, x)
        solve_upper(approximation.pattern, factor, x)
        for j in range(size):
            put(x, j, get(x, j) + centre[j])
        total, nuisance = _log_prior(model, settings, x, force), get(settings, NUISANCE)
        (starts, columns, values), ends, corner = model.design, model.ends, size - model.dense.shape[1]
        for first in range(0, len(data), _TILE):  # short loops overlap better than one long one
            last = min(first + _TILE, len(data))
            for i in range(first, last):
                put(tile, i - first, data[i, 0] + _dot(starts[i], ends[i], columns, values, x))
            _add_product(model.dense[first:last], x[corner:], tile)
            for i in range(first, first if weigh else last):
                eta = get(tile, i - first)
                put(tile, i - first, row_terms(eta, data[i, 1], data[i, 2], data[i, 3], nuisance)[1])
            for i in range(first, last if weigh else first):
                value, score, _weight = row_terms(
                    get(tile, i - first), data[i, 1], data[i, 2], data[i, 3], nuisance
                )
                total += value
                put(tile, i - first, score)
            for i in range(first, last):
                score = get(tile, i - first)
                for k in range(starts[i], ends[i]):
                    put(force, columns[k], get(force, columns[k]) + values[k] * score)
            _add_product(model.dense[first:last].T, tile, force[corner:])
        _whiten(approximation, factor, normals, force)
        for j in range(size):
            put(force, j, get(force, j) + get(free, j))
        total += get(settings, LOG_BASE) + 0.5 * _squares(free)
        put(moving, 3 * size, where(abs(total) < 1e300, total, -1e300))

    @kernel
    @named_after(row_terms)
    def advance(
        model: Model,
        approximation: Approximation,
        proposals: Floats,
        momenta: Floats,
        steps: Floats,
        slack: Floats,
        powers: Floats,
        leapfrogs: int,
        state: Floats,
        spare: Floats,
        work: Floats,
        trace: Floats,
        tallies: Floats,
    ) -> None:
        """Make some iterations, each of moves of the hyperparameters and then a trajectory of z.

        An iteration has its ``proposals`` of settings; its ``momenta``; the length, cosine and sine of
        its ``steps``; a standard exponential ``slack`` for each of its Metropolis tests; and the power
        to which the log weight is taken. Its settings, x and log weight go into ``trace``.
        """
        size, always = len(approximation.centre), in_every_lane(1.0)
        momentum, scratch, last = work[:size], work[size:], len(state) - 3 * size - 1
        for t in range(len(powers)):
            power, moves = powers[t], proposals.shape[1]
            for move in range(moves):
                _copy(always, proposals[t, move], spare)
                _prepare(approximation, spare)
                _copy(always, state[last : last + size], spare[last:])
                evaluate(model, approximation, spare, spare[last:], scratch, moves > 0)
                gain = get(spare, len(state) - 1) - get(state, len(state) - 1)
                accepted = where(power * gain + get(slack[t], move) > 0.0, 1.0, 0.0)
                put(tallies, HYPER_ACCEPTANCE, get(tallies, HYPER_ACCEPTANCE) + accepted)
                _copy(accepted, spare, state)
            moving, trial = state[last:], spare[last:]
            if leapfrogs:
                _copy(always, moving, trial)
                _copy(always, momenta[t], momentum)
                kick, cos, sin = 0.5 * power * get(steps[t], 0), get(steps[t], 1), get(steps[t], 2)
                gain = 0.5 * (_squares(trial[:size]) + _squares(momentum)) - power * get(trial, 3 * size)
                for leapfrog in range(leapfrogs):
                    for j in range(size):  # under a standard normal, the exact flow is a rotation
                        z, p = get(trial, j), get(momentum, j) + kick * get(trial, 2 * size + j)
                        put(trial, j, cos * z + sin * p)
                        put(momentum, j, cos * p - sin * z)
                    evaluate(model, approximation, state, trial, scratch, leapfrog == leapfrogs - 1)
                    for j in range(size):
                        put(momentum, j, get(momentum, j) + kick * get(trial, 2 * size + j))
                gain -= 0.5 * (_squares(trial[:size]) + _squares(momentum)) - power * get(trial, 3 * size)
                margin = gain + get(slack[t], moves)
                _copy(margin, trial, moving)
                put(tallies, ACCEPTANCE, get(tallies, ACCEPTANCE) + where(margin > 0.0, 1.0, 0.0))
                put(tallies, DIVERGENCES, get(tallies, DIVERGENCES) + where(gain > -1000.0, 0.0, 1.0))
            width = trace.shape[1] - size - 1
            _copy(always, state[:width], trace[t])
            _copy(always, moving[size : 2 * size], trace[t, width:])
            put(trace[t], width + size, get(moving, 3 * size))

    @kernel
    @named_after(row_terms)
    def regress(
        model: Model, shares: Compressed, trace: Floats, start: int, moments: Floats, work: Floats
    ) -> None:
        """Write, for the rows from ``start`` on, their moments over the draws in ``trace``.

        Those are the means of the score and of the weight, the variance of the linear predictor, and its
        covariance with the score. Scores and weights are first divided by the row's factor, which has
        these ``shares`` of the chain's.
        """
        (starts, columns, values), data = model.design, model.data
        first = trace.shape[1] - len(model.precision[0])
        for i in range(start, start + len(moments)):
            origin = data[i, 0] + _dot(starts[i], starts[i + 1], columns, values, trace[0, first:])
            put(work, 0, origin)
            origin = in_every_lane(work[0, 0])
            scores = weights = shifts = squares = products = in_every_lane(0.0)
            for t in range(len(trace)):
                draw = trace[t]
                eta = data[i, 0] + _dot(starts[i], starts[i + 1], columns, values, draw[first:])
                unit = 1.0 / _dot(shares[0][i], shares[0][i + 1], shares[1], shares[2], draw[DATA:])
                _, score, weight = row_terms(eta, data[i, 1], data[i, 2], data[i, 3], get(draw, NUISANCE))
                scores, weights = scores + unit * score, weights + unit * weight
                shifts, squares = shifts + (eta - origin), squares + (eta - origin) * (eta - origin)
                products += (eta - origin) * unit * score
            for row, total in enumerate((scores, weights, squares, products, shifts)):
                put(work, row, total)
            for row in range(5):
                mean = 0.0
                for value in work[row]:
                    mean += value / (len(trace) * work.shape[1])
                work[row, 0] = mean
            out = moments[i - start]
            out[0], out[1] = work[0, 0], work[1, 0]
            out[2], out[3] = work[2, 0] - work[4, 0] ** 2, work[3, 0] - work[4, 0] * work[0, 0]

    return Sampler(advance, regress)


def workspace_rows(size: int) -> int:
    """Return the rows that `advance` needs in ``work``."""
    return 2 * size + _TILE


@kernel
def whitened(approximation: Approximation, state: Floats, vectors: Floats) -> None:
    """Replace each of the ``vectors`` v by K' v, whose squared length is the approximate variance of v' x."""
    _, factor, normals, _, _ = _parts(approximation, state)
    for k in range(len(vectors)):
        _whiten(approximation, factor, normals, vectors[k])
