"""bayesreg's jobs: the public interface at its default settings, with a new model on every run."""

import pandas as pd

import bayesreg as br
from benchmarks.side_by_side.jobs import PRIOR_SD, Answer, Work, predictors


def _answer(results: br.Results, **tables: br.Table) -> Answer:
    frames = {name: table.summary_frame() for name, table in tables.items()}
    return Answer(frames, effective_draws=results.diagnostics.effective_draws)


def _hierarchy(results: br.Results) -> Answer:
    return _answer(results, params=results, groups=results.groups)


def logit(data: pd.DataFrame, method: str = "auto") -> Work:
    formula = "y ~ " + " + ".join(predictors(data))
    trials, group = ("n" if "n" in data else None), ("g" if "g" in data else None)

    def work() -> Answer:
        model = br.BayesLogit(
            formula, trials=trials, group=group, prior=br.priors.Normal(mean=0, sd=PRIOR_SD)
        )
        results = model.fit(data, method=method)
        return _hierarchy(results) if group else _answer(results, params=results)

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
        draws = br.DirichletMultinomial(list(data.columns)).fit(data).sample(size, rng=1)
        return Answer(draws=draws.to_numpy(), effective_draws=size)

    return work
