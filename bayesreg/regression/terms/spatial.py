"""Areas that resemble their neighbours on a map: spatial(g)."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg.data.frames import as_frame
from bayesreg.data.groups import Labels, check_spelling, factorize, is_labelled, locate
from bayesreg.data.rows import Rows, is_blank
from bayesreg.errors import DataError, suggestion
from bayesreg.priors import Uniform
from bayesreg.regression.hypers import Hyper
from bayesreg.regression.terms.base import RIDGE, Loadings, Sparse, Tau, Term, diagonal, picking
from bayesreg_kernels.arrays import Bools, Floats, Ints
from bayesreg_kernels.cholesky import inverse_diagonal

_MOST_CONSTRAINTS = 8  # each costs a pass over all the effects in every step of the sampler


def read_map(neighbors: Any) -> pd.DataFrame:
    """Return a map as a table of pairs. An island is paired with itself."""
    if isinstance(neighbors, Mapping):
        for area, near in neighbors.items():
            if not pd.api.types.is_list_like(near):
                raise TypeError(f"neighbors must give a list for each area, and gives {near!r} for {area!r}.")
        return pd.DataFrame([(area, other) for area, near in neighbors.items() for other in [area, *near]])
    pairs = as_frame(pd.DataFrame(neighbors) if isinstance(neighbors, list | np.ndarray) else neighbors)
    if pairs.shape[1] != 2:
        raise DataError(
            f"neighbors must have two columns, an area and its neighbour, and it has {pairs.shape[1]}. "
            "For an adjacency matrix, give np.array(labels)[np.argwhere(np.array(matrix))]."
        )
    first, second = (pairs.iloc[:, at].astype(object) for at in (0, 1))
    both = {0: first.mask(is_blank(first), second), 1: second.mask(is_blank(second), first)}
    return pd.DataFrame(both)[~(is_blank(first) & is_blank(second))].infer_objects()


class Spatial(Term):
    """BYM2 effects of the areas in a ``column``: tau (sqrt(1 - phi) v + sqrt(phi) u).

    v is independent, and u is the intrinsic autoregression, centred in each connected part of the map, and
    scaled there to a geometric mean variance of 1 (Riebler et al. 2016). An island's effect is independent,
    with the sd tau (Freni-Sterrantino et al. 2018). The variables are v, and then `_differences` for u.
    """

    def __init__(self, column: Hashable, pairs: pd.DataFrame, rows: Rows, tau: Tau) -> None:
        from scipy.sparse.csgraph import connected_components

        self._column = column
        ends, self.labels = factorize(pd.Index(pairs.to_numpy().T.ravel().tolist(), name=column))
        check_spelling(self.labels)
        self.codes, count = self._areas(rows), len(self.labels)
        first, second = ends.reshape(2, -1)[:, np.not_equal(*ends.reshape(2, -1))]
        if not len(first):
            raise DataError(f"No area in neighbors has a neighbour. Without a map, write (1 | {column}).")
        borders = sparse.csr_array((np.ones(len(first)), (first, second)), shape=(count, count))
        borders = (borders + borders.T).sign().tocsr()
        joined = np.flatnonzero(borders.sum(axis=1))
        borders = borders[joined][:, joined]
        part = connected_components(borders, directed=False)[1].astype(np.intp)
        field, log_determinant = _scaled(diagonal(borders.sum(axis=1)) - borders, part)
        sizes = np.bincount(part)
        is_large = sizes * _MOST_CONSTRAINTS >= len(joined)
        basis, part = _differences(borders, part, is_large)
        field = basis.T @ field @ basis + diagonal(is_large[part] * RIDGE / len(joined))
        self._field_order = np.argsort(_factors(field + diagonal(np.ones(len(part)))).perm_c)
        self._log_determinant = log_determinant + np.log(sizes[~is_large]).sum()  # with the bases' volumes
        self._ranks = [len(joined), count - len(joined), len(joined) - len(sizes)]
        self.centred = [count + np.flatnonzero(part == one) for one in np.flatnonzero(is_large)]
        is_joined, none = np.isin(np.arange(count), joined), np.zeros(len(part))
        self.structures = [
            diagonal(np.r_[is_joined, none]),
            diagonal(np.r_[~is_joined, none]),
            sparse.block_diag([sparse.csr_array((count, count)), field], format="csr"),
        ]
        in_field = picking(joined, count).T @ basis
        self._effects = sparse.hstack([diagonal(np.ones(count)), in_field], format="csr")
        self.design, self.effects = self._effects[self.codes], {str(column): self._effects}
        self.intercepts = np.arange(count)
        self.hypers = [tau(str(column), 1.0), Hyper(f"phi[{column}]", Uniform(lower=0, upper=1))]

    def _areas(self, rows: Rows) -> Ints:
        """Return each row's position on the map, or -1 if it has no label."""
        areas = locate(self.labels, rows, self._column, "neighbors")
        if (absent := (areas < 0) & is_labelled(rows, self._column)).any():
            advice = suggestion(rows.column(self._column)[absent].iloc[0], _unused(self.labels, areas))
            remedy = f"{advice} An island is listed with no neighbours, or as its own."
            rows.refuse(absent, self._column, "has areas that are not in neighbors", remedy)
        return areas

    @property
    def levels(self) -> Sparse:
        return picking(np.arange(len(self.labels)), self.size)

    @property
    def order(self) -> Ints:
        return np.append(np.arange(len(self.labels)), len(self.labels) + self._field_order)

    def precision(self, values: Floats, most: Floats) -> tuple[Floats, Floats]:
        tau, phi = values.T
        multipliers = 1 / (np.column_stack([1 - phi, np.ones(len(phi)), phi]) * tau[:, None] ** 2)
        multipliers[:, 2] = np.minimum(multipliers[:, 2], most)
        return multipliers, (np.log(multipliers) @ self._ranks + self._log_determinant) / 2

    def loadings(self, rows: Rows, kept: Sequence[str]) -> Loadings:
        new = (areas := self._areas(rows)) < 0  # a row without a label is an island
        unseen = picking(np.where(new, np.cumsum(new) - 1, -1), int(new.sum()))
        return Loadings(picking(areas, len(self.labels)) @ self._effects, unseen, new)


def _unused(labels: Labels, used: Ints) -> Labels:
    """Return the areas without rows, which a misspelt label most likely means; or else all."""
    unused = labels.delete(used[used >= 0])
    return unused if len(unused) else labels


def _differences(borders: Sparse, part: Ints, is_large: Bools) -> tuple[Sparse, Ints]:
    """Return the areas-by-variables matrix that gives the field, and each variable's ``part``.

    A large part has a variable for each area, and needs a constraint to centre it. In any other, each border
    of a spanning tree has one, which it adds on one side and takes from the other. Those sum to 0 unaided.
    """
    from scipy.sparse.csgraph import dijkstra

    roots = np.unique(part, return_index=True)[1]
    parents = dijkstra(borders, indices=roots, return_predecessors=True, min_only=True)[1].astype(np.intp)
    kept = np.flatnonzero(is_large[part] | (parents >= 0))
    basis = picking(kept, len(part)) - picking(np.where(is_large[part], -1, parents)[kept], len(part))
    return basis.T.tocsr(), part[kept]


def _factors(precision: Sparse) -> Any:
    """Return the triangular factors of a positive definite matrix, in an order that keeps them sparse."""
    from scipy.sparse.linalg import splu

    return splu(precision.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def _scaled(laplacian: Sparse, part: Ints) -> tuple[Sparse, float]:
    """Return the field's scaled precision, and its log determinant among centred fields.

    Pinning one area of each ``part`` makes the matrix invertible. Centring then undoes the pin.
    """
    sizes, pins = np.bincount(part), np.zeros(len(part))
    pins[np.unique(part, return_index=True)[1]] = 1
    factors = _factors(laplacian + diagonal(pins))
    lower, pivots = sparse.tril(factors.L, -1, format="csc").sorted_indices(), factors.U.diagonal()
    variances = inverse_diagonal((lower.indptr, lower.indices, lower.data), pivots)[factors.perm_c]
    with_mean = factors.solve(1 / sizes[part])
    variances += (np.bincount(part, with_mean) / sizes)[part] - 2 * with_mean
    log_scales = np.bincount(part, np.log(variances)) / sizes
    log_determinant = np.log(pivots).sum() + np.log(sizes).sum() + (sizes - 1) @ log_scales
    return diagonal(np.exp(log_scales)[part]) @ laplacian, float(log_determinant)
