"""The estimates with each group left out in turn."""

import math
import warnings
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd

from bayesreg.data.frames import has_column
from bayesreg.data.groups import Key, Labels, factorize, key_columns, listed, row_labels
from bayesreg.data.rows import Rows
from bayesreg.errors import AccuracyWarning, DataError, ImproperError, suggestion, warn
from bayesreg.inference.progress import Progress
from bayesreg.results.labels import positions
from bayesreg.results.protocol import Fit, fitted_rows, refitted
from bayesreg_kernels.arrays import Floats, Ints

#: The most refits that are made without the groups being named: of an exact fit, and of a sampled one.
MOST_REFITS, MOST_SAMPLED_REFITS = 2_000, 100
_COLUMNS = ["mean", "sd", "lower", "median", "upper"]


def influence(
    results: Fit, by: Key, only: Hashable | Sequence[Hashable] | None, alpha: float
) -> pd.DataFrame:
    """Return the answer of `Results.influence`."""
    if results.display().groups is results.parameters:
        raise ValueError(
            'Unpooled groups do not influence one another. Fit with pooling="partial" or "complete".'
        )
    frame = fitted_rows(results, "influence")
    codes, labels = _groups(frame, _grouping(results) if by is None else by)
    chosen = _chosen(results, codes, labels, only)
    names = results.parameters.index
    values = np.full((len(chosen), len(names), len(_COLUMNS)), np.nan)
    remarks: dict[str, tuple[list[int], str]] = {}
    # The refits' warnings are gathered below, into one.
    with (
        Progress("Refitting") as progress,
        warnings.catch_warnings(action="ignore", category=AccuracyWarning),
    ):
        for at, group in enumerate(chosen):
            if remark := _refit(results, frame[codes != group], alpha, values[at]):
                remarks.setdefault(remark[0], ([], remark[1]))[0].append(group)
            progress.reach((at + 1) / len(chosen))
    for what, (groups, why) in remarks.items():
        warn(f"Without {listed(labels[groups])}, {what}. {why}")
    index = labels[chosen.repeat(len(names))]
    levels = [index.get_level_values(level) for level in range(index.nlevels)]
    return pd.DataFrame(
        values.reshape(-1, len(_COLUMNS)),
        pd.MultiIndex.from_arrays(
            [*levels, np.tile(names, len(chosen))],
            names=[*(["group"] if index.names == [None] else index.names), "parameter"],
        ),
        _COLUMNS,
    )


def _grouping(results: Fit) -> Key:
    """Return the key of the model's only groups; an empty one if each row is a group."""
    first, *others = results.display().groupings or [tuple(results.model.group_columns)]
    if others:
        raise ValueError(
            "The model has several groupings. Name one to leave out, as in "
            f"influence(by={key_columns(first)[0]!r})."
        )
    return first


def _groups(frame: pd.DataFrame, key: Key) -> tuple[Ints, Labels]:
    """Return each row's position among the groups, and their labels."""
    if not key_columns(key):
        return np.arange(len(frame)), frame.index
    for name in key_columns(key):
        if not has_column(frame, name):
            raise ValueError(f"by must be a column that the model reads. {suggestion(name, frame.columns)}")
    return factorize(row_labels(Rows(frame, ()), key))


def _chosen(results: Fit, codes: Ints, labels: Labels, only: Hashable | Sequence[Hashable] | None) -> Ints:
    """Return the positions of the groups to leave out."""
    present = np.unique(codes)
    if len(present) < 2:
        raise DataError("There is only one group, and nothing is left to fit without it.")
    if only is not None:
        wanted = only if isinstance(only, Iterable) and not isinstance(only, str | bytes | tuple) else [only]
        return np.array([at for label in wanted for at in positions(labels, label)], dtype=np.intp)
    most = MOST_REFITS if math.isinf(results.diagnostics.effective_draws) else MOST_SAMPLED_REFITS
    if len(present) > most:
        raise ValueError(
            f"Leaving out each of {len(present):,} groups takes as many fits, and the limit for this model "
            f"is {most:,}. Name those that matter, as in influence(only={labels[present[:2]].tolist()}); "
            "check().outliers and loo().pointwise point to the unusual ones."
        )
    return present


def _refit(results: Fit, rows: pd.DataFrame, alpha: float, out: Floats) -> tuple[str, str] | None:
    """Fill ``out`` with the estimates from ``rows``. Return what went amiss and why, if anything did."""
    names = results.parameters.index
    try:
        refit = refitted(results, rows)
    except (DataError, ImproperError) as error:
        return "the model cannot be fitted, so those rows are NaN", str(error)
    quantiles = refit.marginals.quantile(np.array([[alpha / 2, 0.5, 1 - alpha / 2]]))
    found = np.column_stack([*refit.marginals.moments(), quantiles])
    if refit.index.equals(names):
        out[:] = found
        shortfall = refit.diagnostics.shortfall
        return ("the fit warns", shortfall) if shortfall else None
    out[:] = pd.DataFrame(found, refit.index).reindex(names)
    return (
        "a category has no rows, so the parameters that need it are NaN",
        "If it was a reference level, the intercept and that term's other coefficients refer to another.",
    )
