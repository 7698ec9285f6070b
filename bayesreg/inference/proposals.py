"""Mixtures of Student's t that are fitted to weighted draws, as proposals for importance sampling."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesreg.inference.rules import normalise
from bayesreg_kernels.arrays import Floats, floats

_DEFENSIVE_SHARE = 0.08
_DEFENSIVE_DF = 3.0
_EM_STEPS = 3
_MOST_PARTS = 4  # of a proposal for chains


@dataclass(frozen=True)
class Ellipse:
    """Student's t, with a triangular ``root`` of its scale matrix."""

    centre: Floats
    root: Floats
    df: float

    @staticmethod
    def like_normal(centre: Floats, covariance: Floats) -> Ellipse:
        """Return the t whose heavier tails cost about 2% of the draws, were the target this normal."""
        return Ellipse(centre, floats(np.linalg.cholesky(covariance)), 8.0 + 4 * len(centre))

    @cached_property
    def _whitener(self) -> Floats:
        return floats(np.linalg.inv(self.root).T)

    def scores(self, points: Floats) -> Floats:
        """Return the points in coordinates where this ellipse is the unit ball."""
        return (points - self.centre) @ self._whitener

    def at(self, scores: Floats) -> Floats:
        """Invert `scores`."""
        return self.centre + scores @ self.root.T

    def sample(self, size: int, rng: np.random.Generator) -> Floats:
        """Draw points."""
        stretch = np.sqrt(self.df / rng.chisquare(self.df, (size, 1)))
        return self.at(stretch * rng.standard_normal((size, len(self.centre))))

    def log_density(self, points: Floats) -> Floats:
        """Return the normalised log density."""
        scores, size, df = self.scores(points), len(self.centre), self.df
        constant = math.lgamma((df + size) / 2) - math.lgamma(df / 2) - size / 2 * math.log(df * math.pi)
        constant -= np.log(self.root.diagonal()).sum()
        return floats(constant - (df + size) / 2 * np.log1p(np.einsum("ij,ij->i", scores, scores) / df))

    def refitted(self, points: Floats, weights: Floats) -> Ellipse:
        """Match the draws' moments, changing shape only as far as stands out from their noise."""
        weights = weights / weights.sum()
        noise, scores = float(weights @ weights), self.scores(points)
        mean = weights @ scores
        scores -= mean
        covariance = (scores.T * weights) @ scores + noise * np.eye(len(mean))
        sd = np.sqrt(covariance.diagonal())
        correlation = covariance / np.outer(sd, sd) - np.eye(len(sd))
        correlation = np.eye(len(sd)) + _shrunk(correlation, noise * len(sd) * (len(sd) - 1))
        typical = np.log(sd).mean()
        sd = np.exp(typical + _shrunk(np.log(sd) - typical, noise * (len(sd) - 1) / 2))
        return Ellipse(self.at(mean), self.root @ (sd[:, None] * np.linalg.cholesky(correlation)), self.df)

    def halves(self, points: Floats, weights: Floats) -> list[Floats]:
        """Divide the weights in two, across the direction in which the draws are most skewed."""
        scores = self.scores(points)
        scores -= weights @ scores / weights.sum()
        skew = (weights * np.einsum("ij,ij->i", scores, scores)) @ scores
        side = (1 + np.tanh(2 * scores @ skew / np.linalg.norm(skew))) / 2
        return [weights * side, weights * (1 - side)]


def _shrunk(signal: Floats, noise: float) -> Floats:
    """Shrink toward zero as James and Stein do; ``noise`` is the sum of squares expected by chance."""
    return signal * max(1 - noise / (float(np.sum(signal**2)) + 1e-300), 0.0)


@dataclass(frozen=True)
class Proposal:
    """A mixture of ``parts`` and, once it has been refitted, of a ``guard`` with very heavy tails."""

    parts: list[Ellipse]
    shares: Floats
    guard: Ellipse | None = None

    @property
    def _mixture(self) -> list[tuple[Ellipse, float]]:
        if self.guard is None:
            return list(zip(self.parts, self.shares, strict=True))
        shares = self.shares * (1 - _DEFENSIVE_SHARE)
        return [*zip(self.parts, shares, strict=True), (self.guard, _DEFENSIVE_SHARE)]

    def sample(self, size: int, rng: np.random.Generator) -> Floats:
        """Draw points, in order of their part."""
        counts = rng.multinomial(size, [share for _, share in self._mixture])
        return np.concatenate(
            [part.sample(n, rng) for (part, _), n in zip(self._mixture, counts, strict=True)]
        )

    def near(self, points: Floats, innovation: float, rng: np.random.Generator) -> Floats:
        """Draw a point near each of these, by a move that is reversible with respect to the mixture.

        Given its part and its t's scale a point is normal, and this share of its variance is drawn afresh.
        """
        log_shares, moved = np.log(self.relative_densities(points)[0]), points.copy()
        chosen = (log_shares + rng.gumbel(size=log_shares.shape)).argmax(axis=0)
        for at, (part, _) in enumerate(self._mixture):
            scores = part.scores(points[chosen == at])
            variance = (part.df + np.vecdot(scores, scores)) / rng.chisquare(
                part.df + points.shape[1], len(scores)
            )
            noise = np.sqrt(innovation * variance[:, None]) * rng.standard_normal(scores.shape)
            moved[chosen == at] = part.at(math.sqrt(1 - innovation) * scores + noise)
        return moved

    def relative_densities(self, points: Floats) -> tuple[Floats, Floats]:
        """Return the parts-by-points densities relative to the greatest, and the log of that."""
        logs = floats([math.log(share) + part.log_density(points) for part, share in self._mixture])
        peak = logs.max(axis=0)
        return np.exp(logs - peak), peak

    def log_density(self, points: Floats) -> Floats:
        """Return the normalised log density."""
        terms, peak = self.relative_densities(points)
        return floats(peak + np.log(terms.sum(axis=0)))

    def responsibilities(self, points: Floats, weights: Floats) -> Floats:
        """Share each point's weight among the parts, as the E step of EM does."""
        terms, _ = Proposal(self.parts, self.shares).relative_densities(points)
        return floats(terms * (weights / terms.sum(axis=0)))

    def refitted(self, points: Floats, log_weights: Floats, *, split: bool) -> Proposal:
        """Fit the weighted draws by EM. With ``split``, each part with draws to spare first becomes two."""
        enough = 40 + 4 * points.shape[1]
        weights = _tempered(log_weights, min(enough, len(points) / 4))
        whole = (self.guard or self.parts[0]).refitted(points, weights)
        pairs = []
        for part, portion in zip(self.parts, self.responsibilities(points, weights), strict=True):
            divide = split and kish_size(portion) > 2 * enough
            pairs += [(part, half) for half in (part.halves(points, portion) if divide else [portion])]
        fitted = _maximised(pairs, points)
        for _ in range(_EM_STEPS if len(pairs) > 1 else 0):
            fitted = _maximised(
                zip(fitted.parts, fitted.responsibilities(points, weights), strict=True), points
            )
        return Proposal(fitted.parts, fitted.shares, Ellipse(whole.centre, whole.root, _DEFENSIVE_DF))

    def refitted_to_chains(self, draws: Floats) -> Proposal:
        """Fit iterations-by-chains draws, as closely as a fit to half the chains suits the other half.

        A chain that stays put repeats its draw, which then has more weight but tells no more.
        """

        def distinct(chains: Floats) -> tuple[Floats, Floats]:
            points = chains.transpose(1, 0, 2).reshape(-1, draws.shape[2])
            (first,) = np.nonzero(np.diff(points[:, 0], prepend=np.nan))
            return points[first], np.log(np.diff(first, append=len(points)))

        trial, held_out = distinct(draws[:, ::2]), draws[:, 1::2].reshape(-1, draws.shape[2])
        splits = [False, True] if len(self.parts) <= _MOST_PARTS / 2 else [False]
        fits = [self.refitted(*trial, split=split).log_density(held_out).mean() for split in splits]
        # All the chains will fit better than half, so a near miss counts.
        if max(fits) < self.log_density(held_out).mean() - 0.1:
            return self
        return self.refitted(*distinct(draws), split=bool(fits[-1] > fits[0] + 0.01))


def _maximised(pairs: Iterable[tuple[Ellipse, Floats]], points: Floats) -> Proposal:
    """Refit each part to its portion of the weights, and drop any that has next to none."""
    pairs = [(part, portion) for part, portion in pairs if portion.sum() > 1e-3]
    shares = floats([portion.sum() for _, portion in pairs])
    return Proposal([part.refitted(points, portion) for part, portion in pairs], shares / shares.sum())


def kish_size(weights: Floats) -> float:
    """Return the number of equally weighted draws that these weights are worth."""
    return float(weights.sum() ** 2 / (weights @ weights + 1e-300))


def _tempered(log_weights: Floats, least_size: float) -> Floats:
    """Flatten the weights until enough draws count, so that a poor proposal moves part of the way."""
    for power in 0.7 ** np.arange(40):
        weights, _ = normalise(power * log_weights)
        if kish_size(weights) >= least_size:
            break
    return weights
