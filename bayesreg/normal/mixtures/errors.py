"""How much a fitted mixture prior would change with other data, from the information in its weights.

The components in use are held fixed. To free a normal's sd is the same, to first order, as to
split it into two of nearly equal sd whose weights are free.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from bayesreg.distributions.clipped import error_of_root
from bayesreg.distributions.gaussian import Gaussian
from bayesreg.normal.mixtures.flexible_priors import Family
from bayesreg.normal.mixtures.weights import Sample
from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.threads import in_threads

_SPLIT = 1e-3


def _freed(prior: Floats) -> Floats:
    """Split each normal in two."""
    normals = prior[:, prior[2] > 0]
    halves = [normals * [[0.5], [1.0], [1 + side * _SPLIT]] for side in (-1, 1)]
    return np.hstack([prior[:, prior[2] == 0], *halves])


def _root(sample: Sample, prior: Floats) -> Floats:
    """Return R, where R'R is the covariance of the weights given that they sum to 1."""
    information = sample.information(prior) + sample.size  # the constant tells only of their sum
    unit = np.sqrt(np.diag(information))
    factor = linalg.cholesky(information / np.outer(unit, unit) + 1e-12 * np.eye(len(unit)), lower=True)
    root = linalg.solve_triangular(factor, np.diag(1 / unit), lower=True)
    total = root.sum(axis=1)
    return floats(root - np.outer(total, total @ root) / (total @ total))


def _summaries(prior: Floats) -> dict[str, tuple[float, Floats]]:
    """Return each summary of a prior, and its gradient in the weights."""
    weights, means, sds = prior
    mu, is_null = weights @ means, (means == 0) & (sds == 0)
    squares, pi0 = sds**2 + (means - mu) ** 2, weights @ is_null
    tau = np.sqrt(weights @ squares)
    slab = tau / np.sqrt(weights @ ~is_null) if tau else 0.0
    return {
        "mu": (mu, means - mu),
        "pi0": (pi0, is_null * 1.0),
        "tau": (tau, squares / (2 * tau or 1.0)),
        "slab_sd": (slab, ~is_null * (squares - slab**2) / (2 * slab * (weights @ ~is_null) or 1.0)),
    }


def summaries(sample: Sample, prior: Floats, names: Sequence[str], family: Family) -> Gaussian:
    """Return some of ``mu``, ``tau``, ``pi0`` and ``slab_sd``, with errors if they were estimated."""
    values = floats([_summaries(prior)[name][0] for name in names])
    if not family.estimated:
        return Gaussian(values, np.zeros((len(names), len(names))))
    mu, tau = (_summaries(prior)[name][0] for name in ("mu", "tau"))
    if not (family.centred and tau):
        errors = _errors_of_moments(sample, mu, tau)
        # A point mass at 0 is also any share of very small effects, so pi0's interval is all of 0 to 1.
        errors |= {"slab_sd": errors["tau"], "pi0": 1 / 1.959}
        return Gaussian(values, np.diag([errors[name] ** 2 for name in names]))
    prior = _freed(np.hstack([np.zeros((3, 1)), prior]) if prior[2, 0] else prior)  # pi0 is free at 0 too
    root = _root(sample.binned, prior) @ floats([_summaries(prior)[name][1] for name in names]).T
    return Gaussian(values, root.T @ root)


def _errors_of_moments(sample: Sample, mu: float, tau: float) -> dict[str, float]:
    """Return the errors of weighted moment estimates, which like the NPMLE's assume no shape."""
    total = sample.variance + tau**2
    weights, excess = total.min() / total, (sample.y - mu) ** 2 / total - 1
    # The squared residuals vary at least as much as normal ones would, however few there are.
    spread = max(np.linalg.norm(weights * excess), np.sqrt(2) * np.linalg.norm(weights))
    return {
        "mu": float(np.sqrt(total.min() / weights.sum())),
        "tau": error_of_root(tau, float(total.min() * spread / (weights @ weights))),
    }


def optimism(sample: Sample, prior: Floats, family: Family) -> Floats:
    """Return about how much each estimate's log density would fall if the prior were fitted without it."""
    weights, means, sds = prior = _freed(prior) if family.centred else prior
    root = _root(sample, prior)

    def leverage(block: slice) -> Floats:
        values, _ = sample.take(block).densities(means, sds)
        return floats(np.square(root @ (values / (weights @ values))).sum(axis=0))

    parts = in_threads(leverage, sample.blocks(sds))
    return floats(-np.log1p(-np.minimum(np.concatenate(parts), 1 - 1 / sample.size)))
