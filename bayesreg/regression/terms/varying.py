"""Intercepts and slopes that vary between groups: (1 + x | g)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bayesreg.data.formulas import Encoder, Formula
from bayesreg.data.groups import Key, check_spelling, factorize, first_rows, row_labels
from bayesreg.data.new_rows import assign_groups, term_name
from bayesreg.data.rows import Rows
from bayesreg.errors import DataError
from bayesreg.priors import Beta
from bayesreg.regression.hypers import MOST_HYPERS, Hyper
from bayesreg.regression.terms.base import Loadings, Normals, Sparse, Tau, Term, picking
from bayesreg_kernels.arrays import Floats, Ints, floats

#: The most effects in one group that may be correlated.
MOST_CORRELATED = 6
_RIDGE = 1e-11  # keeps a correlation matrix positive definite through rounding


def _check_width(group: str, correlated: bool, encoder: Encoder) -> None:
    """Refuse too many effects in each group, before their columns are made."""
    width, most = len(encoder.names), MOST_CORRELATED if correlated else MOST_HYPERS
    if width > most:
        raise DataError(
            f"Each group in {group!r} would have {width} {'correlated ' * correlated}effects, and the limit "
            f"is {most}. {'Write || for |, or give' if width <= MOST_HYPERS else 'Give'} a category a term "
            "of its own, as in (1 | g:x)."
        )


def _inverse_root(correlations: Floats) -> Floats:
    """Return the inverse Cholesky factors of small matrices along the last axis. LAPACK takes them singly."""
    inverse = np.eye(len(correlations))[:, :, None] + np.zeros_like(correlations)
    rest = correlations + _RIDGE * inverse
    for k in range(len(rest)):
        column = rest[k:, k] / np.sqrt(rest[k, k])
        rest[k:, k:] -= column * column[:, None]
        inverse[k] /= column[0]
        inverse[k + 1 :] -= column[1:, None] * inverse[k]
    return inverse


class Varying(Term):
    """Each group under a ``key`` has coefficients ~ Normal(0, diag(tau) C diag(tau)) for a ``formula``.

    C is uniform over correlation matrices, or the identity. Its hyperparameters are the partial
    correlations of a vine, moved to (0, 1), which are then independent betas (Lewandowski et al. 2009).

    Intercepts at a 0 that lies outside the data, such as the year 0, are little but the slopes' mirror, and
    a prior on them would shrink the slopes' spread. So the default prior, and the variables, are of the
    effects at such a covariate's median. The effects and parameters are reported at 0, as written.
    """

    independent = True

    def __init__(self, key: Key, formula: Formula, correlated: bool, rows: Rows, tau: Tau) -> None:
        group = term_name(key)
        check = partial(_check_width, group, correlated)
        design = formula.design(rows, check) if len(rows) else formula.without_rows()
        self._key, self._encoder, slopes = key, design.encoder, design.matrix
        self.codes, self.labels = factorize(row_labels(rows, key))
        check_spelling(self.labels)
        count, columns = len(self.labels), design.encoder.names
        names = [group if column == "Intercept" else f"{column}|{group}" for column in columns]
        self._width = width = len(names)
        self._pairs = [(a, b) for a in range(width) for b in range(a + 1, width) if correlated]
        self.plain, self.needed = names == [group], design.encoder.columns
        self.intercepts = np.arange(count) * width if design.encoder.intercept else None
        self._as_written, units = np.eye(width), np.ones(width)
        if len(slopes) and not self.plain:
            self._check_slopes(slopes, group)
            if self._pairs and self._encoder.intercept:
                self._as_written = self._centring(
                    slopes, [getattr(tau(name, 1).prior, "default", False) for name in names]
                )
                slopes = slopes @ self._as_written
            units = self._units(slopes)
        moved = (self._as_written != np.eye(width)).any(axis=1)
        where = " at the median covariates" * bool(moved.any())
        sds = [tau(name, unit) for name, unit in zip(names, units, strict=True)]
        for at in np.flatnonzero(moved):
            sds[at] = replace(sds[at], stated=str(sds[at]).replace(" ~ ", f"{where} ~ ", 1))
        self._sizes = np.square(slopes).max(axis=0) if len(slopes) else np.ones(width)
        self.hypers = sds + [
            Hyper(
                f"corr[{columns[a]},{columns[b]}|{group}]",
                Beta(a=(width - a) / 2, b=(width - a) / 2),
                stated=f"the correlations in {group}{where} ~ uniform over correlation matrices",
            )
            for a, b in self._pairs
        ]
        self.design = picking(self.codes, count, slopes)
        self.effects = dict(zip(names, map(self._by_level, self._as_written), strict=True))
        picks = list(map(self._by_level, np.eye(width)))
        self.structures = [(pick.T @ pick).tocsr() for pick in picks] + [
            (picks[a].T @ picks[b] + picks[b].T @ picks[a]).tocsr() for a, b in self._pairs
        ]

    def _by_level(self, weights: Floats) -> Sparse:
        """Return the levels-by-variables matrix of each level's variables under these ``weights``."""
        count = len(self.labels)
        return picking(np.arange(count), count, np.tile(weights, (count, 1)))

    @property
    def order(self) -> Ints:
        # A factor's last variable has a score of its own, whatever the correlations. That suits the
        # intercept, whose posterior is the furthest from normal.
        return np.arange(self.size).reshape(-1, self._width)[:, ::-1].ravel()

    @property
    def new_level(self) -> Floats:
        return floats(self._as_written[0])

    def _check_slopes(self, slopes: Floats, group: str) -> None:
        """Refuse a covariate that cannot give a group a slope of its own."""
        columns = self._encoder.names
        if self._encoder.intercept:
            constant = (slopes == slopes[first_rows(self.codes)[self.codes]]).all(axis=0)
            for name in np.array(columns)[1:][constant[1:]]:
                raise DataError(
                    f"The slope of {name} cannot vary by {group!r}: it never changes within a group. Keep it "
                    f"among the fixed terms alone, beside (1 | {group})."
                )
        for name in np.array(columns)[~slopes.any(axis=0)]:
            raise DataError(f"The slope of {name} cannot vary by {group!r}: it is 0 in every row.")

    def _centring(self, slopes: Floats, default: Sequence[bool]) -> Floats:
        """Return the matrix that centres one-sided columns, and clears their powers and products of them.

        It also takes the variables to the effects as written. Those with a chosen prior stay as they are.
        """
        matrix, (terms, sources) = np.eye(self._width), (self._encoder.terms, self._encoder.sources)
        far = ((slopes.min(axis=0) > 0) | (slopes.max(axis=0) < 0)) & default[0]
        for k in range(1, self._width):
            lower = [j for j in range(1, k) if sources[j] <= sources[k] and terms[j] != terms[k]]
            if far[lower].any() and all(default[j] for j in lower):
                basis = matrix[:, [0, *lower]]
                matrix[:, k] -= basis @ np.linalg.lstsq(slopes @ basis, slopes[:, k])[0]
            elif not far[k]:
                continue
            matrix[0, k] -= np.median(slopes @ matrix[:, k])
        return matrix

    def _units(self, slopes: Floats) -> Floats:
        """Return each covariate's unit."""
        middle = np.median(slopes, axis=0) * self._encoder.intercept
        distances = np.abs(slopes - middle).T
        distances[distances < 1e-9 * np.quantile(distances, 0.9, axis=1, keepdims=True)] = 0  # ties, rounded
        units = np.array([np.median(far[far > 0]) if far.any() else 1.0 for far in distances])
        if self._encoder.intercept and self._pairs:  # the slopes spread intercepts that are far from the data
            units[0] = 1 / np.linalg.norm(middle / units)
        return units

    def _root(self, values: Floats) -> Floats:
        """Return the Cholesky factors of C."""
        root, left = np.zeros((len(values), self._width, self._width)), np.ones((len(values), self._width))
        for (a, b), share in zip(self._pairs, values[:, self._width :].T, strict=True):
            root[:, b, a] = (2 * share - 1) * np.sqrt(left[:, b])
            left[:, b] *= 4 * share * (1 - share)
        np.einsum("nii->ni", root)[:] = np.sqrt(left)
        return root

    def precision(self, values: Floats, most: Floats) -> tuple[Floats, Floats]:
        tau = np.maximum(values[:, : self._width], np.outer(most, self._sizes) ** -0.5)
        if not self._pairs:
            return tau**-2, -len(self.labels) * np.log(tau).sum(axis=1)
        root = self._root(np.nan_to_num(values, nan=0.5)).transpose(1, 2, 0).copy()
        inverse = _inverse_root(np.einsum("ikn,jkn->ijn", root, root)) / tau.T
        first, second = np.transpose([*zip(*[range(self._width)] * 2, strict=True), *self._pairs])
        log_root = np.log(np.einsum("iin->in", inverse)).sum(axis=0)
        return np.einsum("kin,kjn->ijn", inverse, inverse)[first, second].T, len(self.labels) * log_root

    def reported(self, values: Floats) -> Floats:
        root = self._as_written @ (self._root(values) * values[:, : self._width, None])
        sds = np.linalg.norm(root, axis=2)
        root /= sds[:, :, None]
        return np.column_stack([sds, *(np.vecdot(root[:, a], root[:, b]) for a, b in self._pairs)])

    def loadings(self, rows: Rows, kept: Sequence[str]) -> Loadings:
        (codes, new), count = assign_groups(self.labels, rows, self._key), len(self.labels)
        slopes = self._encoder.design(rows).matrix * [name in kept for name in self.effects]
        slopes = slopes @ self._as_written
        fresh = int(codes.max(initial=0)) + 1 - count
        return Loadings(picking(codes, count, slopes), picking(codes - count, max(fresh, 0), slopes), new)

    def exchangeable(self, variables: Ints) -> Ints:
        return variables % self._width

    def unseen_sd(self, variables: Ints, values: Floats) -> Floats:
        return values.T[variables % self._width]

    def unseen(self, variables: Ints, values: Floats, normals: Normals) -> Floats:
        if not self._pairs:
            return super().unseen(variables, values, normals)
        level, at = np.divmod(variables, self._width)
        root = self._root(values) * values[:, : self._width, None]
        parts = (root[:, at, k].T * normals(level * self._width + k) for k in range(self._width))
        return sum(parts, np.zeros(1))
