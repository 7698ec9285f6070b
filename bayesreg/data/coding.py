"""Which columns a formula's terms have. Formulaic keeps them of full rank, and supplies the contrasts.

It is shown a small stand-in for the table, once, because encoding the rows themselves through it
takes several times as long as a look-up by level.
"""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.data.factors import Learnt
from bayesreg.data.syntax import Term
from bayesreg.data.transforms import MOST_COEFFICIENTS
from bayesreg.errors import DataError
from bayesreg_kernels.arrays import Floats


class Column(NamedTuple):
    """One column of one factor: a value for each of its levels, or a position among its fields."""

    label: str
    name: str
    coding: Floats | int


def lay_out(terms: Sequence[Term], learnt: Mapping[str, Learnt]) -> list[tuple[Term, tuple[Column, ...]]]:
    """Return, for each column of the design, its term and the factors' columns that it multiplies."""
    labels = tuple(tuple(factor.label for factor in term) for term in terms)
    spanning = frozenset(label for label, one in learnt.items() if one.spans_intercept)
    layout: list[tuple[Term, tuple[Column, ...]]] = []
    for term, blocks in zip(terms, _full_rank(labels, spanning), strict=True):
        for block in blocks:
            columns = [_columns(learnt[label], reduced) for label, reduced in block.items()]
            _check_width(":".join(block), len(layout) + math.prod(map(len, columns)))
            layout += [(term, factors[::-1]) for factors in product(*columns[::-1])]
    if not layout:
        raise DataError("The formula has no coefficients on these rows.")
    return layout


def _check_width(term: str, count: int) -> None:
    if count > MOST_COEFFICIENTS:
        raise DataError(
            f"With the term {term} the formula has at least {count:,} coefficients, and the limit is "
            f"{MOST_COEFFICIENTS}. Merge categories, or pass one that has many as group= instead."
        )


@lru_cache(maxsize=256)
def _full_rank(terms: tuple[tuple[str, ...], ...], spanning: frozenset[str]) -> list[list[dict[str, bool]]]:
    """Return each term's blocks of columns, as its factors and whether each leaves out the intercept."""
    if not spanning or (() in terms and max(map(len, terms)) == 1):  # main effects need no import
        return [[{label: label in spanning for label in term}] for term in terms]
    from formulaic import Formula

    for term in terms:
        _check_width(":".join(term), 2 ** len(spanning.intersection(term)))
    names = {label: f"x{at}" for at, label in enumerate(dict.fromkeys(sum(terms, ())))}
    stand_in = {
        name: pd.Categorical([0, 1]) if label in spanning else [0, 1] for label, name in names.items()
    }
    formula = Formula([":".join(map(names.__getitem__, term)) or "1" for term in terms])
    spec = formula.get_model_matrix(pd.DataFrame(stand_in), context={}).model_spec
    # Each block has one column without a level 0, such as x0[T.1]:x1[1], where T marks a contrast.
    labels = {name: label for label, name in names.items()}
    return [
        [
            {labels[name]: bool(contrast) for name, contrast in re.findall(r"(x\d+)(\[T)?", column)}
            for column in map(spec.column_names.__getitem__, positions)
            if "[0]" not in column
        ]
        for positions in spec.term_indices.values()
    ]


def _columns(learnt: Learnt, reduced: bool) -> list[Column]:
    """Return a factor's columns; ``reduced`` leaves out the intercept that they would span."""
    label = learnt.factor.label
    if learnt.levels is None:
        return [Column(label, label + field, at) for at, field in enumerate(learnt.fields)][reduced:]
    levels = learnt.levels.tolist()
    if learnt.contrasts is None:
        names = [f"{label}[{'T.' * reduced}{level}]" for level in levels]
        return [Column(label, *pair) for pair in zip(names, np.eye(len(levels)), strict=True)][reduced:]
    from formulaic import model_matrix
    from formulaic.errors import FormulaicError

    contrasts: Any = learnt.contrasts() if callable(learnt.contrasts) else learnt.contrasts
    stand_in, term = (
        pd.DataFrame({"x": pd.Categorical.from_codes(range(len(levels)), learnt.levels)}),
        "C(x, c)",
    )
    try:
        coding = model_matrix(f"{int(reduced)} + {term}", stand_in, context={"c": contrasts})
    except (FormulaicError, ValueError, TypeError, IndexError) as error:
        raise DataError(f"The contrasts of {label} do not suit its levels {levels[:8]}: {error}") from error
    columns = zip(coding.columns, coding.to_numpy(dtype=np.float64).T, strict=True)
    return [Column(label, label + name.removeprefix(term), values) for name, values in columns][reduced:]
