"""Each family and link: the posterior and every answer, against brute force, closed forms and statsmodels."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import bayesreg as br
from bayesreg import priors
from tests.support.glm_reference import (
    FAMILIES,
    SPREAD,
    Grid,
    assert_left_out,
    assert_moments,
    assert_summary,
    log_prior,
    proper_model,
    table,
)

each_family = pytest.mark.parametrize("name", FAMILIES)
WITH_OWN = [name for name, family in FAMILIES.items() if family.own]
NEW = pd.DataFrame({"x": [-1.0, 0.3, 1.5], "n": [3, 10, 25]})


class Line:
    """A fit of ``y ~ x`` and its grid. The family's own parameter, if it has one, is ``known`` or not."""

    def __init__(self, name, known):
        self.family, self.data = FAMILIES[name], table(name)
        self.free = bool(self.family.own) and not known
        options = {self.family.own: 0.5} if self.family.own and known else {}
        self.results = proper_model(name, "y ~ x", **options).fit(self.data)
        self.grid = Grid(self.log_joint, [0, 0, -1][: 2 + self.free])
        self.tolerance = 2e-4 + 5 / np.sqrt(self.results.effective_draws)

    def given(self, rows, a, b, log_own=None):
        """Return the rows' means and sizes, and the family's own parameter."""
        own = 0.5 if log_own is None else np.exp(log_own)
        return self.family.mean(a + b * rows["x"].to_numpy()), rows["n"].to_numpy(), own

    def log_likelihoods(self, *point):
        return self.family.log_likelihood(self.data["y"].to_numpy(), *self.given(self.data, *point))

    def log_joint(self, a, b, log_own=None):
        return self.log_likelihoods(a, b, log_own).sum(axis=1, keepdims=True) + log_prior(
            a, b, log_spread=log_own
        )


line = functools.cache(Line)
each_line = pytest.mark.parametrize(
    ("name", "known"), [(name, True) for name in FAMILIES] + [(name, False) for name in WITH_OWN]
)


@each_line
def test_the_posterior_and_the_evidence(name, known):
    fit = line(name, known)
    exact = known or name == "normal"
    assert np.isinf(fit.results.effective_draws) if exact else fit.results.effective_draws >= 4_000
    assert list(fit.results.index) == ["Intercept", "x", fit.family.own][: 2 + fit.free]
    expected = fit.grid.summary(None, None, *[np.exp] * fit.free)
    if exact and fit.free:  # three coordinates leave the grid too coarse for exact quantiles
        assert_moments(fit.results, *expected[:, :2].T, 2e-4)
    else:
        assert_summary(fit.results, expected)
    assert fit.results.log_evidence == pytest.approx(fit.grid.log_evidence, abs=1e-4 if exact else 0.05)


@each_family
def test_sampling_on_request(name):
    fit = line(name, name not in WITH_OWN)
    sampled = fit.results.model.fit(fit.data, method="sample", rng=1)
    assert 4_000 <= sampled.effective_draws < np.inf
    assert_summary(sampled, fit.grid.summary(None, None, *[np.exp] * fit.free))
    assert sampled.log_evidence == pytest.approx(fit.grid.log_evidence, abs=0.05)


@pytest.mark.parametrize("name", WITH_OWN)
def test_a_mean_and_a_spread_are_integrated(name):
    family, data = FAMILIES[name], table(name)

    def log_joint(a, log_own):
        logs = family.log_likelihood(
            data["y"].to_numpy(), family.mean(a), data["n"].to_numpy(), np.exp(log_own)
        )
        return logs.sum(axis=1, keepdims=True) + log_prior(a, log_spread=log_own)

    results, grid = proper_model(name, "y ~ 1").fit(data), Grid(log_joint, [0, -1], reach=12)
    assert np.isinf(results.effective_draws)
    assert_summary(results, grid.summary(None, np.exp))
    assert results.log_evidence == pytest.approx(grid.log_evidence, abs=1e-4)


@each_line
def test_predictions_and_residuals(name, known):
    fit = line(name, known)
    mean, sd = fit.grid.moments(fit.given(NEW, *fit.grid.points)[0])
    assert_moments(fit.results.get_prediction(NEW), mean, sd)
    assert (fit.results.predict(NEW[["x"]]).to_numpy() - mean) / sd == pytest.approx(0, abs=fit.tolerance)
    size = 1 if name in ("normal", "gamma") else fit.data["n"].to_numpy()
    mean, sd = fit.grid.moments(size * fit.given(fit.data, *fit.grid.points)[0])
    assert (fit.results.fittedvalues.to_numpy() - mean) / sd == pytest.approx(0, abs=fit.tolerance)
    assert (fit.results.resid + fit.results.fittedvalues).to_numpy() == pytest.approx(
        fit.data["y"].to_numpy()
    )


@each_line
def test_new_outcomes(name, known):
    fit = line(name, known)
    law, found = fit.family.law(*fit.given(NEW, *fit.grid.points)), fit.results.predictive(NEW)
    mean, between = fit.grid.moments(law.mean())
    assert_moments(found, mean, np.sqrt(between**2 + fit.grid.mass @ law.var()), fit.tolerance)
    at = np.ceil(mean) if hasattr(law, "pmf") else mean
    assert found.cdf(pd.Series(at)).to_numpy() == pytest.approx(
        fit.grid.mass @ law.cdf(at), abs=fit.tolerance / 5
    )


@each_line
def test_marginal_effects(name, known):
    fit = line(name, known)
    up, down = (fit.given(fit.data.assign(x=fit.data["x"] + h), *fit.grid.points)[0] for h in (1e-5, -1e-5))
    weights = None if name in ("normal", "gamma") else fit.data["n"]
    slopes = np.average((up - down) / 2e-5, axis=1, weights=weights)[:, None]
    assert_moments(fit.results.get_margeff(), *fit.grid.moments(slopes))


@each_line
def test_leaving_out_a_row(name, known):
    fit = line(name, known)
    held = fit.grid.mass > 0
    logs = fit.log_likelihoods(*(x[held] for x in fit.grid.points))
    expected = -special.logsumexp(np.log(fit.grid.mass[held, None]) - logs, axis=0)
    assert_left_out(fit.results, expected)


@each_family
def test_ratios_belong_to_their_link(name):
    fit = line(name, True)
    calls = {"logit": fit.results.odds_ratios, "log": fit.results.rate_ratios}
    link = "log" if fit.family.mean is np.exp else name
    if link in calls:
        assert_summary(calls.pop(link)(), fit.grid.summary(np.exp, np.exp))
    for call in calls.values():
        with pytest.raises(ValueError, match=r"needs the log\w* link.*get_margeff"):
            call()


@each_family
def test_update_pickle_and_summary(name):
    fit = line(name, name not in WITH_OWN)
    updated = pickle.loads(pickle.dumps(fit.results.model.fit(fit.data[:10]))).update(fit.data[10:])
    pd.testing.assert_frame_equal(updated.summary_frame(), fit.results.summary_frame())
    text = updated.summary().as_text()
    assert all(word in text for word in updated.index)
    assert "nan" not in text
    assert fit.family.options.get("family", "normal").split("-")[-1] in text.lower()


@each_family
def test_the_export_holds_each_draws_likelihood(name):
    pytest.importorskip("xarray")
    fit = line(name, name not in WITH_OWN)
    tree = fit.results.to_datatree(draws=25)
    a, b, *own = (tree["posterior"][one].to_numpy().reshape(-1, 1) for one in fit.results.index)
    expected = fit.log_likelihoods(a, b, *np.log(own))
    assert tree["log_likelihood"]["y"].to_numpy().reshape(100, -1) == pytest.approx(expected, rel=1e-8)
    assert tree["observed_data"]["y"].to_numpy() == pytest.approx(fit.data["y"].to_numpy())


@pytest.mark.parametrize("name", WITH_OWN)
def test_sensitivity_to_the_familys_own_prior(name):
    fit, own = line(name, False), FAMILIES[name].own
    narrow = priors.LogNormal(median=0.5, log_sd=0.25)
    found = fit.results.sensitivity(**{own: narrow}).xs(own, level="prior")
    log_own = fit.grid.points[2].ravel()
    weights = fit.grid.mass * narrow.to_scipy().pdf(np.exp(log_own)) / SPREAD.to_scipy().pdf(np.exp(log_own))
    expected = np.average(np.exp(log_own), weights=weights)
    assert found.loc[own, "mean"] == pytest.approx(expected, abs=0.08 * found.loc[own, "sd"])


_links = sm.families.links
STATSMODELS = {
    "normal": sm.families.Gaussian(),
    "logit": sm.families.Binomial(),
    "probit": sm.families.Binomial(_links.Probit()),
    "cloglog": sm.families.Binomial(_links.CLogLog()),
    "poisson": sm.families.Poisson(),
    "negative-binomial": sm.families.NegativeBinomial(alpha=0.25),
    "gamma": sm.families.Gamma(_links.Log()),
}


@each_family
def test_a_flat_priors_normal_approximation_is_maximum_likelihood(name):
    family, data = FAMILIES[name], table(name, 60).assign(shift=np.linspace(-0.3, 0.3, 60))
    own = {family.own: 0.5} if family.own else {}
    results = family.model("y ~ x + kind + offset(shift)", prior=priors.Flat(), **own).fit(
        data, method="laplace"
    )
    outcome = "y + I(n - y)" if "trials" in family.options else "y"
    offset = data["shift"] + np.log(data["n"]) * ("exposure" in family.options)
    theirs = sm.GLM.from_formula(f"{outcome} ~ x + kind", data, family=STATSMODELS[name], offset=offset)
    scale = 0.25 if name in ("normal", "gamma") else 1.0
    mode = theirs.fit(tol=1e-13, scale=scale).params
    sd = np.sqrt(np.linalg.inv(-theirs.hessian(mode.to_numpy(), scale=scale, observed=True)).diagonal())
    assert_moments(results.select(*mode.index), mode.to_numpy(), sd, 1e-5)


def test_the_negative_binomials_approximation_is_maximum_likelihood_in_cv_too():
    data = table("negative-binomial", 200)
    found = FAMILIES["negative-binomial"].model("y ~ x").fit(data).normal_approximation(use_prior=False)
    theirs = sm.NegativeBinomial.from_formula("y ~ x", data, exposure=data["n"]).fit(disp=0, gtol=1e-9)
    assert found.quantile(0.5).to_numpy() == pytest.approx(theirs.params.to_numpy() ** [1, 1, 0.5], rel=1e-5)
    assert found.bse.to_numpy()[:2] == pytest.approx(theirs.bse.to_numpy()[:2], rel=1e-4)


def test_the_default_linear_model_is_least_squares():
    data = table("normal")
    results, ols = br.BayesGLM("y ~ x * kind").fit(data), sm.OLS.from_formula("y ~ x * kind", data).fit()
    assert results.conf_int().loc[ols.params.index].to_numpy() == pytest.approx(
        ols.conf_int().to_numpy(), abs=2e-5
    )
    sigma = np.sqrt(ols.ssr / stats.chi2.isf([0.025, 0.975], ols.df_resid))
    assert results.conf_int().loc["sigma"].to_numpy() == pytest.approx(sigma, rel=2e-5)
    new = NEW.assign(kind=list("cab"))
    bands = ols.get_prediction(new)
    assert results.get_prediction(new).conf_int().to_numpy() == pytest.approx(bands.conf_int(), abs=1e-4)
    assert results.predictive(new).conf_int().to_numpy() == pytest.approx(bands.conf_int(obs=True), abs=1e-4)
    studentised = ols.get_influence().resid_studentized_external
    scale = ols.get_influence().resid_press / studentised
    expected = stats.t.logpdf(studentised, ols.df_resid - 1) - np.log(scale)
    assert results.loo().pointwise.to_numpy() == pytest.approx(expected, abs=1e-3)


@given(
    st.lists(st.integers(1, 10**6), min_size=2, max_size=2),
    st.lists(st.floats(1e-3, 1e8), min_size=2, max_size=2),
    st.sampled_from([1, 1e5]),
)
def test_two_rates_under_a_flat_prior_have_a_beta_prime_ratio(events, exposure, per):
    model = br.BayesGLM("y ~ t", family="poisson", exposure="n", per=per, prior=priors.Flat())
    results, levels = model.fit({"y": events, "n": exposure, "t": [0, 1]}), [0.025, 0.975]
    rate = stats.gamma.ppf(levels, events[0]) / exposure[0] * per
    ratio = stats.betaprime.ppf(levels, events[1], events[0]) * exposure[0] / exposure[1]
    gaps = np.log(results.rate_ratios().conf_int().to_numpy() / [rate, ratio])
    assert gaps / results.bse.to_numpy()[:, None] == pytest.approx(0, abs=2e-4)


@pytest.mark.parametrize("name", ["poisson", "negative-binomial"])
def test_exposure_is_an_offset_and_none_adds_nothing(name):
    data, options = table(name), {"family": name} | ({"cv": 0.5} if FAMILIES[name].own else {})
    options["prior"] = priors.Normal(mean=0, sd=2)
    expected = br.BayesGLM("y ~ x + offset(log(n / 100))", **options).fit(data)
    model = br.BayesGLM("y ~ x", exposure="n", per=100, **options)
    for rows in (data, pd.concat([data, data[:2].assign(y=0, n=0)], ignore_index=True)):
        found = model.fit(rows)
        assert_moments(found, expected.params.to_numpy(), expected.bse.to_numpy(), 2e-4)
        assert found.log_evidence == pytest.approx(expected.log_evidence, abs=1e-4)
        assert found.loo().elpd == pytest.approx(expected.loo().elpd, abs=1e-3)
    assert (found.predict(NEW) * NEW["n"] / 100).to_numpy() == pytest.approx(
        expected.predict(NEW).to_numpy(), rel=1e-4
    )
    assert found.predictive(NEW).cdf(2).to_numpy() == pytest.approx(
        expected.predictive(NEW).cdf(2).to_numpy(), abs=1e-4
    )


@each_family
@settings(max_examples=4)
@given(*[st.sampled_from([1e-9, 0.03, 7.0, 1e8])] * 2, st.floats(-1e4, 1e4))
def test_default_priors_ignore_units_and_origins(name, x_unit, unit, origin):
    family, data = FAMILIES[name], table(name, 12)
    changed = data.assign(x=(data["x"] + origin) * x_unit)
    if name in ("normal", "gamma"):
        changed["y"] = (data["y"] + origin * (name == "normal")) * unit
    elif "exposure" in family.options:
        changed["n"] = data["n"] * unit
    first, second = (
        family.model("y ~ x").fit(rows).take(np.arange(1, 2 + bool(family.own))) for rows in (data, changed)
    )
    units = np.array([1 / x_unit, 1])[: len(first)] * (unit if name == "normal" else 1)
    assert_moments(second, first.params.to_numpy() * units, first.bse.to_numpy() * units)


@each_family
def test_partitions_give_the_answer_of_the_rows_in_memory(name):
    dd = pytest.importorskip("dask.dataframe")
    data = table(name, 300).sort_values("x", ignore_index=True)
    model = FAMILIES[name].model("y ~ x + kind")
    found, expected = model.fit(dd.from_pandas(data, npartitions=2)), model.fit(data)
    assert found.nobs == 300
    assert_moments(found, expected.params.to_numpy(), expected.bse.to_numpy(), 1e-3)


def test_overdispersion_names_the_negative_binomial_which_mends_it():
    data = table("negative-binomial", 150, own=0.8)
    fits = {name: FAMILIES[name].model("y ~ x").fit(data) for name in ("poisson", "negative-binomial")}
    check = fits["poisson"].check()
    assert "dispersion" in check.failed
    assert 'family="negative-binomial"' in " ".join(str(check).split())
    assert not fits["negative-binomial"].check().failed
    assert br.compare(fits).index[0] == "negative-binomial"
    assert br.bayes_factor(fits["negative-binomial"], fits["poisson"]) > 1e10
