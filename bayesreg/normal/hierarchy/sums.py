"""What the normal hierarchy keeps of its rows. Rows pool into groups, and blocks of groups pool likewise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesreg.normal.hierarchy.triangles import triangle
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
    def of_rows(design: Floats, outcome: Floats, offset: Floats | None, variance: Floats) -> Sums:
        """Return the statistics with each row of ``design`` as a group of its own."""
        count = len(outcome)
        means, covariates = np.empty((design.shape[1] + 1, count)), np.zeros((design.shape[1] + 1, count))
        means[:-1] = covariates[:-1] = design.T
        means[-1] = outcome
        if offset is not None:
            means[-1] -= offset
            covariates[-1] = offset
        ones, zeros, none = (
            np.broadcast_to(1.0, count),
            np.broadcast_to(0.0, count),
            np.empty(0, dtype=np.intp),
        )
        informative = ones if variance.max(initial=0) < np.inf else floats(variance < np.inf)
        return Sums(means, variance, covariates, ones, informative, zeros, means[:, none], none)

    @staticmethod
    def join(parts: Sequence[Sums]) -> Sums:
        """Return the parts' groups, one after another."""
        starts = np.cumsum([0, *map(len, parts[:-1])])
        arrays = {
            name: np.concatenate([vars(part)[name] for part in parts], axis=-1) for name in vars(parts[0])
        }
        arrays["owner"] += np.repeat(starts, [len(part.owner) for part in parts])
        return Sums(**arrays)

    def pooled(self, codes: Ints, count: int) -> Sums:
        """Pool these groups into ``count`` larger ones, of which each may have one exact member at most.

        Everything is measured from the most precise member, so that no offset cancels, and a
        covariate that is constant within a group has deviations of exactly zero.
        """
        members = np.bincount(codes, minlength=count)

        def total(values: Floats) -> Floats:
            return floats(members * values[0] if _is_constant(values) else np.bincount(codes, values, count))

        anchor, least = np.zeros(count, dtype=np.intp), np.full(count, np.inf)
        if _is_constant(variance := self.variance):  # as for raw rows: one value can stand for them all
            anchor[codes], variance = np.arange(len(codes)), variance[:1]
            least[members > 0] = own_least = variance
        else:
            np.minimum.at(least, codes, variance)
            (best,) = np.nonzero(variance == (own_least := least.take(codes)))
            anchor[codes.take(best)] = best
        noisy = (variance > 0) & (variance < np.inf)
        weights = own_least / variance
        if not noisy.all():
            weights, variance = np.where(noisy, weights, variance == 0), np.where(noisy, variance, 1.0)
        weight, size = np.maximum(total(weights), 1.0), total(self.size)

        means, deviations = _centre(self.means, weights, weight, codes, anchor)
        covariates, _ = _centre(self.covariates, self.size, np.maximum(size, 1.0), codes, anchor)
        log_volume = total(self.log_volume) + total(np.log(variance))
        log_volume += np.log(weight / np.where((least > 0) & (least < np.inf), least, 1.0))
        precision = noisy / np.sqrt(variance)
        for deviation in deviations.values():
            deviation *= precision
        within = _compressed(deviations, codes, self.deviations, codes.take(self.owner))
        return Sums(means, least / weight, covariates, size, total(self.informative), log_volume, *within)


def _is_constant(values: Floats) -> bool:
    if not len(values) or values[0] != values[-1]:
        return False
    return not values.strides[0] or bool(values.min() == values.max())


def _centre(
    values: Floats, weights: Floats, totals: Floats, codes: Ints, anchor: Ints
) -> tuple[Floats, dict[int, Floats]]:
    """Return each variable's weighted mean within groups and, for those that vary, the deviations from it."""
    means, deviations = np.zeros((len(values), len(anchor))), {}
    for row, (variable, mean) in enumerate(zip(values, means, strict=True)) if len(codes) else ():
        mean[:] = variable[anchor]
        if not _is_constant(variable):
            # One scratch array serves throughout: in a Dask worker, each new one costs more than its use.
            scratch = mean.take(codes)
            deviations[row] = deviation = variable - scratch
            shift = np.bincount(codes, np.multiply(weights, deviation, out=scratch), len(anchor)) / totals
            mean += shift
            deviation -= shift.take(codes, out=scratch, mode="clip")
    return means, deviations


def _compressed(new: dict[int, Floats], codes: Ints, old: Floats, old_owner: Ints) -> tuple[Floats, Ints]:
    """Replace each group's many deviations, ``new`` and ``old``, by a few with the same cross-products."""
    varying = [row for row in range(len(old)) if old[row].any() or (row in new and new[row].any())]
    if len(varying) <= 1:
        squares = np.zeros(codes.max(initial=-1) + 1)
        for row in varying:
            squares += np.bincount(old_owner, old[row] ** 2, len(squares))
            squares += np.bincount(codes, new[row] ** 2) if row in new else 0.0
        (owner,) = np.nonzero(squares)
        few = np.sqrt(squares[None, owner])
    else:
        few = np.hstack([old[varying], [new.get(row, np.zeros(len(codes))) for row in varying]])
        owner, height, held = np.concatenate([old_owner, codes]), 4 * len(varying), few.any(axis=0)
        few, owner = few[:, held], owner[held]
        while (crowded := np.bincount(owner)[owner] > height).any():
            factors, owners = _factors(few[:, crowded], owner[crowded], 2 * height)
            few, owner = np.hstack([few[:, ~crowded], factors]), np.concatenate([owner[~crowded], owners])
    compressed = np.zeros((len(old), len(owner)))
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
