"""The calibration cases of `BayesGLM`: each family and link, counts seen in part, and each kind of term."""

import numpy as np
import pandas as pd
from scipy import special

from bayesreg import priors
from tests.studies.calibration_cases import MODERATE_SD, SD
from tests.support.glm_reference import FAMILIES
from tests.support.term_covariances import MAP, bym2_covariance, walk_covariance

COEFFICIENT = priors.Normal(mean=0, sd=1)
#: The last row is not observed. Its groups are new, its area has no other rows, and its time is later.
ROWS = pd.DataFrame(
    {
        "x": [-1.0, 0.5, 1.6, 0, 1, -1.5, 0.3, 1.2, -0.5, 1, -0.8, 0.2, 0.7],
        "n": [8, 3, 15, 6, 1, 6, 10, 4, 7, 12, 2, 5, 6],
        "a": [0, 0, 0, 1, 1, 1, 1, 2, 2, 3, 3, 3, 4],
        "b": [0, 1, 1, 0, 0, 2, 2, 1, 2, 0, 1, 2, 3],
        "area": list("AABDDEFFGHHIC"),
        "t": [0, 0, 1, 2, 2, 4, 5, 5, 6, 9, 9, 10, 13.0],
    }
)
X, SIZES = ROWS["x"].to_numpy(), ROWS["n"].to_numpy()


def _no_terms(run):
    return "", [], 0.0, {}, {}


def _glm(run, name, terms=_no_terms, sloped=True, publish=None, **options):
    """``terms`` gives their text, parameters, sum in each row, first level's effects and options."""
    rng, family = run.rng, FAMILIES[name]
    coefficients, own = rng.normal(size=1 + sloped), run.sd(MODERATE_SD)
    text, parameters, deviations, effects, more = terms(run)
    predictor = coefficients[0] + sloped * coefficients[-1] * X + deviations
    mean, y = family.mean(predictor), family.simulate(rng, predictor, SIZES, own)
    options |= more | ({family.own: MODERATE_SD} if family.own else {})
    model = family.model(f"y ~ {'x' if sloped else '1'} {text}", prior=COEFFICIENT, **options)
    results = run.fit(model, ROWS.assign(y=publish(y) if publish else y)[:-1])
    yield from run.parameters(results, [*coefficients, *parameters, *[own] * bool(family.own)])
    for effect, truth in effects.items():
        yield run.first(f"effect of {effect}", results.effects(effect), truth)
    # Far out, a probability rounds to 1. Ranks are then drawn within that step.
    yield run.first("prediction", results.get_prediction(ROWS[-1:]), mean[-1], atom=1e-12 * mean[-1])
    later, atom = family.simulate(rng, predictor[0], SIZES[0], own), 0.5 * (y.dtype.kind == "i")
    yield run.first("predictive", results.predictive(ROWS[:1]), later, atom)

    def fit_to_data(means):  # under a fixed spread, since the true one would tell the truth from the draws
        return family.log_likelihood(y[:-1], means, SIZES[:-1], 0.6).sum(axis=1)

    if not publish:  # and so would the hidden counts
        yield from run.joint(results.get_prediction(ROWS[:-1]), mean[:-1], fit_to_data)


def glm_normal(run):
    return _glm(run, "normal")


def glm_probit(run):
    return _glm(run, "probit")


def glm_cloglog(run):
    return _glm(run, "cloglog")


def glm_poisson(run):
    return _glm(run, "poisson")


def glm_negative_binomial(run):
    return _glm(run, "negative-binomial")


def glm_gamma(run):
    return _glm(run, "gamma")


_SUPPRESSED = {
    "publish": lambda y: np.where((y > 0) & (y < 6), "*", y.astype(str)),
    "suppressed": {"*": (1, 5)},
}


def glm_suppressed_poisson(run):
    return _glm(run, "poisson", **_SUPPRESSED)


def glm_suppressed_negative_binomial(run):
    return _glm(run, "negative-binomial", sloped=False, **_SUPPRESSED)


def glm_suppressed_binomial(run):
    return _glm(run, "logit", **_SUPPRESSED)


def glm_background(run):
    """The slope's prior is well above 0, since a falling curve is refused."""
    rng, dose = run.rng, np.array([0, 0.25, 0.5, 1, 2, 4])
    a, b, c = rng.normal(), rng.normal(2, 0.4), rng.beta(2, 10)
    p = c + (1 - c) * np.append(0, special.expit(a + b * np.log(dose[1:])))
    prior = {"Intercept": COEFFICIENT, "log(dose)": priors.Normal(mean=2, sd=0.4)}
    model = FAMILIES["logit"].model("y ~ log(dose)", prior=prior, background=priors.Beta(a=2, b=10))
    rows = pd.DataFrame({"dose": dose, "n": 12, "y": rng.binomial(12, p)})
    results = run.fit(model, rows)
    yield from run.parameters(results, [a, b, c])
    yield run.first("effective dose", results.effective_dose(dose="dose"), np.exp(-a / b))
    yield run.first("predictive", results.predictive(rows[:1]), rng.binomial(12, c), atom=0.5)
    yield from run.joint(
        results.get_prediction(rows),
        p,
        lambda means: FAMILIES["logit"].log_likelihood(rows["y"].to_numpy(), means, 12, None).sum(axis=1),
    )


def _intercepts(text, *keys, prior=SD):
    def draw(run):
        taus, total, first = [run.sd(prior) for _ in keys], 0.0, {}
        for key, tau in zip(keys, taus, strict=True):
            codes = ROWS.groupby(key.split(":")).ngroup().to_numpy()
            effects = run.rng.normal(0, tau, codes.max() + 1)
            total, first[key] = total + effects[codes], effects[0]
        return text, taus, total, first, {"tau": prior}

    return draw


def _slopes(run):
    taus, corr = np.array([run.sd(SD), run.sd(SD)]), run.rng.uniform(-1, 1)
    effects = taus * run.rng.multivariate_normal([0, 0], [[1, corr], [corr, 1]], 5)
    total = effects[ROWS["a"], 0] + effects[ROWS["a"], 1] * X
    return "+ (x | a)", [*taus, corr], total, {"a": effects[0, 0], "x|a": effects[0, 1]}, {"tau": SD}


def _spatial(run):
    tau, phi = run.sd(SD), run.rng.random()
    effects = pd.Series(run.rng.multivariate_normal(np.zeros(len(MAP)), bym2_covariance(tau, phi)), list(MAP))
    options = {"tau": SD, "neighbors": MAP}
    return "+ spatial(area)", [tau, phi], effects[ROWS["area"]].to_numpy(), {"area": effects["A"]}, options


def _walk(run):
    tau, (times, codes) = run.sd(SD), np.unique(ROWS["t"], return_inverse=True)
    effects = tau * run.rng.multivariate_normal(np.zeros(len(times)), walk_covariance(times[:-1], times))
    return "+ walk(t)", [tau], effects[codes], {"t": effects[0]}, {"tau": SD}


def glm_intercepts_poisson(run):
    return _glm(run, "poisson", _intercepts("+ (1 | a)", "a", prior=MODERATE_SD), sloped=False)


def glm_intercepts_gamma(run):
    return _glm(run, "gamma", _intercepts("+ (1 | a)", "a"))


def glm_crossed_probit(run):
    return _glm(run, "probit", _intercepts("+ (1 | a) + (1 | b)", "a", "b"))


def glm_nested_negative_binomial(run):
    return _glm(run, "negative-binomial", _intercepts("+ (1 | a/b)", "a", "a:b"))


def glm_slopes_normal(run):
    return _glm(run, "normal", _slopes)


def glm_slopes_logit(run):
    return _glm(run, "logit", _slopes)


def glm_spatial_poisson(run):
    return _glm(run, "poisson", _spatial)


def glm_walk_normal(run):
    return _glm(run, "normal", _walk)


def glm_walk_logit(run):
    return _glm(run, "logit", _walk)


#: Each case, and the route that it is there to test.
CASES = {
    glm_normal: "quadrature",
    glm_probit: "quadrature",
    glm_cloglog: "quadrature",
    glm_poisson: "quadrature",
    glm_negative_binomial: "importance sampling",
    glm_gamma: "importance sampling",
    glm_suppressed_poisson: "quadrature",
    glm_suppressed_negative_binomial: "quadrature",
    glm_suppressed_binomial: "quadrature",
    glm_background: "importance sampling",
    glm_intercepts_poisson: "quadrature",
    glm_intercepts_gamma: "sparse HMC",
    glm_crossed_probit: "sparse HMC",
    glm_nested_negative_binomial: "sparse HMC",
    glm_slopes_normal: "sparse HMC",
    glm_slopes_logit: "sparse HMC",
    glm_spatial_poisson: "sparse HMC",
    glm_walk_normal: "quadrature",
    glm_walk_logit: "sparse HMC",
}
