"""Random intercepts against dense integration."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg import priors
from bayesreg.inference.importance import importance_sample
from bayesreg.regression.solvers.one_factor import OneFactor
from tests.support.logit_reference import assert_alike, group_likelihoods, simulate, summarise

WARDS = pd.DataFrame({"ward": list("abcdef"), "y": [0, 3, 9, 1, 14, 0], "n": [12, 20, 18, 25, 15, 2]})
PRIOR = priors.Normal(mean=0, sd=2)
MODEL = br.BayesLogit("y", trials="n", group="ward", prior=PRIOR, tau=priors.HalfNormal(scale=1))


@pytest.fixture(scope="module")
def dense():
    """The posterior of the intercept, tau and each ward's own log odds, which vary along an even grid."""
    intercept, tau, own = np.linspace(-7, 6, 131), np.linspace(0.2, 7, 171), np.linspace(-36, 30, 661)
    normal = stats.norm.pdf(own, intercept[:, None, None], tau[:, None])
    binomial = stats.binom.pmf(WARDS[["y"]], WARDS[["n"]], special.expit(own)) * 0.1
    each = normal @ binomial.T
    density = each.prod(axis=2) * np.outer(stats.norm.pdf(intercept, 0, 2), stats.halfnorm.pdf(tau))
    others = np.einsum("itw,ito->wo", density[..., None] / each, normal)
    return {"intercept": intercept, "tau": tau, "own": own, "density": density, "wards": others * binomial}


@pytest.fixture(scope="module")
def fitted():
    return MODEL.fit(WARDS)


def test_the_grid_against_dense_integration(fitted, dense):
    for axis, name in enumerate(["intercept", "tau"]):
        expected = summarise(dense[name], dense["density"].sum(axis=1 - axis))
        assert fitted.summary_frame().iloc[axis].to_numpy() == pytest.approx(expected, abs=1e-4 * expected[1])
    assert fitted.log_evidence == pytest.approx(np.log(dense["density"].sum() * 0.1 * 0.04), abs=1e-5)


def test_sampling_against_the_grid(fitted):
    assert_alike(MODEL.fit(WARDS, method="sample"), fitted)


def test_groups_and_their_predictions(fitted, dense):
    own = np.array([summarise(dense["own"], mass) for mass in dense["wards"]])
    found = special.logit(fitted.get_prediction(WARDS).quantile([0.025, 0.5, 0.975]).to_numpy())
    assert (np.abs(found - own[:, 2:]) < 0.1 * own[:, [1]]).all()
    assert fitted.groups.params.to_numpy() == pytest.approx(own[:, 0] - fitted.params["Intercept"], abs=0.04)
    together = fitted.groups.sample(20_000, rng=1).add(fitted.sample(20_000, rng=1)["Intercept"], axis=0)
    assert together.std().to_numpy() == pytest.approx(own[:, 1], rel=0.03)


def test_unseen_groups(fitted):
    table = fitted.get_prediction({"ward": ["c", "x", "x", "y", None]})
    assert table.summary_frame()["new_group"].tolist() == [False, True, True, True, True]
    draws = table.sample(500, rng=0)
    assert draws[1].equals(draws[2])
    assert not draws[1].equals(draws[3])
    tau = fitted.summary_frame().loc["tau"]
    assert fitted.new_group.bse.iloc[0] == pytest.approx(np.hypot(tau["mean"], tau["sd"]), rel=0.03)


@pytest.mark.parametrize("tau", [0.05, 1.0, 12.0])
def test_each_intercept_is_integrated_out_for_any_spread(tau):
    pinned = priors.Normal(mean=-1, sd=1e-7)
    results = br.BayesLogit("y", trials="n", group="ward", prior=pinned, tau=tau).fit(WARDS)
    b = np.linspace(-9 * tau, 9 * tau, 40_001)[:, None]
    each = group_likelihoods(WARDS["y"], WARDS["n"], -1, tau, b).sum(axis=0) * (b[1] - b[0])
    assert results.log_evidence == pytest.approx(np.log(each).sum(), abs=1e-5)


def test_leave_one_group_out(fitted):
    expected = [fitted.log_evidence - MODEL.fit(WARDS.drop(index=row)).log_evidence for row in (0, 4)]
    assert fitted.loo(by="ward").pointwise[["a", "e"]].tolist() == pytest.approx(expected, abs=1e-4)


def test_the_sparse_sampler_against_importance_sampling_of_the_integrated_likelihood():
    formula, data = simulate(120, 2)
    results = br.BayesLogit(formula, group="g").fit(data.assign(g=np.arange(120) % 6))
    density = OneFactor.of(results._posterior.density)
    with np.errstate(all="ignore"):
        drawn = importance_sample(density.log_density, density.mode, np.random.default_rng(0))
    assert (np.abs(drawn.weights @ density.values(drawn.points) - results.params) < 0.09 * results.bse).all()
    assert drawn.log_integral == pytest.approx(results.log_evidence, abs=0.05)


def test_single_trials_in_any_order_are_their_counts():
    rows = WARDS.loc[WARDS.index.repeat(WARDS["n"])]
    rows = rows.assign(y=rows.groupby("ward").cumcount() < rows["y"], x=1e-9 * np.arange(len(rows)))
    model = br.BayesLogit("y ~ offset(x)", group="ward", prior=PRIOR, tau=MODEL.tau)
    found = model.fit(rows.sample(frac=1, random_state=0)).summary_frame().to_numpy()
    assert found == pytest.approx(MODEL.fit(WARDS).summary_frame().to_numpy(), abs=1e-5)


def test_spreads_that_cannot_be_learnt():
    with pytest.raises(br.DataError, match="two trials"):
        br.BayesLogit("y", group="g").fit({"y": [0, 1, 1], "g": [1, 2, 3]})
    with pytest.raises(br.ImproperError, match="flat prior on tau"):
        br.BayesLogit("y", trials="n", group="ward", tau=priors.Flat()).fit(WARDS[:2])


def test_unlabelled_rows_are_alike_but_apart(fitted):
    table = fitted.get_prediction({"ward": [None, None, "z", "z"]})
    assert table.params.nunique() == 1
    correlation = table.sample(2_000, rng=0).corr().to_numpy()
    assert correlation[0, 1] < 0.6
    assert correlation[2, 3] == pytest.approx(1)


def test_without_effects_a_prediction_is_the_median_groups(fitted):
    found = fitted.get_prediction({"ward": ["e"]}, effects=False).quantile(0.5).iloc[0]
    assert found == pytest.approx(special.expit(fitted.quantile(0.5)["Intercept"]), abs=0.005)
