"""What the rows of a table measure, as far as an axis needs to know."""

import re
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesreg.distributions.transformed import Elementwise, apply

_LOGARITHM = re.compile(r"(?:np\.)?(?:log|Log|LOG|ln)(?:\((.+)\)|[ _.](.+)|([A-Z]{2,}))")
_RATIOS = {"rr": "Risk ratio", "or": "Odds ratio", "hr": "Hazard ratio", "irr": "Rate ratio"}


@dataclass(frozen=True)
class Quantity:
    """A quantity's ``name``, its ``null`` value of no effect if it has one, and whether its axis is ``log``.

    ``exponential`` names the exponential of a quantity that is known to be a logarithm. ``baseline`` names a
    first row that is of another kind, as an intercept is among odds ratios, and is plotted only on request.
    """

    name: str = "Estimate"
    null: float | None = None
    log: bool = False
    exponential: str | None = None
    baseline: str | None = None

    def under(self, function: Elementwise | None) -> Quantity:
        """Return what the same rows measure after a monotone function."""
        if function is None:
            return self
        null = None if self.null is None else float(apply(function, np.array([self.null]))[0])
        null = null if null is not None and np.isfinite(null) else None
        if function is np.exp:
            return Quantity(self.exponential or self._antilog, null, log=True)
        if function is np.tanh:
            return Quantity("Correlation", null)
        if function is special.expit:
            return Quantity("Proportion")
        return Quantity(f"{self.name}, transformed", null)

    @property
    def _antilog(self) -> str:
        """``log_rr`` gives "Risk ratio", ``log(price)`` gives "price", and any other name "Ratio"."""
        if not (found := _LOGARITHM.fullmatch(self.name)):
            return "Ratio"
        rest = found[found.lastindex or 0]
        return _RATIOS.get(rest.lower(), rest.capitalize() if self.name.startswith("Log ") else rest)

    def called(self, name: str | None, null: float | None = None) -> Quantity:
        """Return the quantity with the user's own name and reference value, where those are given."""
        if null is not None and not (np.isfinite(null) and (null > 0 or not self.log)):
            raise ValueError(f"reference must be a finite number, and positive on a log axis, not {null!r}.")
        return replace(
            self, name=self.name if name is None else name, null=self.null if null is None else float(null)
        )


#: What a contrast measures, by its kind.
CONTRASTS = {"difference": Quantity("Difference", 0.0), "ratio": Quantity("Ratio", 1.0, log=True)}
