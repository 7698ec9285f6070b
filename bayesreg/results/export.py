"""Draws, log likelihood and data, laid out as ArviZ takes them."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayesreg.data.groups import Labels
from bayesreg.errors import ImproperError, optional_import
from bayesreg.report import text
from bayesreg.results.protocol import Fit, Outcomes
from bayesreg.results.table import Seed, check_cells
from bayesreg_kernels.arrays import Floats, Ints
from bayesreg_kernels.threads import blocks, in_threads

_CHAINS = 4
_CELLS_AT_ONCE = 2**18
# Our names, and those that ArviZ gives to dimensions of its own.
_RESERVED = ("group_label", "unit", "outcome", "groups", "chain", "draw", "sample", "group", "label", "model")


def _names(labels: Labels, taken: tuple[str, ...] = ()) -> list[str]:
    """Return labels as distinct names that a tree of files can hold, which rules out a slash."""
    seen, names = Counter(taken), []
    for name in (text.label(label).replace("/", "|") for label in labels):
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def _coordinate(labels: Labels) -> Any:
    plain = labels.is_unique and isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "iufM"
    return labels.to_numpy() if plain else np.array(_names(labels), dtype=object)


def _break_ties(log_likelihood: Floats, rng: np.random.Generator) -> None:
    """Vary the last digits where a unit's values repeat, as under a fixed prior: ArviZ refuses ties."""
    tied = np.count_nonzero(log_likelihood == log_likelihood.min(axis=0), axis=0) > 4
    values = log_likelihood[:, tied]
    log_likelihood[:, tied] = values - 1e-11 * (1 + np.abs(values)) * rng.random(values.shape)


def _simulated(outcomes: Outcomes, points: Floats, rng: np.random.Generator) -> tuple[Floats, NDArray[Any]]:
    """Return the points-by-units log likelihood and the points-by-outcomes replicates, filled in place."""
    parts = outcomes.blocks(_CELLS_AT_ONCE // len(points))
    width = len(outcomes.observed) // len(outcomes.units)
    log_likelihood = np.empty((len(outcomes.units), len(points)))
    replicates = np.empty((len(outcomes.observed), len(points)))

    def fill(job: tuple[Ints, int]) -> None:
        at, own = job[0], np.random.Generator(np.random.SFC64(job[1]))
        values = np.array(outcomes.log_likelihood(points, units := at[::width] // width))
        _break_ties(values.T, own)
        log_likelihood[units], replicates[at] = values, outcomes.replicate(points, at, own)

    in_threads(fill, list(zip(parts, rng.integers(2**63, size=len(parts)).tolist(), strict=True)))
    counts = outcomes.given(points[:1], parts[0]).discrete
    if not counts or outcomes.observed.hasnans or not replicates.max() < 2**62:
        return log_likelihood.T, replicates.T
    whole = replicates.view(np.int64)  # ArviZ knows counts by their type
    for rows in blocks(len(whole), _CELLS_AT_ONCE // len(points)):
        whole[rows] = replicates[rows].astype(np.int64)
    return log_likelihood.T, whole.T


def to_datatree(results: Fit, draws: int, rng: Seed) -> Any:
    """Return the answer of `Results.to_datatree`."""
    xarray = optional_import("xarray", extra="xarray")
    if not isinstance(draws, int | np.integer) or draws < 1:
        raise ValueError(f"draws must be a whole number, at least 1, not {draws!r}.")
    # Equal seeds give draws that belong together, since each table draws what they share first.
    size, seed = _CHAINS * int(draws), int(np.random.default_rng(rng).integers(2**63))
    groups = results.display().groups
    try:
        outcomes = results.left_out(None) or results.outcomes() if results.nobs else None
    except ImproperError:  # an unpooled group under an improper prior has no predictive distribution
        outcomes = None
    width = len(results.parameters if groups is None else groups)
    check_cells(
        size, width + (2 * len(outcomes.observed) if outcomes else 0), "values", "Ask for fewer draws."
    )

    def dataset(variables: dict[str, tuple[Floats, list[str]]], **coordinates: Any) -> Any:
        """Deal independent draws into chains, which ArviZ's diagnostics need."""
        dealt = {
            name: (["chain", "draw", *dims], values.reshape(_CHAINS, draws, *values.shape[1:]))
            for name, (values, dims) in variables.items()
        }
        attributes = {"inference_library": "bayesreg", "method": results.diagnostics.method}
        return xarray.Dataset(
            dealt, {"chain": range(_CHAINS), "draw": range(draws), **coordinates}, attributes
        )

    variables: dict[str, tuple[Floats, list[str]]] = {}
    coordinates = {}
    if groups is not results.parameters:
        names, columns = _names(results.parameters.index, _RESERVED), results.parameters.sample(size, seed)
        variables = {name: (x, []) for name, x in zip(names, columns.to_numpy().T, strict=True)}
    if groups is not None and len(groups):
        variables["groups"] = groups.sample(size, seed).to_numpy(), ["group_label"]
        coordinates["group_label"] = _coordinate(groups.index)
    tree = {"posterior" if results.nobs else "prior": dataset(variables, **coordinates)}
    if outcomes:
        generator, observed = np.random.default_rng(seed), outcomes.observed
        points, unit = outcomes.draw(size, generator), _coordinate(outcomes.units)
        outcome = "unit" if outcomes.grouped is None else "outcome"
        where = {outcome: _coordinate(observed.index)}
        log_likelihood, replicates = _simulated(outcomes, points, generator)
        values = observed.to_numpy().astype(replicates.dtype)
        (name,) = _names(pd.Index([results.description().outcome]), _RESERVED)
        tree["log_likelihood"] = dataset({name: (log_likelihood, ["unit"])}, unit=unit)
        tree["posterior_predictive"] = dataset({name: (replicates, [outcome])}, **where)
        tree["observed_data"] = xarray.Dataset({name: (outcome, values)}, where)
    return xarray.DataTree.from_dict(tree)
