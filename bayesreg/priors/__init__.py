"""Prior distributions. Each is an immutable value; ``to_scipy()`` gives its frozen SciPy twin."""

from bayesreg.priors.base import Prior, Univariate
from bayesreg.priors.conjugate import Beta, Dirichlet, Gamma
from bayesreg.priors.hyper import Discrete, MeanSpread
from bayesreg.priors.location_scale import Flat, HalfCauchy, HalfNormal, LogNormal, Normal, StudentT, Uniform
from bayesreg.priors.mixture import NormalMixture
from bayesreg.priors.unit_free import UnitFree

__all__ = [
    "Beta",
    "Dirichlet",
    "Discrete",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "LogNormal",
    "MeanSpread",
    "Normal",
    "NormalMixture",
    "Prior",
    "StudentT",
    "Uniform",
    "UnitFree",
    "Univariate",
]
