"""The priors that empirical Bayes fits to normal means."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayesreg.distributions.convolved import Convolved
from bayesreg.priors.base import Prior
from bayesreg_kernels.arrays import floats
from bayesreg_kernels.threads import numerical


@dataclass(frozen=True, kw_only=True)
class NormalMixture(Prior):
    """The mixture sum_k weights[k] Normal(means[k], sds[k]), where an sd of 0 is a point mass.

    Examples
    --------
    >>> spike_and_slab = NormalMixture(weights=[0.8, 0.2], means=[0, 0], sds=[0, 3])
    >>> print(spike_and_slab)
    0.8 at 0 + 0.2 Normal(0, 3)
    >>> round(float(spike_and_slab.to_scipy().cdf(0)), 6)
    0.9
    """

    weights: Sequence[float]
    means: Sequence[float]
    sds: Sequence[float]

    def __post_init__(self) -> None:
        weights, means, sds = (floats(values) for values in (self.weights, self.means, self.sds))
        if not (weights.ndim == 1 and weights.shape == means.shape == sds.shape and len(weights)):
            raise ValueError("NormalMixture needs a weight, a mean and an sd for each component.")
        if not (np.isfinite([weights, means, sds]).all() and weights.min() > 0 and sds.min() >= 0):
            raise ValueError("NormalMixture needs finite numbers: positive weights, and sds of 0 or more.")
        order = np.lexsort((sds, means))
        for name, values in (("weights", weights / weights.sum()), ("means", means), ("sds", sds)):
            object.__setattr__(self, name, tuple(values[order].tolist()))

    def __str__(self) -> str:
        if not any(self.sds) and len(self.weights) == 1:
            return f"a point mass at {self.means[0]:.4g}"
        if len(self.weights) > 6:
            kind = "normals" if any(self.sds) else "point masses"
            return f"a mixture of {len(self.weights)} {kind}"
        return " + ".join(
            f"{weight:.4g} Normal({mean:.4g}, {sd:.4g})" if sd else f"{weight:.4g} at {mean:.4g}"
            for weight, mean, sd in zip(self.weights, self.means, self.sds, strict=True)
        )

    def widened(self, factor: float) -> Self:
        weights, means, sds = floats([self.weights, self.means, self.sds])
        return replace(self, means=weights @ means * (1 - factor) + means * factor, sds=sds * factor)

    def to_scipy(self) -> Any:
        """Return the frozen ``scipy.stats`` distribution; its density is infinite on a point mass."""
        from scipy import stats

        prior = floats([self.weights, self.means, self.sds])
        family = Convolved(np.zeros(()), np.zeros(()), prior)
        functions: dict[str, Callable[..., Any]] = {
            "_cdf": family.cdf,
            "_sf": family.sf,
            "_pdf": lambda x: np.exp(family.log_pdf(x)),
            "_ppf": family.quantile,
            "_stats": lambda: (*family.moments(), None, None),
        }
        methods = {name: staticmethod(numerical(function)) for name, function in functions.items()}
        return type("NormalMixture", (stats.rv_continuous,), methods)(name="normal mixture", shapes="")()
