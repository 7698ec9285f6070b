"""Directions in which a likelihood never falls: a singular design, or separated outcomes."""

from functools import partial

import numpy as np

from bayesreg.regression.blocks import Block, Blocks
from bayesreg.regression.coefficients import Covariates
from bayesreg_kernels.arrays import Bools, Floats, floats
from bayesreg_kernels.threads import blocks

_CUTS_PER_BLOCK = 200
_SLACK = 1e-9


def _recentred(directions: Floats, covariates: Covariates) -> Floats:
    """Return directions (columns) with the same span, each of which moves the log odds by about 1.

    If the intercept is free to move, the other directions need not drag it along.
    """
    constant, recentred = covariates.constant, directions.copy()
    only_intercept = ~directions[~constant].any(axis=0)
    if only_intercept.sum() == constant.sum():
        recentred[np.ix_(constant, ~only_intercept)] = 0.0
    return floats(recentred / np.linalg.norm(recentred * covariates.spread[:, None], axis=0))


def singular(directions: Floats, covariates: Covariates) -> Bools:
    """Flag the ``directions`` (columns) that take part in a combination which moves no row."""
    basis = _recentred(directions, covariates)
    values, vectors = np.linalg.eigh(basis.T @ covariates.squares @ basis)
    flags: Bools = (np.abs(vectors[:, values < 1e-14 * len(values)]) > 1e-4).any(axis=1)
    return flags


def separating(directions: Floats, covariates: Covariates, data: Blocks) -> Floats | None:
    """Return a sparse combination of ``directions`` that fits no row worse and some better, or None.

    It is a linear programme with a constraint for each row. The rows that the last solution fits
    worst are added until none is left, so that only a few are ever held.
    """
    from scipy.optimize import linprog

    basis = _recentred(directions, covariates)
    gain = sum(data.map(partial(_gain, covariates.centre))) @ basis / max(covariates.rows, 1)
    cuts, both_signs = np.empty((0, len(gain))), np.hstack([np.eye(len(gain)), -np.eye(len(gain))])
    if not gain.any():
        return None
    for _ in range(200):
        solution = linprog(
            np.ones(2 * len(gain)),
            A_ub=-np.vstack([cuts, gain / np.abs(gain).max()]) @ both_signs,
            b_ub=np.append(np.zeros(len(cuts)), -1.0),
            options={"primal_feasibility_tolerance": _SLACK / 10},
        )
        if not solution.success:
            return None
        combination = both_signs @ np.asarray(solution.x, dtype=np.float64)
        combination /= np.abs(combination).max()
        worst = np.concatenate(data.map(partial(_violations, covariates.centre, basis @ combination)))
        if not len(worst):
            return floats(basis @ combination)
        cuts = np.vstack([cuts, worst @ basis])
    return None


def fewest_terms(direction: Floats, flat: Bools, covariates: Covariates, data: Blocks) -> Bools:
    """Flag the coefficients that a separating ``direction`` moves, or a few of them if those suffice."""
    matrix, inverse = covariates.to_coefficients, floats(np.linalg.inv(covariates.to_coefficients))
    leading = np.argsort(-np.abs(direction) * covariates.spread * ~covariates.constant)
    for count in range(1, min(len(leading), 5)):
        free = flat & (covariates.constant | np.isin(np.arange(len(flat)), leading[:count]))
        if free.any() and (found := separating(inverse[:, free], covariates, data)) is not None:
            direction = found
            break
    flags: Bools = np.abs(matrix @ direction) * covariates.spread > 1e-7
    return flags


def _gain(centre: Floats, block: Block) -> Floats:
    """Return the sum of the rows with only successes, less that of the rows with only failures."""
    sign = np.subtract(*floats(block.bounds()))
    parts = [(block.columns[:, rows] - centre[:, None]) @ sign[rows] for rows in blocks(len(block), 2**12)]
    return floats(sum(parts))


def _violations(centre: Floats, direction: Floats, block: Block) -> Floats:
    """Return the signed rows whose likelihood falls the fastest along ``direction``."""
    move = np.concatenate(
        [direction @ (block.columns[:, rows] - centre[:, None]) for rows in blocks(len(block), 2**12)]
    )
    harm = np.abs(move) * np.where(move > 0, *block.bounds()[::-1])
    worst = np.argsort(-harm)[:_CUTS_PER_BLOCK]
    worst = worst[harm[worst] > _SLACK]
    return floats((block.columns[:, worst].T - centre) * -np.sign(move[worst, None]))
