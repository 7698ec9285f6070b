"""Each group's likelihood with a normal intercept integrated out, at a point in each lane.

The nodes are placed from the intercept's mode and curvature, as in adaptive Gauss-Hermite quadrature. They
follow the trapezoid rule and go on until the tails are spent, which also holds for a group without events
under a large sd, where a fixed Hermite rule does not.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesreg_kernels.arrays import Floats, Ints
from bayesreg_kernels.jit import kernel, named_after, subroutine
from bayesreg_kernels.lanes import LANES, any_lane, get, in_every_lane, put
from bayesreg_kernels.likelihoods import Formula
from bayesreg_kernels.special import HALF_LOG_2PI, exp, log, log1p, where

#: What is found for each row: nothing, its mean score, or its log likelihood given its group's other rows.
NOTHING, SCORES, LEFT_OUT = range(3)

_STRETCH = 13.5  # nodes are evenly spaced for about this many steps, and then spread geometrically
_MOST_NODES = 400


@functools.cache
def integrator(row_terms: Formula) -> Callable[..., tuple[Floats, Floats]]:
    """Return the kernel for the formula of a row's terms."""

    @subroutine
    @named_after(row_terms)
    def summed(data: Floats, eta: Floats, shift: Any, nuisance: Any, values: Floats, scores: Floats) -> Any:
        """Return a group's terms at this intercept, and write each row's first two."""
        total = slope = curvature = in_every_lane(0.0)
        for i in range(len(data)):
            value, score, weight = row_terms(
                get(eta, i) + shift, data[i, 1], data[i, 2], data[i, 3], nuisance
            )
            total, slope, curvature = total + value, slope + score, curvature + weight
            put(values, i, value)
            put(scores, i, score)
        return total, slope, curvature

    @kernel
    @named_after(row_terms)
    def integrate(
        data: Floats,
        starts: Ints,
        predictors: Floats,
        sds: Floats,
        nuisances: Floats,
        bend: float,
        wanted: int,
    ) -> tuple[Floats, Floats]:
        """Return the groups' log likelihoods, modes and sds there; and what is ``wanted`` of the rows.

        Rows are sorted by group. ``predictors`` is rows by points and ``sds`` groups by points, where the
        points fill whole lanes. The likelihood changes shape over about 1 / ``bend``.
        """
        sets, longest = predictors.shape[1] // LANES, 1
        for group in range(len(sds)):
            longest = max(longest, starts[group + 1] - starts[group])
        found, by_row = np.empty((3, *sds.shape)), np.empty((len(data) if wanted else 0, predictors.shape[1]))
        room = np.empty((5, longest, LANES))
        eta, values, scores, at_mode, sums = room[0], room[1], room[2], room[3], room[4]
        for cell in range(len(sds) * sets):
            group, lanes = divmod(cell, sets)
            first, rows = starts[group], data[starts[group] : starts[group + 1]]
            for i in range(len(rows)):
                put(eta, i, get(predictors, (first + i) * sets + lanes))
                put(sums, i, 0.0)
            precision, nuisance = 1.0 / (get(sds, cell) * get(sds, cell)), get(nuisances, lanes)
            mode, step = in_every_lane(0.0), in_every_lane(0.0)
            for _ in range(200):
                # The curvature changes about e-fold over 1 / bend, so a step this short does not overshoot.
                mode += where(step > 0.0, 1.0, -1.0) * log1p(abs(step) * bend) / bend
                top, slope, curvature = summed(rows, eta, mode, nuisance, at_mode, scores)
                curvature = where(curvature > 0.0, curvature, 0.0) + precision
                step = (slope - mode * precision) / curvature
                if not any_lane(step * step * (curvature + bend * bend) > 1e-3):
                    break
            top -= 0.5 * precision * mode * mode
            spacing, total = 1.0 / (1.5 * np.sqrt(curvature + 2.0 * bend * bend)), in_every_lane(0.0)
            for side in (-1, 1):
                for node in range(side < 0, _MOST_NODES):
                    growth = math.exp(node / _STRETCH)
                    u = mode + spacing * (side * _STRETCH * (growth - 1 / growth) / 2)
                    height = summed(rows, eta, u, nuisance, values, scores)[0] - 0.5 * precision * u * u - top
                    height += math.log((growth + 1 / growth) / 2)
                    weight = exp(where(height > -300.0, height, -300.0))
                    total += weight
                    spent = weight / total
                    for i in range(len(rows) if wanted == SCORES else 0):
                        put(sums, i, get(sums, i) + weight * get(scores, i))
                    for i in range(len(rows) if wanted == LEFT_OUT else 0):
                        without = exp(height - get(values, i) + get(at_mode, i))
                        put(sums, i, get(sums, i) + without)
                        spent += without / get(sums, i)
                    if not any_lane(spent > 1e-10):
                        break
            put(found[0], cell, top + log(total * spacing * np.sqrt(precision)) - HALF_LOG_2PI)
            put(found[1], cell, mode)
            put(found[2], cell, 1.0 / np.sqrt(curvature))
            for i in range(len(rows) if wanted else 0):
                mean = get(sums, i) / total
                put(
                    by_row,
                    (first + i) * sets + lanes,
                    mean if wanted == SCORES else get(at_mode, i) - log(mean),
                )
        return found, by_row

    return integrate
