"""What the normal hierarchy keeps of its rows. Rows pool into groups, and blocks of groups pool likewise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesreg.likelihoods.normal.triangles import triangle
from bayesreg_kernels.arrays import Floats, Ints, floats


@dataclass(frozen=True)
class Sums:
    """The sufficient statistics of some groups. Every array has the groups along its last axis.

    Attributes
    ----------
    means : ndarray
        The precision-weighted mean of each covariate and, last, of the outcome less its offset.
    variance : ndarray
        The sampling variance of that mean, in units of sigma^2. It may be 0 or infinite.
    covariates : ndarray
        The plain mean of each covariate and, last, of the offset.
    size, informative : ndarray
        The number of rows, and of those whose variance is finite.
    log_volume : ndarray
        The sum of the rows' log variances, less the log variance of their mean.
    deviations, owner : ndarray
        Columns whose cross-products are those of the rows' standardised deviations from their
        group's means, and the group of each. A large group keeps only a few.
    """

    means: Floats
    variance: Floats
    covariates: Floats
    size: Floats
    informative: Floats
    log_volume: Floats
    deviations: Floats
    owner: Ints

    def __len__(self) -> int:
        return len(self.variance)

    @property
    def outcomes(self) -> Floats:
        """Each group's mean outcome, with its offset put back."""
        return floats(self.means[-1] + self.covariates[-1])

    @staticmethod
    def of_rows(design: Floats, outcome: Floats, offset: Floats | None, variance: Floats) -> "Sums":
        """Return the statistics with each row of ``design`` as a group of its own."""
        count, shift = len(outcome), 0.0 if offset is None else offset
        means, covariates = np.empty((2, design.shape[1] + 1, count))
        means[:-1], means[-1] = design.T, outcome - shift
        covariates[:-1], covariates[-1] = design.T, shift
        informative, none = floats(variance < np.inf), np.empty(0, dtype=np.intp)
        return Sums(
            means, variance, covariates, np.ones(count), informative, np.zeros(count), means[:, none], none
        )

    @staticmethod
    def join(parts: Sequence["Sums"]) -> "Sums":
        """Return the parts' groups, one after another."""
        starts = np.cumsum([0, *map(len, parts[:-1])])
        arrays = {
            name: np.concatenate([vars(part)[name] for part in parts], axis=-1) for name in vars(parts[0])
        }
        arrays["owner"] += np.repeat(starts, [len(part.owner) for part in parts])
        return Sums(**arrays)

    def pooled(self, codes: Ints, count: int) -> "Sums":
        """Pool these groups into ``count`` larger ones, of which each may have one exact member at most.

        Everything is measured from the most precise member, so that no offset cancels, and a
        covariate that is constant within a group has deviations of exactly zero.
        """

        def total(values: Floats) -> Floats:
            return floats(np.bincount(codes, values, count))

        least = np.full(count, np.inf)
        np.minimum.at(least, codes, self.variance)
        (best,) = np.nonzero(self.variance == least[codes])
        anchor = np.zeros(count, dtype=np.intp)
        anchor[codes[best]] = best
        noisy = (self.variance > 0) & (self.variance < np.inf)
        weights = np.where(noisy, least[codes] / self.variance, self.variance == 0)
        weight = np.maximum(total(weights), 1.0)
        size, informative = total(self.size), total(self.informative)

        means, deviations = _centre(self.means, weights, weight, codes, anchor)
        covariates, _ = _centre(self.covariates, self.size, np.maximum(size, 1.0), codes, anchor)
        log_volume = total(self.log_volume + np.log(np.where(noisy, self.variance, 1.0)))
        log_volume += np.log(weight / np.where((least > 0) & (least < np.inf), least, 1.0))
        (kept,) = np.nonzero(noisy & (informative[codes] > self.informative))
        within = _compressed(
            np.concatenate([self.deviations, deviations[:, kept] / np.sqrt(self.variance[kept])], axis=1),
            np.concatenate([codes[self.owner], codes[kept]]),
        )
        return Sums(means, least / weight, covariates, size, informative, log_volume, *within)


def _centre(
    values: Floats, weights: Floats, totals: Floats, codes: Ints, anchor: Ints
) -> tuple[Floats, Floats]:
    """Return each variable's weighted mean within groups, and its deviations from those."""
    means, deviations = np.zeros((len(values), len(anchor))), np.zeros(values.shape)
    for variable, mean, deviation in zip(values, means, deviations, strict=True) if len(codes) else ():
        mean[:] = variable[anchor]
        if variable.min() < variable.max():
            np.subtract(variable, mean[codes], out=deviation)
            shift = np.bincount(codes, weights * deviation, len(anchor)) / totals
            mean += shift
            deviation -= shift[codes]
    return means, deviations


def _compressed(deviations: Floats, owner: Ints) -> tuple[Floats, Ints]:
    """Replace each group's many deviations by a few that have the same cross-products."""
    (varying,) = np.nonzero(deviations.any(axis=1))
    if len(varying) <= 1:
        squares = np.bincount(owner, np.sum(deviations[varying] ** 2, axis=0))
        (owner,) = np.nonzero(squares)
        few = np.sqrt(squares[None, owner])
    else:
        few, height = deviations[varying], 4 * len(varying)
        while (crowded := np.bincount(owner)[owner] > height).any():
            factors, owners = _factors(few[:, crowded], owner[crowded], 2 * height)
            few, owner = np.hstack([few[:, ~crowded], factors]), np.concatenate([owner[~crowded], owners])
    compressed = np.zeros((len(deviations), len(owner)))
    compressed[varying] = few
    return compressed, owner


def _factors(deviations: Floats, owner: Ints, height: int) -> tuple[Floats, Ints]:
    """Cut each group's deviations into blocks of ``height``, and return the blocks' triangular factors."""
    order, counts = np.argsort(owner, kind="stable"), np.bincount(owner)
    blocks = -(-counts // height)
    padding = np.cumsum(blocks * height - counts) - (blocks * height - counts)
    padded = np.zeros((blocks.sum() * height, len(deviations)))
    padded[np.arange(len(owner)) + padding[owner[order]]] = deviations.T[order]
    factors = triangle(padded.reshape(-1, height, len(deviations)))
    return factors.reshape(-1, len(deviations)).T, np.repeat(np.arange(len(counts)), blocks * len(deviations))
