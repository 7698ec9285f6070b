"""A logit's predictions, doses, effects and leave-one-out, against their definitions."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special, stats

import bayesreg as br
from bayesreg import priors
from tests.support.logit_reference import BruteForce, simulate, summarise

ASSAY = br.datasets.bioassay()
PRIOR = priors.Normal(mean=0, sd=6)
MODEL = br.BayesLogit("deaths ~ dose", trials="animals", prior=PRIOR)


@pytest.fixture(scope="module")
def exact():
    return BruteForce(ASSAY, PRIOR, [(-7, 10), (-6, 42)])


@pytest.fixture(scope="module")
def grid():
    return MODEL.fit(ASSAY)


@pytest.mark.parametrize("count", [3, 301], ids=["tabulated", "interpolated"])
def test_predictions_on_the_grid(count, grid, exact):
    doses = np.linspace(-0.9, 1.2, count)
    table = grid.get_prediction({"dose": doses})
    for row in (0, count // 3 + 1):
        chance = special.expit(exact.a + exact.b * doses[row])
        mean = np.sum(exact.mass * chance)
        sd = np.sqrt(np.sum(exact.mass * (chance - mean) ** 2))
        log_odds = np.linspace(-45, 45, 1501)
        mass = exact.density(log_odds[:, None] - exact.axes[1] * doses[row], exact.axes[1]).sum(axis=1)
        quantiles = special.expit(summarise(log_odds, mass)[2:])
        assert table.summary_frame().iloc[row].tolist() == pytest.approx(
            [mean, sd, *quantiles], abs=1e-4 * sd
        )
        assert table.cdf(quantiles[0]).iloc[row] == pytest.approx(0.025, abs=1e-5)


def test_sampled_predictions_match_the_grid(grid):
    expected = grid.get_prediction(ASSAY).summary_frame()
    found = MODEL.fit(ASSAY, method="sample", effective_draws=40_000).get_prediction(ASSAY).summary_frame()
    assert ((found - expected).abs().max(axis=1) < 0.15 * expected["sd"]).all()


@pytest.mark.parametrize("animals", [1, 12, 400])
def test_predictive_counts(animals, grid, exact):
    table, counts = grid.predictive({"dose": [-0.1], "animals": [animals]}), [0, animals // 2, animals]
    chance = special.expit(exact.a - 0.1 * exact.b)
    expected = [np.sum(exact.mass * stats.binom.pmf(k, animals, chance)) for k in counts]
    assert table.pmf(counts).iloc[0].tolist() == pytest.approx(expected, rel=1e-3, abs=1e-7)
    assert table.sample(40_000, rng=0)[0].std() == pytest.approx(table.bse[0], rel=0.02)


def test_odds_ratios(grid, exact):
    ratios = grid.odds_ratios().summary_frame()
    assert ratios.loc["Intercept", "mean"] == pytest.approx(np.sum(exact.mass * np.exp(exact.a)), rel=1e-4)
    assert ratios.loc["dose", "median"] == pytest.approx(np.exp(exact.marginal(1)[3]), rel=1e-3)


@pytest.mark.parametrize("deaths", [[0, 1, 3, 5], [3, 2, 3, 2]], ids=["steep", "level"])
@pytest.mark.parametrize(("method", "tolerance"), [("grid", 1e-4), ("sample", 0.03)])
def test_effective_doses(deaths, method, tolerance):
    data = ASSAY.assign(deaths=deaths)
    frame = MODEL.fit(data, method=method).effective_dose([0.1, 0.5], dose="dose").summary_frame()
    sign, exact = (1 if deaths[0] == 0 else -1), BruteForce(data, PRIOR, [(-7, 10), (-6, 42)], 3)
    nodes, weights = np.polynomial.legendre.leggauss(300)
    size, weights = 40 * ((nodes + 1) / 2) ** 2, weights * (nodes + 1)

    def mass(slopes, lowest):
        """Integrate over the intercepts above ``lowest``, and over the slopes."""
        lowest = np.clip(lowest + 0 * slopes, -12, 12)[:, None]
        inner, widths = np.polynomial.legendre.leggauss(150)
        return (
            weights
            @ (exact.density(lowest + (12 - lowest) * (inner + 1) / 2, slopes[:, None]) * (12 - lowest))
            @ widths
        )

    whole = mass(sign * size, -12)
    for p, row in frame.iterrows():
        above = [
            mass(sign * size, special.logit(p) - sign * size * row[end]) / whole
            for end in ("lower", "median", "upper")
        ]
        assert above[::sign] == pytest.approx([0.025, 0.5, 0.975], abs=tolerance)
    assert frame["prob_rising"].iloc[0] == pytest.approx(
        mass(size, -12) / (mass(size, -12) + mass(-size, -12)), abs=tolerance
    )
    assert frame["extrapolated"].tolist() == [sign < 0, False]


@pytest.mark.parametrize(
    "term", ["np.log(mg)", "np.log10(mg / 1000)", "np.log(mg + 3)", "scale(np.log2(mg))"]
)
def test_effective_doses_are_in_the_doses_own_units(term):
    shift = 3 * ("+ 3" in term)
    data = ASSAY.assign(mg=np.exp(ASSAY["dose"]) - shift)
    found = br.BayesLogit(f"deaths ~ {term}", trials="animals").fit(data).effective_dose(0.9, dose="mg")
    logs = br.BayesLogit("deaths ~ dose", trials="animals").fit(data).effective_dose(0.9, dose="dose")
    assert found.conf_int().to_numpy() == pytest.approx(np.exp(logs.conf_int().to_numpy()) - shift, abs=1e-4)


def test_an_effective_dose_at_other_covariates():
    data = pd.concat([ASSAY.assign(sex="f"), ASSAY.assign(sex="m", dose=ASSAY["dose"] * 2 + 1)])
    results = br.BayesLogit("deaths ~ dose * sex", trials="animals", prior=priors.Flat()).fit(data)
    female, male = (results.effective_dose(dose="dose", at={"sex": sex}) for sex in "fm")
    assert male.quantile(0.5).iloc[0] == pytest.approx(2 * female.quantile(0.5).iloc[0] + 1, abs=0.02)
    assert male.sample(5_000, rng=0).median().iloc[0] == pytest.approx(male.quantile(0.5).iloc[0], abs=0.02)
    with pytest.raises(ValueError, match="straight line"):
        br.BayesLogit("deaths ~ dose + I(dose**2)", trials="animals").fit(data).effective_dose(dose="dose")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dummy": True},
        {"at": "mean"},
        {"at": "median"},
        {"method": "eydx", "dummy": True},
        {"method": "eyex"},
    ],
    ids=str,
)
def test_marginal_effects_are_statsmodels_in_large_samples(options):
    formula, data = simulate(3_000, 2, intercept=-1)
    data = data.assign(x0=data["x0"] + 3, x1=(data["x1"] + data["y"] > 0.8) * 1)
    expected = smf.logit(formula, data).fit(disp=False).get_margeff(**options)
    found = br.BayesLogit(formula, prior=priors.Flat()).fit(data).get_margeff(**options)
    assert (np.abs(found.params - expected.margeff) < 0.1 * found.bse).all()
    if not options.get("method"):
        assert found.bse.to_numpy() == pytest.approx(expected.margeff_se, rel=0.06)


def test_a_levels_risk_difference_is_from_the_reference():
    data = pd.DataFrame({"arm": list("abc"), "y": [10, 25, 40], "n": 50})
    found = br.BayesLogit("y ~ arm", trials="n", prior=priors.Flat()).fit(data).get_margeff(dummy=True)
    assert found.params.tolist() == pytest.approx([0.3, 0.6], abs=0.006)


def test_leave_one_out_is_a_ratio_of_evidences(grid):
    expected = [grid.log_evidence - MODEL.fit(ASSAY.drop(index=row)).log_evidence for row in ASSAY.index]
    assert grid.loo().pointwise.tolist() == pytest.approx(expected, abs=1e-4)


def test_the_log_posterior_is_in_the_coefficients_own_units(grid, exact):
    points = np.array([[0.0, 3.0], [2.0, 12.0], [-1.0, 5.0]])
    assert grid.display().log_density(points) == pytest.approx(np.log(exact.density(*points.T)))


def test_no_matrix_of_rows_by_draws_is_held():
    formula, data = simulate(10_000, 3)
    model = br.BayesLogit(formula)
    model.fit(data[:50]).predict(data[:5])
    tracemalloc.start()
    with br.max_threads(2):
        model.fit(data).predict(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000 * 4_000 * 8 / 10


def test_a_difference_of_coefficients_on_the_grid_is_exact():
    """The intercept less the slope is the log odds at a dose of -1."""
    results = br.BayesLogit("deaths ~ dose", trials="animals").fit(br.datasets.bioassay())
    difference = results.contrast("Intercept", "dose")
    shifted = br.BayesLogit("deaths ~ I(dose + 1)", trials="animals").fit(br.datasets.bioassay())
    expected = shifted.summary_frame().iloc[0]
    np.testing.assert_allclose(difference.summary_frame().iloc[0], expected, atol=1e-4 * expected["sd"])
