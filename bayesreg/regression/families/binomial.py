"""Successes in trials: y ~ Binomial(trials, c + (1 - c) F(eta)), where c is any background."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Real

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.distributions import counts, families
from bayesreg.priors import Beta
from bayesreg.regression.families.base import Family, Observed
from bayesreg.regression.families.links import CLOGLOG, LOGIT, PROBIT
from bayesreg.regression.families.suppressed import Suppressed, at_their_least
from bayesreg.regression.hypers import Hyper
from bayesreg_kernels import likelihoods
from bayesreg_kernels.arrays import Bools, Floats


@dataclass(frozen=True, kw_only=True)
class Binomial(Family):
    """The binomial family. Its nuisance is the background."""

    trials: Hashable | None = None
    success: Hashable | None = None
    suppressed: Suppressed | None = None
    background: Beta | float | bool | None = None

    name, discrete, bounded = "binomial", True, True
    links = {"logit": LOGIT, "probit": PROBIT, "cloglog": CLOGLOG}  # noqa: RUF012
    remedies = {"dispersion": "Allow for that with a column that numbers the rows, in a term (1 | row)."}  # noqa: RUF012

    def __post_init__(self) -> None:
        if self.success is not None and self.trials is not None:
            raise ValueError("success= names an event among labels, and trials= is for counts. Give one.")
        if self.suppressed and self.trials is None:
            raise ValueError("suppressed= is for counts, so the binomial family needs trials= with it.")
        c = self.background
        if not (isinstance(c, Beta | bool | None) or (isinstance(c, Real) and 0 <= float(c) < 1)):
            raise ValueError(f"background must be True, a priors.Beta or a probability below 1, not {c!r}.")

    @property
    def event(self) -> Hashable | None:
        return self.success

    @property
    def has_controls(self) -> bool:
        return self.background is not None and self.background is not False

    @property
    def additive(self) -> bool:  # type: ignore[override]
        return not self.suppressed

    @property
    def size_column(self) -> Hashable | None:
        return self.trials

    def read_size(self, rows: Rows) -> Floats:
        return np.ones(len(rows)) if self.trials is None else rows.counts(self.trials)

    def read(self, rows: Rows, outcome: Hashable) -> Observed:
        least, width = at_their_least(rows, outcome, self.suppressed)
        successes, trials = least.binomial(outcome, self.trials, self.success)
        return Observed(successes, trials, np.minimum(width, trials - successes) if len(width) else width)

    def own(self, unit: float) -> list[Hyper]:
        given = None if self.background is True else self.background
        return [Hyper.given("background", given, Beta(a=0.5, b=0.5), 0.05)] * self.has_controls

    @property
    def formula(self) -> likelihoods.Formula:
        link = getattr(likelihoods, self.link)
        terms = likelihoods.with_background(link) if self.has_controls else likelihoods.binomial(link)
        return (
            likelihoods.censored(terms, likelihoods.binomial_growth)
            if self.suppressed
            else likelihoods.observed(terms)
        )

    def log_constant(self, outcome: Floats, size: Floats) -> Floats:
        return (
            counts.log_coefficient([outcome, size - outcome])
            if self.trials is not None
            else np.zeros(len(size))
        )

    def bounds(self, rows: Observed) -> tuple[Bools, Bools]:
        return rows.outcome > 0, rows.outcome + (rows.width if len(rows.width) else 0) < rows.size

    def prior_centre(self, overall: float) -> float:
        return 0.0

    def mean(self, predictor: Floats, own: Floats) -> Floats:
        chance = self.scale.value(predictor)
        return own + (1 - own) * chance if self.has_controls else chance

    def distribution(self, mean: Floats, size: Floats, own: Floats) -> families.Family:
        return counts.Binomial(size, mean)

    def matching(self, mean: Floats, variance: Floats, size: Floats) -> families.Family:
        p = np.clip(mean / np.maximum(size, 1), 1e-100, 1 - 1e-16)
        correlation = np.nan_to_num((variance / (size * p * (1 - p)) - 1) / np.maximum(size - 1, 1))
        strength = 1 / np.clip(correlation, 1e-9, 1 - 1e-9) - 1
        return counts.BetaBinomial(size, p * strength, (1 - p) * strength)

    def describe(self, outcome: Hashable, total: float, size: float) -> dict[str, str]:
        event = f"{outcome} = {1 if self.success is None else self.success}"
        return {
            "Event": event if self.trials is None else f"{outcome} of {self.trials}",
            "Events / Trials": f"{math.floor(total):,}{'+' * bool(self.suppressed)} / {size:,.0f}",
        }

    def quantity(self, outcome: Hashable) -> str:
        return f"P({outcome})"
