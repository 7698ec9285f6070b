"""The normal approximation at the joint mode of the coefficients and the sds."""

import numpy as np

from bayesreg.distributions.gaussian import Gaussian
from bayesreg.errors import ImproperError
from bayesreg.inference.mode import find_modes
from bayesreg.normal.hierarchy.integration import check_identified, starting_points
from bayesreg.normal.hierarchy.model import NormalModel
from bayesreg.priors import Flat, Univariate
from bayesreg_kernels.arrays import Floats, floats

_STEP = 1e-3  # in sds, for the slope of the coefficients in the sds
_NO_PEAK = (
    "There is no normal approximation: the density has no smooth peak, as when it is highest at a bound "
    "of a prior or the data cannot tell two sds apart. The results themselves are the exact posterior."
)


def likelihood_of(model: NormalModel) -> NormalModel:
    """Return the model with flat priors on all that is unknown."""
    sigma, *taus = (
        Flat() if isinstance(sd, Univariate) else sd for sd in (model.sigma, *model.taus.values())
    )
    flat = dict.fromkeys(model.coefficients, Flat())
    return NormalModel(model.tree, flat, sigma, dict(zip(model.taus, taus, strict=True)))


def at_the_mode(model: NormalModel) -> Gaussian:
    """Return the normal that matches the posterior of the coefficients and reported sds at its mode.

    The density is even in each sd, so a mode at 0 has a curvature like any other.
    """
    count = len(model.unknown)
    if not count:
        check_identified(model, np.empty(0))
        given = model.at(np.empty((1, 0)))
        return Gaussian(given.mean[0], given.root[0] @ given.root[0].T)
    mixing = np.setdiff1d(np.arange(count), model.reported)

    def profile(signed: Floats) -> Floats:
        # Maximising over the log of a Student-t's mixing sd leaves exactly the t's own density.
        sds = np.abs(signed)
        return floats(model.given(sds).log_peak + model.log_prior(sds) + np.log(sds[:, mixing]).sum(axis=1))

    path = starting_points(model)
    check_identified(model, path[len(path) // 3])
    sds = model.values(path)
    start = sds[np.nanargmax(profile(sds))]
    unit = np.maximum(start, [model.rough.negligible * (name in model.taus) for name in model.unknown])
    mode = find_modes(lambda ratios: profile(ratios * unit), sds / unit, np.full(count, 1e3))[0]
    point, covariance = np.abs(mode.point) * unit, mode.covariance * np.outer(unit, unit)
    covariance *= np.outer(np.copysign(1, mode.point), np.copysign(1, mode.point))

    sd = np.sqrt(np.diag(covariance))
    around = point + np.vstack([np.zeros(count), _STEP * np.diag(sd), -_STEP * np.diag(sd)])
    heights = profile(around)
    drops = (2 * heights[0] - heights[1 : count + 1] - heights[count + 1 :]) / _STEP**2
    inside = all(
        scale.lower <= x <= scale.upper for scale, x in zip(model.scales.values(), point, strict=True)
    )
    smooth = np.isfinite(heights).all() and (drops > 0).all() and (np.abs(mode.covariance) < 1e5).all()
    if not (inside and smooth):
        raise ImproperError(_NO_PEAK)
    given = model.given(np.abs(around))
    slopes = (given.mean[1 : count + 1] - given.mean[count + 1 :]).T / (2 * _STEP * sd)
    moves = np.vstack([slopes, np.eye(count)[model.reported]])
    matrix, size = moves @ covariance @ moves.T, len(slopes)
    matrix[:size, :size] += given.root[0] @ given.root[0].T
    return Gaussian(np.r_[given.mean[0], np.where(point < 1e-5 * sd, 0.0, point)[model.reported]], matrix)
