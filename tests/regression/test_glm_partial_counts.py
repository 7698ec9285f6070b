"""Suppressed counts, and assays whose controls die too, against brute force."""

import functools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import bayesreg as br
from bayesreg import priors
from tests.support.glm_reference import (
    FAMILIES,
    Grid,
    assert_left_out,
    assert_moments,
    assert_summary,
    log_prior,
    proper_model,
    table,
)

RANGES = {"<3": (0, 2), "withheld": (5, 7)}
COUNTS = ["poisson", "negative-binomial", "logit"]


def withheld(data):
    """Return the table as it is published, and each row's least and greatest count."""
    cells, least, most = data["y"].astype(str), data["y"].copy(), data["y"].copy()
    for text, (low, high) in RANGES.items():
        inside = data["y"].between(low, high)
        cells[inside], least[inside], most[inside] = text, low, high
    return data.assign(y=cells), least.to_numpy(), most.to_numpy()


@pytest.mark.parametrize("name", COUNTS)
def test_a_suppressed_cell_is_the_sum_of_its_counts(name):
    family, (data, least, most) = FAMILIES[name], withheld(table(name))
    assert set(RANGES) < set(data["y"])

    def likelihoods(a, second):
        """The second parameter is the family's own, if it has one, and otherwise a slope."""
        mean = family.mean(a + second * data["x"].to_numpy() * (not family.own))
        law = family.law(mean, data["n"].to_numpy(), np.exp(second))
        return sum(law.pmf(least + k) * (least + k <= most) for k in range(3))

    def log_joint(a, second):
        prior = log_prior(a, log_spread=second) if family.own else log_prior(a, second)
        return np.log(likelihoods(a, second)).sum(axis=1, keepdims=True) + prior

    grid = Grid(log_joint, [0, 0], reach=11)
    model = proper_model(name, "y ~ 1" if family.own else "y ~ x", suppressed=RANGES)
    results, expected = model.fit(data), grid.summary(None, np.exp if family.own else None)
    assert results.nobs == len(data)
    assert_summary(results, expected)
    assert_summary(model.fit(data, method="sample"), expected)
    assert results.log_evidence == pytest.approx(grid.log_evidence, abs=1e-4)
    held_out = -np.log(grid.mass @ (1 / likelihoods(*grid.points).clip(1e-300)))
    assert results.loo().pointwise.to_numpy() == pytest.approx(held_out, abs=1e-4)
    assert results.resid.isna().tolist() == (least < most).tolist()
    assert results.check().units["p_value"].dropna().between(0, 1).all()


@given(st.integers(0, 300), st.integers(0, 60), st.floats(0.01, 100))
def test_one_range_beside_one_count_gives_a_mixture_of_gammas(least, width, exposure):
    model = br.BayesGLM(
        "y ~ 1", family="poisson", exposure="n", suppressed={"*": (least, least + width)}, prior=priors.Flat()
    )
    results, hidden = model.fit({"y": ["*", "20"], "n": [exposure, 1]}), np.arange(least, least + width + 1)
    weights = special.softmax(stats.nbinom.logpmf(hidden, 20, 1 / (1 + exposure)))
    logs = special.digamma(20 + hidden) - np.log1p(exposure)
    variance = weights @ (special.polygamma(1, 20 + hidden) + (logs - weights @ logs) ** 2)
    assert_moments(results, weights @ logs, np.sqrt(variance), 2e-4)


def test_suppressed_cells_as_they_are_held():
    data = withheld(table("poisson"))[0]
    model = FAMILIES["poisson"].model("y ~ x", suppressed=RANGES)
    expected = model.fit(data).summary_frame()
    mixed = [int(cell) if cell.isdigit() else cell for cell in data["y"]]
    for cells in (
        data["y"].astype("category"),
        mixed,
        data["y"].replace({"<3": " < 3", "withheld": "Withheld"}),
    ):
        pd.testing.assert_frame_equal(model.fit(data.assign(y=cells)).summary_frame(), expected)
    pd.testing.assert_frame_equal(model.fit(data[:9]).update(data[9:]).summary_frame(), expected)
    coded = FAMILIES["poisson"].model("y ~ x", suppressed={-1: (0, 2), -2: (5, 7)})
    codes = data["y"].replace({"<3": "-1", "withheld": "-2"}).astype(float)
    pd.testing.assert_frame_equal(coded.fit(data.assign(y=codes)).summary_frame(), expected)
    partitions = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=2)
    pd.testing.assert_frame_equal(model.fit(partitions).summary_frame(), expected, atol=1e-5)


ASSAY = pd.DataFrame({"dose": [0, 0, 0.25, 0.5, 1, 2, 4], "n": 60, "y": [7, 10, 11, 19, 33, 47, 57]})
LINKS = ["logit", "probit", "cloglog"]


def risk(link, dose, a, b, c):
    dose = np.asarray(dose)
    return c + (1 - c) * (dose > 0) * FAMILIES[link].mean(a + b * np.log(np.where(dose > 0, dose, 1)))


@functools.cache
def assay(link, known):
    """Return a fit and its grid, for a background of 0.15 or one under Beta(2, 8)."""

    def log_joint(a, b, log_odds=None):
        c = 0.15 if known else special.expit(log_odds)
        prior = log_prior(a, b) + (0 if known else stats.beta.logpdf(c, 2, 8) + np.log(c * (1 - c)))
        chances = risk(link, ASSAY["dose"], a, b, c)
        return stats.binom.logpmf(ASSAY["y"].to_numpy(), 60, chances).sum(axis=1, keepdims=True) + prior

    model = proper_model(link, "y ~ log(dose)", background=0.15 if known else priors.Beta(a=2, b=8))
    return model.fit(ASSAY), Grid(log_joint, [0, 1, -2][: 3 - known])


@pytest.mark.parametrize(
    ("link", "known"), [("logit", True), ("probit", True), ("logit", False), ("cloglog", False)]
)
def test_a_background_is_a_floor_under_the_curve(link, known):
    results, grid = assay(link, known)
    assert list(results.index) == ["Intercept", "log(dose)", "background"][: 3 - known]
    assert_summary(results, grid.summary(None, None, *[special.expit] * (not known)))
    assert results.log_evidence == pytest.approx(grid.log_evidence, abs=1e-4 if known else 0.05)
    doses, background = [0.0, 0.3, 3][known:], 0.15 if known else special.expit(grid.points[2])
    expected = grid.moments(risk(link, doses, *grid.points[:2], background))
    assert_moments(results.get_prediction({"dose": doses}), *expected)
    chances = risk(link, ASSAY["dose"], *grid.points[:2], background)
    held_out = -np.log(grid.mass @ (1 / stats.binom.pmf(ASSAY["y"].to_numpy(), 60, chances).clip(1e-300)))
    assert_left_out(results, held_out)


def test_a_control_has_the_known_background():
    results = assay("logit", True)[0]
    assert results.predict({"dose": [0]}).item() == pytest.approx(0.15)
    assert results.predictive({"dose": [0], "n": [10]}).pmf(2).item() == pytest.approx(
        stats.binom.pmf(2, 10, 0.15)
    )


@pytest.mark.parametrize(("link", "known"), [("logit", True), ("probit", True), ("cloglog", False)])
def test_effective_doses_are_of_the_extra_risk(link, known):
    results, grid = assay(link, known)
    a, b = (x.ravel() for x in grid.points[:2])
    found = results.effective_dose([0.1, 0.5], dose="dose").summary_frame()
    for p, row in found.iterrows():
        target = optimize.brentq(lambda eta, p=p: FAMILIES[link].mean(eta) - p, -5, 3)
        # A dose is past the effective one where the curve is above p. The grid's cells blur that edge.
        below = [grid.mass @ (a + b * np.log(row[end]) > target) for end in ("lower", "median", "upper")]
        assert below == pytest.approx([0.025, 0.5, 0.975], abs=0.01 if known else 0.04)


def test_effective_doses_by_level_and_their_ratio():
    """So many animals pin the curves down, which leaves the simulated truth as the reference."""
    data = pd.DataFrame({"dose": np.tile([0, 1, 2, 4, 8, 16.0], 2), "form": np.repeat(["salt", "acid"], 6)})
    halfway = data["form"].map({"acid": 3.0, "salt": 6.0})
    data = data.assign(n=10**6, y=np.round(10**6 * risk("probit", data["dose"] / halfway, 0, 1.2, 0.1)))
    results = FAMILIES["probit"].model("y ~ log(dose) + form", background=True).fit(data)
    assert results.params["background"] == pytest.approx(0.1, abs=1e-4)
    halves = results.effective_dose(dose="dose", by="form")
    assert halves.quantile(0.5).to_dict() == pytest.approx({"acid": 3, "salt": 6}, rel=3e-4)
    assert halves.contrast("salt", "acid", kind="ratio").quantile(0.5).item() == pytest.approx(2, rel=3e-4)
    several = results.effective_dose([0.1, 0.9], dose="dose", by="form").quantile(0.5)
    assert several["salt"].to_numpy() == pytest.approx(6 * np.exp(special.ndtri([0.1, 0.9]) / 1.2), rel=5e-4)
    alone = results.effective_dose(dose="dose", at={"form": "salt"})
    assert alone.conf_int().to_numpy()[0] == pytest.approx(halves.conf_int().loc["salt"].to_numpy())


def test_the_logit_estimator_takes_a_background_too():
    found = br.BayesLogit("y ~ log(dose)", trials="n", background=True).fit(ASSAY)
    expected = br.BayesGLM("y ~ log(dose)", family="binomial", trials="n", background=True).fit(ASSAY)
    pd.testing.assert_frame_equal(found.summary_frame(), expected.summary_frame())
