"""The link between a linear predictor and the mean of an outcome."""

from collections.abc import Callable
from typing import NamedTuple

from scipy import special

from bayesreg_kernels.arrays import Floats, floats
from bayesreg_kernels.logistic import chances


class Link(NamedTuple):
    """The link ``function``, and its ``inverse`` and the inverse's ``derivative``, which take matrices."""

    function: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]
    derivative: Callable[[Floats], Floats]


def _expit(log_odds: Floats) -> Floats:
    return chances(log_odds)


def _logistic_density(log_odds: Floats) -> Floats:
    lesser = chances(-abs(log_odds))  # 1 - p would lose its digits where p is near 1
    return floats(lesser * (1 - lesser))


LOGIT = Link(special.logit, _expit, _logistic_density)
