"""Applied Bayesian estimation in milliseconds, with no sampler to nurse."""

from bayesreg import datasets, priors
from bayesreg.errors import AccuracyWarning, DataError, DataWarning, ImproperError
from bayesreg.inference.diagnostics import Diagnostics
from bayesreg.results.comparison import bayes_factor
from bayesreg.results.results import Results
from bayesreg.results.table import Table
from bayesreg_kernels.threads import max_threads

__all__ = [
    "AccuracyWarning",
    "DataError",
    "DataWarning",
    "Diagnostics",
    "ImproperError",
    "Results",
    "Table",
    "bayes_factor",
    "datasets",
    "max_threads",
    "priors",
]
