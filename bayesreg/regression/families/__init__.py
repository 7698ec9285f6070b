"""The distributions that an outcome may have."""

from bayesreg.regression.families.base import Family
from bayesreg.regression.families.binomial import Binomial
from bayesreg.regression.families.gamma import Gamma
from bayesreg.regression.families.negative_binomial import NegativeBinomial
from bayesreg.regression.families.normal import Normal
from bayesreg.regression.families.poisson import Poisson

__all__ = ["FAMILIES", "Binomial", "Family"]

FAMILIES: dict[str, type[Family]] = {
    family.name: family for family in (Normal, Binomial, Poisson, NegativeBinomial, Gamma)
}
