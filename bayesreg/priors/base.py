"""What every prior offers."""

import math
from abc import ABC, abstractmethod
from copy import copy
from numbers import Real
from typing import Any, ClassVar, Self

from bayesreg.errors import KeywordChecked
from bayesreg_kernels.arrays import Floats


class Prior(KeywordChecked, ABC):
    """The base class of priors."""

    @property
    def proper(self) -> bool:
        """Whether the density integrates to 1."""
        return True

    @abstractmethod
    def widened(self, factor: float) -> Self:
        """Return the prior with about ``factor`` times the spread, as ``sensitivity()`` tries it."""


class Parametric(Prior):
    """A prior that is a dataclass of numbers."""

    #: Whether it stands for a model's default. It still does when `sensitivity` has spelt it out, widened.
    default = False
    #: The parameters that may be zero or negative, and those that are proportional to the spread.
    _signed: ClassVar[tuple[str, ...]] = ()
    _scales: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            signed = name in self._signed
            if not isinstance(value, Real) or not math.isfinite(value) or not (signed or float(value) > 0):
                kind = "finite" if signed else "positive, finite"
                raise ValueError(f"{type(self).__name__}'s {name} must be a {kind} number, not {value!r}.")
            object.__setattr__(self, name, float(value))

    def as_default(self) -> Self:
        """Return the same prior, marked as a `default`."""
        marked = copy(self)
        object.__setattr__(marked, "default", True)
        return marked

    def widened(self, factor: float) -> Self:
        wider = copy(self)
        vars(wider).update({name: getattr(self, name) * factor for name in self._scales})
        return wider

    def __str__(self) -> str:
        arguments = (f"{name}={value:.4g}" for name, value in vars(self).items() if name != "default")
        return f"{type(self).__name__}({', '.join(arguments)})"


class Univariate(Parametric):
    """The base class of priors on one number."""

    @property
    def support(self) -> tuple[float, float]:
        """The least and the greatest value possible."""
        return 0.0, math.inf

    @abstractmethod
    def log_density(self, x: Floats) -> Floats:
        """Return the log density at points within the support."""

    @abstractmethod
    def to_scipy(self) -> Any:
        """Return the frozen ``scipy.stats`` distribution."""

    def log_positive_mass(self) -> float:
        """Return log P(X > 0): the constant lost when the prior is restricted to positive values."""
        return 0.0


def frozen(name: str, *arguments: Any, **keywords: Any) -> Any:
    """Freeze a SciPy distribution. ``scipy.stats`` is slow to import, so that waits until here."""
    from scipy import stats

    return getattr(stats, name)(*arguments, **keywords)
