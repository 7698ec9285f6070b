"""What a kind of random term must say of itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bayesreg.data.groups import Labels
from bayesreg.data.rows import Rows
from bayesreg.regression.hypers import Hyper
from bayesreg_kernels.arrays import Bools, Floats, Ints

type Sparse = sparse.csr_array[Any, Any]
#: Makes the sd of some effects, from their name and the unit of the covariate that they multiply.
type Tau = Callable[[str, float], Hyper]
#: Gives independent standard normals, a row for each number and a column for each draw.
type Normals = Callable[[Ints], Floats]
#: A centred term's precision is free to shift, and two such terms could shift against each other unseen. A
#: ridge keeps the joint precision invertible, and moves the log density by about this much.
RIDGE = 1e-6


class Loadings(NamedTuple):
    """Rows' effects, as matrices times the ``fitted`` variables and the ``unseen`` ones of ``new`` rows."""

    fitted: Sparse
    unseen: Sparse
    new: Bools


class Term(ABC):
    """Normal variables, with a precision that is a sum of fixed matrices times functions of the ``hypers``.

    Attributes
    ----------
    labels : Index
        The levels.
    codes : ndarray
        Each fitted row's level.
    design : sparse matrix
        The fitted rows by the variables.
    hypers : list of Hyper
    effects : dict
        For each name that ``results.effects`` takes, the levels-by-variables matrix that gives them.
    structures : list of sparse matrices
        The fixed matrices.
    centred : list of ndarray
        Sets of variables that each sum to 0.
    """

    labels: Labels
    codes: Ints
    design: Sparse
    hypers: Sequence[Hyper]
    effects: dict[str, Sparse]
    structures: Sequence[Sparse]
    centred: Sequence[Ints] = ()
    #: Whether the term is one intercept for each level, all independent.
    plain: bool = False
    #: Whether the levels are independent of each other.
    independent: bool = False
    #: For each level, the variable that adds to its rows and is in no centred set; None if there is none.
    intercepts: Ints | None = None
    #: Whether each level has one variable that adds to its rows, and those are all centred together.
    centred_intercepts: bool = False
    #: The columns that every row to predict must have.
    needed: Sequence[Hashable] = ()

    @property
    def name(self) -> str:
        """The name of the first effects."""
        return next(iter(self.effects))

    @property
    def size(self) -> int:
        """The number of variables."""
        return int(self.design.shape[1])

    @property
    def levels(self) -> Sparse:
        """The levels by the variables that belong to each."""
        first, *others = map(abs, self.effects.values())
        return sum(others, first)

    @property
    def new_level(self) -> Floats:
        """The weights of an unseen level's variables in its first effect."""
        return np.ones(1)

    @property
    def order(self) -> Ints:
        """An order of the variables in which a Cholesky factor stays sparse."""
        return np.arange(self.size)

    @abstractmethod
    def precision(self, values: Floats, most: Floats) -> tuple[Floats, Floats]:
        """Return the points-by-structures multipliers, and half the log determinant of the precision.

        ``values`` is points by hyperparameters. The determinant leaves out the ``centred`` sums. An effect's
        precision stops at each point's ``most``, past which rounding would swamp the rows' share.
        """

    @abstractmethod
    def loadings(self, rows: Rows, kept: Sequence[str]) -> Loadings:
        """Return how the ``kept`` effects enter any rows."""

    def unseen_sd(self, variables: Ints, values: Floats) -> Floats:
        """Return the variables-by-draws sds of unseen variables; by default, the first hyperparameter."""
        return np.broadcast_to(values[:, 0], (len(variables), len(values)))

    def unseen(self, variables: Ints, values: Floats, normals: Normals) -> Floats:
        """Draw unseen variables to go with draws of the hyperparameters."""
        return self.unseen_sd(variables, values) * normals(variables)

    def exchangeable(self, variables: Ints) -> Ints:
        """Return, for each unseen variable, the first that has the same distribution."""
        return np.zeros_like(variables)

    def reported(self, values: Floats) -> Floats:
        """Return the hyperparameters as the summary shows them."""
        return values


def picking(codes: Ints, count: int, values: Floats | None = None) -> Sparse:
    """Return the matrix whose row i has ``values[i]``, or 1, in the block of columns ``codes[i]``.

    A row whose code is not one of the ``count`` blocks is empty.
    """
    values = np.ones((len(codes), 1)) if values is None else values
    width = values.shape[1]
    held = ((codes >= 0) & (codes < count))[:, None] & (values != 0)
    columns = (codes[:, None] * width + np.arange(width))[held]
    starts = np.append(0, np.cumsum(held.sum(axis=1)))
    return sparse.csr_array((values[held], columns, starts), shape=(len(codes), count * width))


def diagonal(values: Floats) -> Sparse:
    """Return a diagonal matrix."""
    return picking(np.arange(len(values)), len(values), values[:, None])
