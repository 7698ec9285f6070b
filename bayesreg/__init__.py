"""Applied Bayesian estimation in milliseconds, with no sampler to nurse."""

import importlib
from typing import TYPE_CHECKING

from bayesreg import datasets, effect_sizes, priors
from bayesreg.errors import AccuracyWarning, DataError, DataWarning, ImproperError
from bayesreg.inference.diagnostics import Diagnostics
from bayesreg.results.comparison import bayes_factor, compare
from bayesreg.results.results import Results
from bayesreg.results.table import Table
from bayesreg_kernels.threads import max_threads

__version__ = "0.2.0"

# An estimator is imported when first named, so that a script pays for only its own.
if TYPE_CHECKING:
    from bayesreg.conjugate.dirichlet_multinomial import DirichletMultinomial
    from bayesreg.conjugate.hier_beta_binomial import HierBetaBinomial
    from bayesreg.conjugate.poisson_gamma import PoissonGamma
    from bayesreg.normal.empirical_bayes_normal import EmpiricalBayesNormal
    from bayesreg.normal.hier_normal import HierNormal
    from bayesreg.regression.bayes_glm import BayesGLM
    from bayesreg.regression.bayes_logit import BayesLogit
else:
    _ESTIMATORS = {
        "BayesGLM": "regression.bayes_glm",
        "BayesLogit": "regression.bayes_logit",
        "DirichletMultinomial": "conjugate.dirichlet_multinomial",
        "EmpiricalBayesNormal": "normal.empirical_bayes_normal",
        "HierBetaBinomial": "conjugate.hier_beta_binomial",
        "HierNormal": "normal.hier_normal",
        "PoissonGamma": "conjugate.poisson_gamma",
    }

    def __getattr__(name: str) -> type:
        if name not in _ESTIMATORS:
            raise AttributeError(f"module 'bayesreg' has no attribute {name!r}")
        return getattr(importlib.import_module(f"bayesreg.{_ESTIMATORS[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "AccuracyWarning",
    "BayesGLM",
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
    "effect_sizes",
    "max_threads",
    "priors",
]
