"""Array types, and the one layout that kernels are compiled for."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.intp]
type Bools = NDArray[np.bool_]


def floats(values: ArrayLike) -> Floats:
    """Return ``values`` as a float array, without a copy where it is one already."""
    return np.asarray(values, dtype=np.float64)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Return a contiguous view that cannot be written to."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
