"""Every estimator and route to a posterior, every public call, and every kind of table."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import bayesreg as br
from benchmarks import simulated

_NEW_SHARE = 10  # predictions and updates are for a tenth as many rows as were fitted


@dataclass(frozen=True)
class Route:
    """A model, the generator of its data, and the ``small`` and ``large`` numbers of rows to try."""

    model: Callable[[], Any]
    simulate: Callable[[int, np.random.Generator], pd.DataFrame]
    small: int = 30
    large: int = 2_000
    method: str | None = None

    def data(self, size: int) -> pd.DataFrame:
        return self.simulate(size, np.random.default_rng(size))

    def fit(self, data: Any) -> br.Results:
        return self.model().fit(data, method=self.method)


def _by_group(estimator: type, first: Any, method: str | None = None, **options: Any) -> Route:
    return Route(partial(estimator, first, group="unit", **options), simulated.uneven_groups, method=method)


def _by_row(
    estimator: type, first: Any, method: str | None = None, large: int = 5_000, **options: Any
) -> Route:
    return Route(partial(estimator, first, **options), simulated.records, 300, large, method)


_rates = partial(_by_group, br.PoissonGamma, "events", exposure="exposure")
_proportions = partial(_by_group, br.HierBetaBinomial, "events", trials="trials")
_shares = partial(_by_group, br.DirichletMultinomial, list("abcd"))
_means = partial(_by_group, br.EmpiricalBayesNormal, "effect", se="se")
_WIDE = partial(simulated.logit, predictors=30)

#: The first route of each estimator is its main one.
ROUTES: dict[str, Route] = {
    "rates-partial": _rates(pooling="partial"),
    "rates-empirical": _rates(pooling="partial", method="empirical"),
    "rates-none": _rates(pooling="none", prior=br.priors.Gamma(shape=2, rate=600)),
    "rates-complete": _rates(pooling="complete"),
    "proportions-partial": _proportions(),
    "proportions-empirical": _proportions(method="empirical"),
    "proportions-discrete": _proportions(hyperprior=br.priors.Discrete(a=[1, 2, 4], b=[300, 600, 1200])),
    "proportions-none": _proportions(pooling="none"),
    "shares-none": _shares(),
    "shares-partial": _shares(pooling="partial"),
    "shares-empirical": _shares(pooling="partial", method="empirical"),
    "shares-survey": _by_row(br.DirichletMultinomial, "answer", weights="weight"),
    "logit-importance": _by_row(br.BayesLogit, "event ~ x + z + kind"),
    "logit-grid": _by_row(br.BayesLogit, "event ~ x"),
    "logit-laplace": _by_row(br.BayesLogit, "event ~ x + z + kind", method="laplace"),
    # The smallest size needs Hamiltonian Monte Carlo.
    "logit-wide": Route(
        partial(br.BayesLogit, "y ~ " + " + ".join(f"x{j}" for j in range(30))), _WIDE, 80, 800
    ),
    "logit-intercepts": _by_row(br.BayesLogit, "event ~ x + kind", large=1_000, group="unit"),
    "normal-estimates": _by_group(br.HierNormal, "effect", se="se"),
    "normal-known": _by_group(br.HierNormal, "effect", se="se", tau=1),
    "normal-regression": _by_group(br.HierNormal, "effect ~ x + kind", se="se"),
    "normal-rows": _by_row(br.HierNormal, "score ~ x + kind", group="unit"),
    "normal-nested": _by_row(br.HierNormal, "score", group="unit", nested_in=["region"]),
    "means-normal": _means(),
    "means-point-normal": _means(prior="point-normal"),
    "means-scale-mixture": _means(prior="scale-mixture"),
    "means-npmle": _means(prior="npmle"),
}
if hasattr(br, "BayesGLM"):  # these routes are also run against older revisions
    _glm = partial(_by_row, br.BayesGLM)
    _counts = partial(br.BayesGLM, "events ~ x + kind", exposure="exposure")
    ROUTES |= {
        "glm-crossed": _glm("score ~ x + (1 | unit) + (1 | kind)", large=2_000),
        "glm-linear": _glm("score ~ x + z + kind"),
        "glm-probit": _glm("event ~ x + z + kind", family="binomial", link="probit"),
        "glm-gamma": _glm("weight ~ x + z + kind", family="gamma"),
        "glm-poisson": Route(partial(_counts, family="poisson"), simulated.uneven_groups),
        "glm-negative-binomial": Route(partial(_counts, family="negative-binomial"), simulated.uneven_groups),
    }


#: The calls that a route refuses by design.
REFUSED = {
    "rates-empirical sensitivity",
    "proportions-empirical sensitivity",
    "shares-empirical sensitivity",
    "shares-survey loo",
    "logit-importance fit-chunks",
    "glm-crossed fit-chunks",
    "glm-crossed fit-dask",
}


def _rows(results: br.Results) -> br.Table:
    """Return the table that grows with the data: the groups', or else the parameters'."""
    if "tau[unit]" in results.index and not hasattr(results.model, "group"):
        return results.effects("unit")
    return results.groups if getattr(results.model, "group", None) else results.select(*results.index)


def _plot(results: br.Results, _: pd.DataFrame) -> object:
    from matplotlib.figure import Figure

    return results.plot(ax=Figure().subplots())


#: Each call takes results that nothing has been asked of yet, and new rows.
CALLS: dict[str, Callable[[br.Results, pd.DataFrame], object]] = {
    "summary": lambda results, _: results.summary().as_text(),
    "table": lambda results, _: _rows(results).summary_frame(),
    "hpd": lambda results, _: _rows(results).conf_int(kind="hpd"),
    "sample": lambda results, _: _rows(results).sample(100, rng=0),
    "predict": lambda results, new: results.predict(new),
    "get_prediction": lambda results, new: results.get_prediction(new).summary_frame(),
    "predictive": lambda results, new: results.predictive(new).summary_frame(),
    "ranks": lambda results, _: _rows(results).ranks(),
    "discoveries": lambda results, _: _rows(results).discoveries(0.004),
    "loo": lambda results, _: results.loo(),
    "check": lambda results, _: results.check(),
    "sensitivity": lambda results, _: results.sensitivity(),
    "update": lambda results, new: results.update(new),
    "plot": _plot,
    "to_datatree": lambda results, _: results.to_datatree(draws=100),
}


def arguments(route: Route, data: pd.DataFrame) -> Callable[[], tuple[br.Results, pd.DataFrame]]:
    """Fit once, and return a source of arguments for `CALLS`. Each is a copy, with nothing cached in it."""
    fitted, new = pickle.dumps(route.fit(data)), data[::_NEW_SHARE]
    return lambda: (pickle.loads(fitted), new)


def _polars(data: pd.DataFrame) -> Any:
    import polars

    return polars.from_pandas(data)


def _arrow(data: pd.DataFrame) -> Any:
    import pyarrow

    return pyarrow.Table.from_pandas(data)


def _dask(data: pd.DataFrame) -> Any:
    import dask.dataframe

    return dask.dataframe.from_pandas(data, npartitions=4)


def _chunks(data: pd.DataFrame) -> Any:
    return iter([data.iloc[rows] for rows in np.array_split(np.arange(len(data)), 4)])


def _text_as(dtype: Any, data: pd.DataFrame) -> pd.DataFrame:
    return data.astype(dict.fromkeys(data.select_dtypes(exclude="number"), dtype))


#: The same rows as other kinds of table.
INPUTS: dict[str, Callable[[pd.DataFrame], Any]] = {
    "object": partial(_text_as, object),
    "categorical": partial(_text_as, "category"),
    "nullable": pd.DataFrame.convert_dtypes,
    "dict": lambda data: {name: data[name].to_numpy() for name in data},
    "polars": _polars,
    "arrow": _arrow,
    "chunks": _chunks,
    "dask": _dask,
}


def main_routes() -> list[str]:
    """Return the name of each estimator's main route."""
    first: dict[type, str] = {}
    for name, route in ROUTES.items():
        first.setdefault(type(route.model()), name)
    return list(first.values())
