"""Mixed models by nutpie: through Bambi, or in PyMC where Bambi lacks the term. Effects are non-centred."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm

from benchmarks.mixed_models import borders
from benchmarks.side_by_side.jobs import PRIOR_SD, Work, group_columns, predictors, right_side, summarise
from benchmarks.side_by_side.peers.with_nutpie import sampler


def _work(model: pm.Model, names: list[str], effects: dict[str, str], data: pd.DataFrame, draws: int) -> Work:
    """``effects`` maps bayesreg's names, each of which ends in its group's column, to the model's."""
    sizes = [data[name[-1]].nunique() for name in effects]

    def tabulate(values: np.ndarray) -> dict[str, pd.DataFrame]:
        parts = np.split(values, len(values) - np.cumsum(sizes[::-1])[::-1])
        return dict(zip(["params", *effects], map(summarise, parts), strict=True))

    return sampler(model, names, tabulate, list(effects.values()), draws)


def intercepts(data: pd.DataFrame, family: str, terms: list[str], draws: int) -> Work:
    names, effects = ["Intercept", *predictors(data)], {name: f"1|{name}" for name in group_columns(terms)}
    priors = {name: bambi.Prior("Normal", mu=0, sigma=PRIOR_SD) for name in names}
    for name in effects.values():
        priors[name] = bambi.Prior("Normal", mu=0, sigma=bambi.Prior("HalfNormal", sigma=1))
    if has_cv := family == "negative-binomial":  # alpha is 1 / cv^2
        priors["alpha"] = bambi.Prior("InverseGamma", alpha=0.5, beta=0.5)
    outcome = "p(y, n)" if "n" in data else "y"
    family = "bernoulli" if family == "binomial" and "n" not in data else family.replace("-", "")
    model = bambi.Model(
        f"{outcome} ~ {right_side(data, terms)}", data, family, priors, center_predictors=False
    )
    model.build()
    built = model.backend.model
    if has_cv:
        pm.Deterministic("cv", built["alpha"] ** -0.5, model=built)
    return _work(
        built, names + [f"{name}_sigma" for name in effects.values()] + ["cv"] * has_cv, effects, data, draws
    )


def _fixed_part(data: pd.DataFrame):
    design = np.column_stack([np.ones(len(data)), data[predictors(data)]])
    return design @ pm.Normal("beta", 0, PRIOR_SD, shape=design.shape[1])


def correlated_slopes(data: pd.DataFrame, family: str, terms: list[str], draws: int) -> Work:
    """Bambi's slopes are independent of its intercepts."""
    g, names = data["g"].to_numpy(), ["beta", "tau", "corr"] + ["sigma"] * (family == "normal")
    with pm.Model() as model:
        tau, corr, z = (
            pm.HalfNormal("tau", 1, shape=2),
            pm.Uniform("corr", -1, 1),
            pm.Normal("z", shape=(2, g.max() + 1)),
        )
        level = pm.Deterministic("level", tau[0] * z[0])
        slope = pm.Deterministic("slope", tau[1] * (corr * z[0] + pm.math.sqrt(1 - corr**2) * z[1]))
        eta = _fixed_part(data) + level[g] + slope[g] * data["x0"].to_numpy()
        if family == "normal":
            pm.Normal("y", eta, pm.HalfNormal("sigma", 1), observed=data["y"].to_numpy())
        else:
            pm.Bernoulli("y", logit_p=eta, observed=data["y"].to_numpy())
    return _work(model, names, {"g": "level", "x0|g": "slope"}, data, draws)


def bym2(data: pd.DataFrame, family: str, terms: list[str], draws: int) -> Work:
    """The field is a sum over pairs of neighbours, with a hard zero sum. Its scaling is not timed."""
    (first, second), count = borders(data).T, len(data)
    laplacian = np.zeros((count, count))
    laplacian[first, second] = laplacian[second, first] = -1
    laplacian -= np.diag(laplacian.sum(axis=1))
    scale = np.exp(np.log(np.linalg.inv(laplacian + 1 / count).diagonal() - 1 / count).mean())
    with pm.Model() as model:
        tau, phi = pm.HalfNormal("tau", 1), pm.Uniform("phi", 0, 1)
        field = pm.ZeroSumNormal("field", sigma=10, shape=count)
        # The second sum takes out the normal density that comes with the zero sum.
        pm.Potential("pairs", -0.5 * ((field[first] - field[second]) ** 2).sum() + 0.005 * (field**2).sum())
        mixture = pm.math.sqrt(1 - phi) * pm.Normal("noise", shape=count) + pm.math.sqrt(phi / scale) * field
        eta = _fixed_part(data) + pm.Deterministic("area", tau * mixture)
        pm.Poisson("y", data["n"].to_numpy() * pm.math.exp(eta), observed=data["y"].to_numpy())
    return _work(model, ["beta", "tau", "phi"], {"g": "area"}, data, draws)
