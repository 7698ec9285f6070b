"""How well Markov chains have mixed. Draws are iterations by chains by parameters."""

import numpy as np

from bayesreg.inference.diagnostics import Diagnostics
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.threads import blocks, in_threads

MOST_R_HAT = 1.01
_PARAMETERS_AT_ONCE = 16
FAR_FROM_NORMAL = "The posterior is far from normal; more informative priors help."


def mixing(draws: Floats) -> tuple[Floats, Floats]:
    """Return each parameter's effective draws and split R-hat (Gelman et al. 2014, section 11.5).

    If any chain never moved in a parameter, that has no effective draws and an infinite R-hat.
    """
    return _mixing(_halves(draws))


def _halves(draws: Floats) -> Floats:
    """Return parameters by iterations by half chains, so that an autocovariance is one inner product."""
    length = len(draws) // 2
    halves = draws[: 2 * length].reshape(2, length, *draws.shape[1:]).transpose(3, 1, 0, 2)
    return halves.copy().reshape(draws.shape[2], length, 2 * draws.shape[1])


def _mixing(halves: Floats) -> tuple[Floats, Floats]:
    """Return the same from `_halves`, which are centred in place."""
    length, width = halves.shape[1:]
    stuck = (halves[:, 0] == halves[:, -1]).any(axis=1)
    stuck[stuck] = (halves[stuck] == halves[stuck, :1]).all(axis=1).any(axis=1)
    means = np.full(length, 1 / length) @ halves
    halves -= means[:, None]
    count = length * width
    series = halves.reshape(len(halves), count)

    def autocovariance(lag: int) -> Floats:
        return floats(np.vecdot(series[:, lag * width :], series[:, : count - lag * width]) / count)

    within = autocovariance(0) * length / (length - 1)
    total = within * (length - 1) / length + means.var(axis=1, ddof=1)
    # Geyer's (1992) rule: sum pairs of autocorrelations while they are positive and falling.
    time, pair = np.full(len(total), -1.0), np.where(stuck, 0.0, 2.0)
    lag = 0
    while lag < length - 1 and (pair > 0).any():
        pair = np.clip(2 - (2 * within - autocovariance(lag) - autocovariance(lag + 1)) / total, 0, pair)
        step = 2 + lag // 32 * 2  # far out, a pair stands for the next few, which are no larger
        time, lag = time + step * pair, lag + step
    return np.where(stuck, 0.0, count / np.maximum(time, 1)), np.where(stuck, np.inf, np.sqrt(total / within))


def least_mixed(values: Floats, spreads: bool = True) -> tuple[float, float]:
    """Return the least effective draws and the greatest R-hat, over locations and, if asked, spreads."""

    def extremes(parameters: slice) -> tuple[float, float]:
        halves = _halves(values[..., parameters])
        if spreads:
            halves = np.concatenate([halves, np.abs(halves - halves.mean(axis=(1, 2), keepdims=True))])
        effective, r_hat = _mixing(halves)
        return effective.min(initial=np.inf), r_hat.max(initial=1)

    effective, r_hat = np.transpose(in_threads(extremes, blocks(values.shape[2], _PARAMETERS_AT_ONCE)))
    return float(effective.min()), float(r_hat.max())


def chains_shortfall(found: Diagnostics, target: int, cause: str) -> str | None:
    """Say how chains fell short of ``target`` effective draws, or diverged; None if they did not."""
    if found.effective_draws < target or (found.r_hat or 0) > MOST_R_HAT:
        return (
            f"The chains did not mix: {found.effective_draws:,.0f} effective draws of the {target:,} wanted, "
            f"with R-hat {found.r_hat:.3f}. {cause}"
        )
    if found.divergences:
        return (
            f"{found.divergences:,} of {found.nodes:,} transitions diverged, so the chains may have missed "
            f"a part of the posterior. {cause}"
        )
    return None
