"""The same data under other priors. Refits start from the kept statistics, so no row is read again."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.errors import ImproperError
from bayesreg.results.protocol import Fit
from bayesreg.results.table import Table

#: The options of a model that do not change what it reads from the data.
_PRIOR_OPTIONS = ("prior", "hyperprior", "tau", "sigma", "cv", "background", "adjust")
_FITTED = "fitted"
_FACTOR = 2.0


def _variant(model: Any, name: str, value: Any) -> Any:
    """Return the model that one argument of ``sensitivity`` describes."""
    known = {field.name for field in dataclasses.fields(model)}
    if name in known:
        value = {name: value}
    if not (isinstance(value, Mapping) and value and value.keys() <= known):
        return model.with_prior(value)
    if others := [option for option in value if option not in _PRIOR_OPTIONS]:
        allowed = ", ".join(option for option in _PRIOR_OPTIONS if option in known)
        raise ValueError(f"sensitivity can vary {allowed}, but not {others[0]}. For that, fit a new model.")
    return dataclasses.replace(model, **value)


def _refit(results: Fit, model: Any) -> Any:
    options = results.options
    if options.method == results.model.methods[0] or options.method not in model.methods:
        options = dataclasses.replace(options, method=model.methods[0])  # the default may go with the prior
    return model.infer(results.statistics, options)


def _weakened(results: Fit) -> Any:
    try:
        return _refit(results, results.widened(_FACTOR))
    except ImproperError:  # with next to no data, so wide a prior may be past integrating
        return _refit(results, results.widened(_FACTOR**0.5))


def sensitivity(results: Fit, of: Callable[[Any], Table] | None, priors: Mapping[str, Any]) -> pd.DataFrame:
    """Return the answer of `Results.sensitivity`."""
    if of is not None and not callable(of):
        raise TypeError(f"Give each prior a name, as in sensitivity(other={of!r}).")
    if _FITTED in priors:
        raise ValueError(f"The name {_FITTED!r} is kept for the present prior. Choose another.")
    fits = {
        name: _refit(results, _variant(results.model, name, value)) for name, value in priors.items()
    } or {
        "weaker": _weakened(results),
        "stronger": _refit(results, results.widened(1 / _FACTOR)),
    }
    frames = {}
    for name, fit in ({_FITTED: results} | fits).items():
        if not isinstance(table := fit if of is None else of(fit), Table):
            raise TypeError("The function must give a table, as lambda results: results.groups does.")
        frames[name] = table.summary_frame().iloc[:, :5]
    stacked = pd.concat(frames, names=["prior"])
    # Bring each row's estimates together. Fits with other parameters stay one after another.
    order = np.arange(len(stacked))
    if all(frame.index.equals(frames[_FITTED].index) for frame in frames.values()):
        order = order.reshape(len(frames), -1).T.ravel()
    return stacked.iloc[order].reorder_levels([*range(1, stacked.index.nlevels), 0])
