"""Models of the same data, side by side."""

import contextlib
from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.data.groups import Key
from bayesreg.errors import DataError, ImproperError, public
from bayesreg.results.loo import error_of_sum
from bayesreg.results.results import Results
from bayesreg.results.table import Series
from bayesreg_kernels.arrays import Floats, floats


def _check_same_data(fits: Mapping[Hashable, Results]) -> None:
    for name, fit in fits.items():
        if not isinstance(fit, Results):
            raise TypeError(f"{name!r} must be the results of a fit, not {type(fit).__name__}.")
    (first, reference), *others = fits.items()
    for name, fit in others:
        if fit.data_key != reference.data_key:
            rows = f"{reference.nobs:,} rows and {fit.nobs:,}"
            difference = "their outcomes differ" if fit.nobs == reference.nobs else rows
            raise DataError(
                f"{first!r} and {name!r} are fits of different data ({difference}). "
                "Fit the models to the same rows and the same outcome."
            )


@public
def bayes_factor(a: Results, b: Results, log: bool = False) -> float:
    """Return p(data | a) / p(data | b): above 1, the data favour the model of ``a``.

    Parameters
    ----------
    a, b : Results
        Fits of the same rows, in any order, under proper priors.
    log : bool
        Return the natural logarithm, which cannot overflow.

    Raises
    ------
    DataError
        If the fits are of different data.
    ImproperError
        If a prior is improper.

    Examples
    --------
    >>> import bayesreg as br
    >>> rats = br.datasets.rat_tumors()
    >>> varying = br.HierBetaBinomial("tumors", trials="rats").fit(rats)
    >>> alike = br.HierBetaBinomial("tumors", trials="rats", pooling="complete").fit(rats)
    >>> br.bayes_factor(varying, alike) > 1000
    True
    """
    _check_same_data({"a": a, "b": b})
    difference = a.log_evidence - b.log_evidence
    return float(difference if log else np.exp(difference))


@public
def compare(fits: Mapping[Hashable, Results], by: Key = None) -> pd.DataFrame:
    """Return models of the same data in a table, the best predictor first.

    Parameters
    ----------
    fits : dict
        Results by name. They must be of the same rows, and leave out the same units.
    by : column name, optional
        As in `Results.loo`. The default is the models' ``group``, if they all have the same one.

    Returns
    -------
    DataFrame
        ``elpd`` and ``se`` as in `Results.loo`; ``elpd_diff`` from the best, with its paired standard
        error ``diff_se``; and ``log_evidence`` and the posterior ``probability`` of each model, from
        equal odds. What a model does not define is ``nan``; the probabilities need every evidence.

    Examples
    --------
    >>> import bayesreg as br
    >>> models = {p: br.HierBetaBinomial("tumors", trials="rats", pooling=p) for p in ("none", "partial")}
    >>> br.compare({name: model.fit(br.datasets.rat_tumors()) for name, model in models.items()}).index[0]
    'partial'
    """
    if not isinstance(fits, Mapping) or not fits:
        raise TypeError('compare takes a dict of results by name, as in {"pooled": a, "partial": b}.')
    _check_same_data(fits)
    keys = [fit.model.group_columns for fit in fits.values()]
    by = keys[0] if by is None and keys[0] and keys.count(keys[0]) == len(keys) else by
    pointwise, evidence, refusals = {}, np.full(len(fits), np.nan), []
    for row, (name, fit) in enumerate(fits.items()):
        with contextlib.suppress(ImproperError):
            evidence[row] = fit.log_evidence
        try:
            pointwise[name] = fit.loo(by).pointwise
        except ImproperError as refusal:
            refusals.append(refusal)
    if not pointwise and np.isnan(evidence).all():
        raise refusals[0]
    scores = np.full((len(fits), 4), np.nan)
    for row, name in enumerate(fits):
        if name in pointwise:
            best = max(pointwise, key=lambda other: pointwise[other].sum())
            values = _paired(pointwise, name, best)
            gaps = values - pointwise[best].to_numpy()
            scores[row] = values.sum(), error_of_sum(values), gaps.sum(), error_of_sum(gaps)
    index = pd.Index(list(fits), name="model", tupleize_cols=False)
    table = pd.DataFrame(scores, index=index, columns=["elpd", "se", "elpd_diff", "diff_se"])
    table = table.assign(log_evidence=evidence, probability=special.softmax(evidence))
    return table.sort_values(["elpd", "log_evidence"], ascending=False)


def _paired(pointwise: Mapping[Hashable, Series], name: Hashable, best: Hashable) -> Floats:
    """Return one model's values in the order of another's units."""
    values, units = pointwise[name], pointwise[best].index
    if values.index.equals(units):
        return floats(values)
    alike = len(values) == len(units) and values.index.is_unique and units.is_unique
    if alike and ((order := values.index.get_indexer(units)) >= 0).all():
        return floats(values)[order]
    raise DataError(
        f"{name!r} and {best!r} leave out different units ({len(values):,}, such as {values.index[0]!r}, "
        f"and {len(units):,}, such as {units[0]!r}). Give both the same groups and name those in by=, or use "
        "bayes_factor."
    )
