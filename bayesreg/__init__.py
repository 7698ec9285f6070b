"""Applied Bayesian estimation in milliseconds, with no sampler to nurse."""

from bayesreg import datasets, priors
from bayesreg.errors import AccuracyWarning, DataError, DataWarning, ImproperError
from bayesreg.inference.diagnostics import Diagnostics
from bayesreg.models.bayes_logit import BayesLogit
from bayesreg.models.dirichlet_multinomial import DirichletMultinomial
from bayesreg.models.empirical_bayes_normal import EmpiricalBayesNormal
from bayesreg.models.hier_beta_binomial import HierBetaBinomial
from bayesreg.models.hier_normal import HierNormal
from bayesreg.models.poisson_gamma import PoissonGamma
from bayesreg.results.comparison import bayes_factor, compare
from bayesreg.results.results import Results
from bayesreg.results.table import Table
from bayesreg_kernels.threads import max_threads

__all__ = [
    "AccuracyWarning",
    "BayesLogit",
    "DataError",
    "DataWarning",
    "Diagnostics",
    "DirichletMultinomial",
    "EmpiricalBayesNormal",
    "HierBetaBinomial",
    "HierNormal",
    "ImproperError",
    "PoissonGamma",
    "Results",
    "Table",
    "bayes_factor",
    "compare",
    "datasets",
    "max_threads",
    "priors",
]
