"""Applied Bayesian estimation in milliseconds, with no sampler to nurse."""

import importlib
from typing import TYPE_CHECKING

from bayesreg import datasets, priors
from bayesreg.errors import AccuracyWarning, DataError, DataWarning, ImproperError
from bayesreg.inference.diagnostics import Diagnostics
from bayesreg.results.comparison import bayes_factor, compare
from bayesreg.results.results import Results
from bayesreg.results.table import Table
from bayesreg_kernels.threads import max_threads

# An estimator is imported when first named, so that a script pays for only its own.
if TYPE_CHECKING:
    from bayesreg.models.bayes_logit import BayesLogit
    from bayesreg.models.dirichlet_multinomial import DirichletMultinomial
    from bayesreg.models.empirical_bayes_normal import EmpiricalBayesNormal
    from bayesreg.models.hier_beta_binomial import HierBetaBinomial
    from bayesreg.models.hier_normal import HierNormal
    from bayesreg.models.poisson_gamma import PoissonGamma
else:
    _ESTIMATORS = {
        "BayesLogit": "bayes_logit",
        "DirichletMultinomial": "dirichlet_multinomial",
        "EmpiricalBayesNormal": "empirical_bayes_normal",
        "HierBetaBinomial": "hier_beta_binomial",
        "HierNormal": "hier_normal",
        "PoissonGamma": "poisson_gamma",
    }

    def __getattr__(name: str) -> type:
        if name not in _ESTIMATORS:
            raise AttributeError(f"module 'bayesreg' has no attribute {name!r}")
        return getattr(importlib.import_module(f"bayesreg.models.{_ESTIMATORS[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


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
