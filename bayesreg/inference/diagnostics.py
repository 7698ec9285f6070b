"""How a posterior was computed, and how well."""

import math
from dataclasses import dataclass

#: Quadrature is held to this many posterior sds, on every mean, sd and quantile.
TOLERANCE = 1e-4
#: Sampling runs until every parameter has this many effective draws.
EFFECTIVE_DRAWS = 4_000
#: The seed of every simulation for which the user gave none.
SEED = 20_240_221


@dataclass(frozen=True, kw_only=True)
class Diagnostics:
    """How a posterior was computed, and how well.

    Attributes
    ----------
    method : str
        The route taken, such as ``"closed form"``, ``"quadrature"`` or ``"importance sampling"``.
    error : float
        The numerical error, in posterior sds: a bound for quadrature, the largest Monte Carlo
        standard error of a mean for sampling, 0 for a closed form, and ``nan`` for an
        approximation whose error is not known.
    evidence_error : float
        The same for the log evidence, in its own units.
    effective_draws : float
        The least over the parameters; infinite where nothing was sampled.
    nodes : int or None
        The number of quadrature nodes or draws.
    pareto_k, r_hat, divergences : float, int or None
        The checks of importance sampling and of Hamiltonian Monte Carlo, where those ran.
    plug_in : bool
        Whether the prior was estimated, and then taken as known.
    shortfall : str or None
        Why the promised accuracy was not reached; None where it was.
    """

    method: str
    error: float = 0.0
    evidence_error: float = 0.0
    effective_draws: float = math.inf
    nodes: int | None = None
    pareto_k: float | None = None
    r_hat: float | None = None
    divergences: int | None = None
    plug_in: bool = False
    shortfall: str | None = None

    @property
    def accuracy(self) -> str:
        """The accuracy in a few words, as the summary prints it."""
        if math.isnan(self.error):
            return "approximate"
        if math.isinf(self.effective_draws):
            return f"within {self.error:.0e} sd" if self.error else "exact"
        return f"MC error {self.error:.2g} sd"

    @property
    def checks(self) -> str | None:
        """The sampler's checks in a sentence; None where nothing was sampled."""
        if not math.isfinite(self.effective_draws):
            return None
        checks = {
            "Pareto k {:.2f}": self.pareto_k,
            "R-hat {:.3f}": self.r_hat,
            "{} divergences": self.divergences,
        }
        shown = [text.format(value) for text, value in checks.items() if value is not None]
        return ", ".join([f"Sampling: ESS at least {self.effective_draws:,.0f}", *shown]) + "."
