"""How well Markov chains have mixed. Draws are iterations by chains by parameters."""

import numpy as np

from bayesreg.inference.diagnostics import Diagnostics
from bayesreg_kernels.arrays import Floats, floats

MOST_R_HAT = 1.01
FAR_FROM_NORMAL = "The posterior is far from normal; more informative priors help."


def mixing(draws: Floats) -> tuple[Floats, Floats]:
    """Return each parameter's effective draws and split R-hat (Gelman et al. 2014, section 11.5).

    If any chain never moved in a parameter, that has no effective draws and an infinite R-hat.
    """
    length = len(draws) // 2
    halves = np.concatenate([draws[:length], draws[length : 2 * length]], axis=1)
    stuck = (halves == halves[0]).all(axis=0).any(axis=0)
    means = halves.mean(axis=0)
    halves -= means
    count = length * halves.shape[1]

    def autocovariance(lag: int) -> Floats:
        return floats(np.einsum("tcp,tcp->p", halves[lag:], halves[: length - lag]) / count)

    within = autocovariance(0) * length / (length - 1)
    total = within * (length - 1) / length + means.var(axis=0, ddof=1)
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
    both = np.concatenate([values, np.abs(values - values.mean(axis=(0, 1)))], axis=2) if spreads else values
    effective, r_hat = mixing(both)
    return float(effective.min(initial=np.inf)), float(r_hat.max(initial=1))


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
