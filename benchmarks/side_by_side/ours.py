"""bayesreg's jobs: the public interface at its default settings, with a new model on every run."""

import pandas as pd

import bayesreg as br
from benchmarks.mixed_models import borders
from benchmarks.side_by_side.jobs import PRIOR_SD, Answer, Work, group_columns, predictors, right_side

_COEFFICIENT, _SPREAD = br.priors.Normal(mean=0, sd=PRIOR_SD), br.priors.HalfNormal(scale=1)


def _answer(results: br.Results, **tables: br.Table) -> Answer:
    frames = {name: table.summary_frame() for name, table in tables.items()}
    return Answer(frames, effective_draws=results.diagnostics.effective_draws)


def _hierarchy(results: br.Results) -> Answer:
    return _answer(results, params=results, groups=results.groups)


def logit(data: pd.DataFrame, method: str = "auto") -> Work:
    formula, trials = "y ~ " + " + ".join(predictors(data)), "n" if "n" in data else None

    def work() -> Answer:
        results = br.BayesLogit(formula, trials=trials, prior=_COEFFICIENT).fit(data, method=method)
        return _answer(results, params=results)

    return work


def glm(data: pd.DataFrame, family: str, terms: list[str]) -> Work:
    formula, effects = (
        f"y ~ {right_side(data, terms)}",
        group_columns(terms) + ["x0|g"] * ("(x0 | g)" in terms),
    )
    options = {"trials" if family == "binomial" else "exposure": "n"} if "n" in data else {}
    options |= {"normal": {"sigma": _SPREAD}, "negative-binomial": {"cv": _SPREAD}}.get(family, {})
    options |= {"tau": _SPREAD} if terms else {}
    options |= {"neighbors": pd.DataFrame(borders(data))} if "spatial(g)" in terms else {}

    def work() -> Answer:
        results = br.BayesGLM(formula, family=family, prior=_COEFFICIENT, **options).fit(data)
        tables = {name: results.effects(name) for name in effects}
        frames = {name: table.summary_frame().sort_index() for name, table in tables.items()}
        draws = min(table.effective_draws for table in [results, *tables.values()])
        return Answer({"params": results.summary_frame()} | frames, effective_draws=draws)

    return work


def beta_binomial(data: pd.DataFrame) -> Work:
    return lambda: _hierarchy(br.HierBetaBinomial("y", trials="n").fit(data))


def normal(data: pd.DataFrame) -> Work:
    return lambda: _hierarchy(br.HierNormal("effect", se="se").fit(data))


def normal_means(data: pd.DataFrame, prior: str) -> Work:
    def work() -> Answer:
        results = br.EmpiricalBayesNormal("effect", se="se", prior=prior).fit(data)
        columns = {"mean": results.groups.params, "sd": results.groups.bse}
        if prior == "scale-mixture":
            columns["lfsr"] = results.groups.lfsr
        return Answer({"groups": pd.DataFrame(columns, copy=False)}, log_likelihood=results.llf)

    return work


def fixed_rates(data: pd.DataFrame, shape: float, rate: float) -> Work:
    def work() -> Answer:
        prior = br.priors.Gamma(shape=shape, rate=rate)
        results = br.PoissonGamma("y", exposure="exposure", pooling="none", prior=prior).fit(data)
        return _answer(results, groups=results.groups)

    return work


def fixed_proportions(data: pd.DataFrame, a: float, b: float) -> Work:
    def work() -> Answer:
        results = br.HierBetaBinomial("y", trials="n", pooling="none", prior=br.priors.Beta(a=a, b=b)).fit(
            data
        )
        return _answer(results, groups=results.groups)

    return work


def dirichlet(data: pd.DataFrame, size: int) -> Work:
    def work() -> Answer:
        model = br.DirichletMultinomial(list(data.columns), prior=br.priors.Dirichlet([1] * data.shape[1]))
        draws = model.fit(data).sample(size, rng=1)
        return Answer(draws=draws.to_numpy(), effective_draws=size)

    return work
