"""`EmpiricalBayesNormal(df=)`: moderated variances and t errors, against dense integration and simulation."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats
from scipy.signal import fftconvolve

import bayesreg as br
from bayesreg import priors
from bayesreg.distributions.t_errors import student_densities
from bayesreg.normal.hierarchy.moderation import moderate

FAMILIES = ["normal", "point-normal", "scale-mixture", "npmle"]
LEVELS = [0.025, 0.5, 0.975]


def genes(seed, count, share, prior_df=4):
    """Simulate three replicates against three."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(0, 2, count) * (rng.random(count) < share)
    treated, control = rng.normal(0, rng.chisquare(prior_df, count) ** -0.5, (2, 3, count))
    se = np.sqrt((treated.var(0, ddof=1) + control.var(0, ddof=1)) / 3)
    b = truth + treated.mean(0) - control.mean(0)
    return pd.DataFrame({"b": b, "se": se, "x": rng.normal(size=count), "truth": truth})


def errors_of(table, df=4):
    """Return each row's t distribution of errors."""
    moderated = moderate(table["se"].to_numpy() ** 2, np.full(len(table), df))
    return stats.t(moderated.df, scale=np.sqrt(moderated.variance))


def five_columns(grid, density):
    density = density / np.trapezoid(density, grid)
    mean, cdf = np.trapezoid(grid * density, grid), integrate.cumulative_trapezoid(density, grid, initial=0)
    return [mean, np.trapezoid((grid - mean) ** 2 * density, grid) ** 0.5, *np.interp(LEVELS, cdf, grid)]


def test_moderation_recovers_the_prior_and_makes_the_scores_t():
    rng = np.random.default_rng(0)
    df, true = rng.choice([2.0, 4, 10], 100_000), 6 * 0.3 / rng.chisquare(6, 100_000)
    moderated = moderate(true * rng.chisquare(df) / df, df)
    assert_allclose([moderated.prior_df, moderated.prior_variance], [6, 0.3], rtol=0.03)
    scores = rng.normal(0, np.sqrt(true / moderated.variance))
    assert stats.kstest(stats.t.cdf(scores, moderated.df), "uniform").pvalue > 0.01


def test_moderation_solves_smyths_equations():
    variance = np.array([0.02, 0.3, 1.1, 4.0, 0.7, 19.0])
    e = np.log(variance) - special.digamma(2) + np.log(2)
    half = optimize.brentq(lambda h: special.polygamma(1, [h, 2]).sum() - e.var(ddof=1), 1e-3, 1e3)
    prior = np.exp(e.mean() + special.digamma(half) - np.log(half))
    moderated = moderate(np.r_[variance, 0, np.inf], np.full(8, 4.0))
    expected = (2 * half * prior + 4 * np.r_[variance, 0, np.inf]) / (2 * half + 4)
    assert_allclose(moderated.variance, expected, rtol=1e-9)
    assert_allclose(moderated.df, 4 + 2 * half, rtol=1e-9)


def test_equal_variances_are_pooled_and_a_lone_one_is_left():
    assert_allclose(moderate(np.array([1.0, 1.2, 0.8]), np.full(3, 4.0)).variance, 1)
    assert_allclose(moderate(np.array([1.0, 1.2, 0.8]), np.full(3, 4.0)).df, 12)
    alone = moderate(np.array([2.0]), np.array([3.0]))
    assert (alone.variance[0], alone.df[0]) == pytest.approx((2, 3))


@given(st.sampled_from([1, 2.5, 4, 8, 30, 500]), st.floats(0, 30), st.sampled_from([0.01, 0.5, 3, 40]))
def test_a_normal_plus_a_t_against_integration(df, y, sd):
    values, log_factor = student_densities(*np.array([[y], [1], [df]]), np.zeros(2), np.array([0, sd]))
    grid = np.union1d(np.linspace(-35, 35, 14_001) * sd, y + np.sinh(np.linspace(-6, 6, 4_001)))
    summed = np.trapezoid(stats.norm.pdf(grid, 0, sd) * stats.t.pdf(y - grid, df), grid)
    expected = np.array([stats.t.pdf(y, df), summed])
    assert_allclose(values[:, 0] * np.exp(log_factor), expected, rtol=1e-4, atol=1e-50 * expected.max())


def test_a_given_prior_against_integration():
    table, grid = genes(0, 40, 0.5), np.linspace(-15, 15, 30_001)
    prior = priors.NormalMixture(weights=[0.6, 0.3, 0.1], means=[0, 0, 1], sds=[0, 0.5, 2])
    results = br.EmpiricalBayesNormal("b", se="se", df=4, prior=prior).fit(table)
    errors, b = errors_of(table), table["b"].to_numpy()
    slab = 0.3 * stats.norm.pdf(grid, 0, 0.5) + 0.1 * stats.norm.pdf(grid, 1, 2)
    joint, spike = slab[:, None] * errors.pdf(b - grid[:, None]), 0.6 * errors.pdf(b)
    below = integrate.cumulative_trapezoid(joint, grid, axis=0, initial=0)
    total, groups = below[-1] + spike, results.groups
    assert results.llf == pytest.approx(np.log(total).sum(), abs=1e-3)
    assert_allclose(groups.params, np.trapezoid(joint * grid[:, None], grid, axis=0) / total, atol=2e-5)
    negative = below[15_000]
    assert_allclose(groups.lfsr, (np.minimum(negative, below[-1] - negative) + spike) / total, atol=2e-5)
    cdf = (below + spike * (grid[:, None] > 0)) / total
    assert_allclose(groups.quantile(0.975), [np.interp(0.975, column, grid) for column in cdf.T], atol=1e-3)
    assert_allclose(groups.sample(20_000, 0).std(), groups.bse, rtol=0.08)
    family = results.outcomes().given(np.empty((1, 0)), np.arange(40))
    with np.errstate(all="ignore"):
        assert_allclose(family.cdf(family.quantile(np.array(0.9))), 0.9)
        assert_allclose(family[3:5].log_pdf(b[3:5, None])[:, 0], np.log(total[3:5]), atol=1e-4)


def log_likelihood(table, centre, sd, pi0=0.0):
    nodes, weights = np.polynomial.hermite_e.hermegauss(81)
    errors, b = errors_of(table), table["b"].to_numpy()
    slab = weights @ errors.pdf(b - centre - sd * nodes[:, None]) / weights.sum()
    return np.log(pi0 * errors.pdf(b) + (1 - pi0) * slab).sum()


def test_the_estimates_maximise_the_t_likelihood():
    table = genes(1, 150, 0.4).eval("b = b - truth / 2")
    fitted = br.EmpiricalBayesNormal("b", se="se", df=4, prior="point-normal").fit(table).params
    best = optimize.minimize(
        lambda p: -log_likelihood(table, 0, p[1], p[0]), [0.5, 1], bounds=[(0, 1), (0, 3)]
    )
    assert_allclose(fitted[["pi0", "slab_sd"]], best.x, atol=2e-3)
    results = br.EmpiricalBayesNormal("b ~ x", se="se", df=4, adjust=False).fit(table, method="ml")
    x = table["x"].to_numpy()
    best = optimize.minimize(lambda p: -log_likelihood(table, p[0] + p[1] * x, p[2]), [0, 0, 0.5])
    assert_allclose(results.params, best.x, atol=2e-4)
    assert results.llf == pytest.approx(-best.fun, abs=1e-3)


@pytest.mark.parametrize(("seed", "count", "share"), [(2, 8, 1), (3, 8, 0), (4, 25, 0.3)])
def test_the_normal_prior_against_the_full_posterior(seed, count, share):
    """The likelihood of mu is taken as normal given tau, which costs a few hundredths of an sd."""
    table = genes(seed, count, share, prior_df=3)
    results = br.EmpiricalBayesNormal("b", se="se", df=4).fit(table)
    grid, taus = np.linspace(-16, 16, 2_001), np.sinh(np.arange(0.02, 5, 0.04)) / 5
    rows = errors_of(table).pdf(table["b"].to_numpy() - grid[:, None]).T
    mu, first = np.zeros((2, len(grid)))
    for tau in taus:
        kernel = np.diff(special.ndtr((np.arange(-2_000.5, 2_001) * 0.016) / tau))[None]
        each = np.maximum(fftconvolve(rows, kernel, "same", axes=1), 1e-300)
        others = np.exp(np.log(each[1:]).sum(axis=0)) * np.hypot(tau, 0.2)
        mu += others * each[0]
        first += rows[0] * fftconvolve(others, kernel[0], "same")
    for found, density in (
        (results.summary_frame().iloc[0], mu),
        (results.groups.summary_frame().iloc[0], first),
    ):
        expected = five_columns(grid, density)
        assert_allclose(found.iloc[1:5], expected[1:], atol=0.03 * expected[1])
    assert_allclose(results.groups.sample(20_000, 0).mean(), results.groups.params, atol=0.02)


@pytest.mark.parametrize(
    "options",
    [{}, {"adjust": False}, {"tau": 1, "adjust": False}, *({"prior": name} for name in FAMILIES[1:])],
)
def test_with_many_degrees_of_freedom_the_errors_are_as_good_as_known(options):
    table = genes(5, 30, 0.7)
    table.loc[4, "se"] = np.inf
    formula = "b" if options.get("prior") in ("point-normal", "scale-mixture") else "b ~ x"
    known, many = (
        br.EmpiricalBayesNormal(formula, se="se", df=df, **options).fit(table) for df in (None, 1e7)
    )
    new = pd.DataFrame({"x": [0.5, 2], "se": 1.0})
    for answer in (
        lambda results: results.params,
        lambda results: results.groups.summary_frame().filter(regex="^(?!df$)"),
        lambda results: results.predictive(new.set_axis(["u", "v"])).summary_frame().iloc[:, :5],
        lambda results: results.get_prediction(table.assign(x=1.0)).summary_frame().iloc[:, :5],
        lambda results: results.loo().elpd,
    ):
        assert_allclose(answer(pickle.loads(pickle.dumps(many))), answer(known), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("prior", FAMILIES[1:])
def test_false_discoveries_are_under_control_at_three_against_three(prior):
    def mistakes(df):
        for seed in range(4):
            table = genes(seed, 1_500, 0.15)
            groups = br.EmpiricalBayesNormal("b", se="se", df=df, prior=prior).fit(table).groups
            found = groups.discoveries(0, side="either")
            yield from (np.sign(groups.params) != np.sign(table["truth"]))[found]

    wrong = list(mistakes(4))
    assert len(wrong) > 250
    assert np.mean(wrong) < 0.075
    assert np.mean(list(mistakes(None))) > 0.25


def test_intervals_cover_under_the_normal_prior():
    table = genes(6, 1_500, 1)
    ends = br.EmpiricalBayesNormal("b", se="se", df=4).fit(table).groups.conf_int()
    assert table["truth"].between(ends["lower"], ends["upper"]).mean() == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("prior", ["normal", "scale-mixture"])
def test_a_column_of_df_follows_its_rows(prior):
    table = genes(7, 60, 0.5).assign(df=np.arange(60) % 5 + 2, gene=np.arange(60)[::-1])
    table.loc[0, "se"] = 0  # tied replicates are moderated, and are not exact
    model = br.EmpiricalBayesNormal("b", se="se", df="df", group="gene", prior=prior)
    expected = br.EmpiricalBayesNormal("b", se="se", df="df", prior=prior).fit(table).groups.summary_frame()
    assert expected.loc[0, "se"] > 0
    for results in (model.fit(iter([table[:9], table[9:]])), model.fit(table[:40]).update(table[40:])):
        assert_allclose(results.groups.summary_frame()[::-1], expected, atol=1e-4)
    assert "moderated toward" in str(results.summary())
    assert len(results.check().units) == 60


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_the_unit_does_not_matter(unit):
    table = genes(8, 30, 0.7)
    for prior in FAMILIES:
        model = br.EmpiricalBayesNormal("b", se="se", df=4, prior=prior)
        found, expected = (model.fit(table * scale).groups.params / scale for scale in (unit, 1))
        assert_allclose(found, expected, atol=1e-3)


def test_what_is_refused():
    table = genes(9, 6, 1).assign(df=[4, 4, 0, 4, 4, 4], gene=list("aabcde"), twin=1.0)
    with pytest.raises(br.DataError, match="'df' must be 1 or more: 0 in row 2"):
        br.EmpiricalBayesNormal("b", se="se", df="df").fit(table)
    with pytest.raises(br.DataError, match="repeats 'a'"):
        br.EmpiricalBayesNormal("b", se="se", df=4, group="gene").fit(table)
    with pytest.raises(ValueError, match="1 or more"):
        br.EmpiricalBayesNormal("b", se="se", df=0)
    with pytest.raises(br.ImproperError, match="do not determine twin"):
        br.EmpiricalBayesNormal("b ~ twin", se="se", df=4).fit(table)
    with pytest.raises(br.DataError, match="none to moderate"):
        br.EmpiricalBayesNormal("b", se="se", df=4).fit(table.assign(se=0))
    with pytest.raises(ValueError, match="without df"):
        br.EmpiricalBayesNormal("b", se="se", df=4).fit(table).heterogeneity()


@pytest.mark.slow
@pytest.mark.parametrize("prior", FAMILIES[1:])
def test_pure_noise_seldom_gives_a_discovery(prior):
    warnings.filterwarnings("ignore", ".*single point")
    model = br.EmpiricalBayesNormal("b", se="se", df=4, prior=prior)
    found = [model.fit(genes(seed, 500, 0)).groups.discoveries(0, side="either").any() for seed in range(30)]
    assert sum(found) <= 3


def test_three_groups_far_apart_keep_their_own_t():
    table = pd.DataFrame({"b": [0, 1e5, -2e5], "se": [1, 1.1, 0.9]})
    ends = br.EmpiricalBayesNormal("b", se="se", df=4).fit(table).groups.conf_int()
    assert_allclose(ends["upper"] - table["b"], errors_of(table).ppf(0.975), rtol=1e-3)


def test_a_gross_outlier_among_few_groups_needs_few_nodes():
    for seed in range(4):
        table = genes(seed, 12, 0.5)
        table.loc[0, "b"] = 1e4
        results = br.EmpiricalBayesNormal("b ~ x", se="se", df=2).fit(table)
        assert results.diagnostics.nodes < 5_000
        assert_allclose(results.groups.params[1:], table["b"][1:], atol=3)
