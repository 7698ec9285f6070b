"""Models of the same data, side by side."""

from collections.abc import Hashable, Mapping

import numpy as np

from bayesreg.errors import DataError, public
from bayesreg.results.results import Results


def _check_same_data(fits: Mapping[Hashable, Results]) -> None:
    for name, fit in fits.items():
        if not isinstance(fit, Results):
            raise TypeError(f"{name!r} must be the results of a fit, not {type(fit).__name__}.")
    (first, reference), *others = ((name, fit._statistics.ledger) for name, fit in fits.items())
    for name, ledger in others:
        if (ledger.used, ledger.fingerprint) != (reference.used, reference.fingerprint):
            difference = (
                "their outcomes differ"
                if ledger.used == reference.used
                else f"{reference.used:,} rows and {ledger.used:,}"
            )
            raise DataError(
                f"{first!r} and {name!r} are fits of different data ({difference}). "
                "Fit the models to the same rows and the same outcome."
            )


@public
def bayes_factor(a: Results, b: Results, log: bool = False) -> float:
    """Return p(data | a) / p(data | b): above 1, the data favour the model of ``a``.

    Parameters
    ----------
    a, b : Results
        Fits of the same rows, in any order, under proper priors.
    log : bool
        Return the natural logarithm, which cannot overflow.

    Raises
    ------
    DataError
        If the fits are of different data.
    ImproperError
        If a prior is improper.

    Examples
    --------
    >>> import bayesreg as br
    >>> rats = br.datasets.rat_tumors()
    >>> varying = br.HierBetaBinomial("tumors", trials="rats").fit(rats)
    >>> alike = br.HierBetaBinomial("tumors", trials="rats", pooling="complete").fit(rats)
    >>> br.bayes_factor(varying, alike) > 1000
    True
    """
    _check_same_data({"a": a, "b": b})
    difference = a.log_evidence - b.log_evidence
    return float(difference if log else np.exp(difference))
