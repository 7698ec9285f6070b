"""Each decision, for each estimator, against its definition: plain simulation or refits."""

import dataclasses
import warnings

import numpy as np
import pytest
from scipy import stats

import bayesreg as br
from bayesreg import priors
from tests.support.fits import MODELS, data, fit, group, main_table

DRAWS = 60_000
SEVERAL_ROWS = [name for name in MODELS if name != "pooled rate"]
ATOMS = ["point-normal", "npmle"]
WITH_EVIDENCE = [name for name in MODELS if name not in ["empirical", *ATOMS]]


def assert_quantiles(table, draws):
    for level in (0.025, 0.5, 0.975):
        x, error = table.quantile(level).to_numpy(), 0.012 if level == 0.5 else 0.004
        # A table that is itself simulated has its own standard error, beside that of these draws.
        error = np.hypot(error, 4 * np.sqrt(level * (1 - level) / table.joint.effective_draws))
        assert np.all(np.mean(draws < x - 1e-9, axis=0) < level + error)
        assert np.all(np.mean(draws <= x + 1e-9, axis=0) > level - error)


@pytest.mark.parametrize("name", SEVERAL_ROWS)
def test_contrasts(name):
    table = main_table(name)
    (a, b), draws = table.index[[0, -1]], table.sample(DRAWS, 0).to_numpy()
    difference = draws[:, [0]] - draws[:, [-1]]
    found = table.contrast(a, b)
    assert_quantiles(found, difference)
    assert found.params.item() == pytest.approx(
        table.params[a] - table.params[b], abs=1e-4 * difference.std()
    )
    assert found.bse.item() == pytest.approx(difference.std(), rel=0.03)
    if name not in ATOMS:
        assert_quantiles(table.contrast(a, b, "ratio"), draws[:, [0]] / draws[:, [-1]])


@pytest.mark.parametrize("name", ["rates", "proportions"])
@pytest.mark.parametrize("kind", ["difference", "ratio"])
def test_a_hierarchys_contrast_is_exact(name, kind):
    """The reference sums over the whole grid, and integrates one group's density by Gauss-Legendre."""
    table, (nodes, weights) = fit(name).groups, np.polynomial.legendre.leggauss(200)
    rule = table.joint.rule
    kept = rule.weights > 1e-10
    a, b = table.joint.cells()(rule.points[kept])(np.array([2, 3])).parameters
    scale = np.minimum(1e7 / a.min(axis=0), 1)  # SciPy fails on sharper ones, and these are as good as points
    a, b = a * scale, b * scale
    first, second = (
        stats.beta(a[k], b[k]) if name == "proportions" else stats.gamma(a[k], scale=1 / b[k]) for k in (0, 1)
    )
    low, high = second.ppf([[1e-10], [1 - 1e-10]])
    y = low + (high - low) * (nodes[:, None] + 1) / 2
    found = table.contrast(*table.index[[2, 3]], kind)
    x = found.quantile(0.9).item()
    given = weights @ (second.pdf(y) * first.cdf(y + x if kind == "difference" else y * x)) * (high - low) / 2
    assert given @ rule.weights[kept] == pytest.approx(0.9, abs=1e-5)
    assert found.mcse.item() == 0


@pytest.mark.parametrize("name", MODELS)
def test_transforms(name):
    table = main_table(name)
    draws, found = np.arctan(-table.sample(DRAWS, 1).to_numpy()), table.transform(lambda x: np.arctan(-x))
    assert_quantiles(found, draws)
    assert np.all(
        np.abs(found.params - draws.mean(axis=0)) <= 0.02 * draws.std(axis=0) + 3 * found.mcse + 1e-4
    )
    assert found.bse.to_numpy() == pytest.approx(draws.std(axis=0), rel=0.03, abs=1e-3)
    x = draws.mean()
    assert found.cdf(x).to_numpy() == pytest.approx(np.mean(draws <= x, axis=0), abs=0.012)


def test_a_transform_of_a_spike_and_slab_is_exact():
    frame = data("point-normal").set_index("g").sort_index()
    frame["effect"] *= np.arange(10) % 2
    results = br.EmpiricalBayesNormal("effect", se="se", prior="point-normal").fit(frame)
    y, se = frame["effect"].to_numpy()[:, None], frame["se"].to_numpy()[:, None]
    sds = np.array(results.fitted_prior.sds)
    weights = results.fitted_prior.weights * stats.norm.pdf(y, 0, np.hypot(se, sds))
    trust = sds**2 / (sds**2 + se**2)
    mean, square = (np.average(np.exp(k * trust * (y + k * se**2 / 2)), 1, weights) for k in (1, 2))
    found = results.groups.transform(np.exp)
    assert sorted(sds > 0) == [False, True]
    assert found.params.to_numpy() == pytest.approx(mean)
    assert found.bse.to_numpy() == pytest.approx(np.sqrt(square - mean**2))


@pytest.mark.parametrize("name", SEVERAL_ROWS)
def test_ranks_and_discoveries(name):
    table = main_table(name)
    table = table.select(*table.index) if table.unlike else table
    table = table.select("y") if table.row_keys.categories else table  # one share, across the groups
    draws, found = table.sample(DRAWS, 2).to_numpy(), table.ranks()
    assert found["mean"].to_numpy() == pytest.approx(
        stats.rankdata(-draws, axis=1).mean(axis=0), abs=len(table) / 150
    )
    best = draws == draws.max(axis=1, keepdims=True)
    assert found["prob_top"].to_numpy() == pytest.approx(
        (best / best.sum(axis=1)[:, None]).mean(axis=0), abs=0.012
    )
    loss = draws.max(axis=1).mean() - draws.mean(axis=0)
    assert found["expected_loss"].to_numpy() == pytest.approx(loss, abs=0.02 * draws.std())
    threshold = np.quantile(draws, 0.3)
    false, count = np.sort(np.mean(draws <= threshold, axis=0)), table.discoveries(threshold, fdr=0.1).sum()
    assert false[:count].sum() <= 0.105 * count
    assert count == len(table) or false[: count + 1].mean() > 0.095


@pytest.mark.parametrize("name", WITH_EVIDENCE)
def test_leave_one_out_is_a_ratio_of_evidences(name):
    results, frame = fit(name), data(name)
    with warnings.catch_warnings():  # among ten units, reweighting may well be doubtful for one
        warnings.filterwarnings("ignore", "Pareto k", br.AccuracyWarning)
        loo = results.loo(by=group(name))
    keys = frame["g"] if group(name) else frame.index.to_series()
    assert sorted(loo.pointwise.index) == sorted(keys.unique())
    # A linear mixed model's parameters are exact, and its effects are drawn.
    assert (loo.pareto_k is None) == (
        np.isinf(results.diagnostics.effective_draws) and name != "linear mixed"
    )
    assert [loo.elpd, loo.se] == pytest.approx([loo.pointwise.sum(), loo.pointwise.std() * np.sqrt(10)])
    trusted = loo.pointwise if loo.pareto_k is None else loo.pointwise[loo.pareto_k < 0.5]
    for unit in (trusted.idxmin(), trusted.idxmax()):
        expected = results.log_evidence - results.model.fit(frame[keys != unit]).log_evidence
        assert loo.pointwise[unit] == pytest.approx(expected, abs=3e-5 if loo.pareto_k is None else 0.12)


@pytest.mark.parametrize(
    ("name", "given", "options"),
    [
        ("pooled rate", priors.Gamma(shape=30, rate=20), "prior"),
        ("unpooled proportions", priors.Beta(a=9, b=2), "prior"),
        ("rates", priors.Discrete(a=[1, 2], b=[3, 4]), "hyperprior"),
        ("proportions", priors.MeanSpread(spread=priors.HalfNormal(scale=0.1)), "hyperprior"),
        ("pooled shares", priors.Dirichlet({"y": 9, "a": 1, "b": 50}), "prior"),
        ("logit grid", priors.Normal(mean=1, sd=0.1), "prior"),
        ("logit sampled", {"x": priors.Normal(mean=1, sd=0.1)}, "prior"),
        ("logit groups", {"tau": priors.HalfNormal(scale=0.1)}, None),
        ("estimates", priors.HalfNormal(scale=0.1), "tau"),
        ("rows", {"sigma": 2.0, "tau": priors.HalfCauchy(scale=1)}, None),
        ("empirical", "point-normal", "prior"),
        ("npmle", "normal", "prior"),
    ],
)
def test_sensitivity_is_a_refit(name, given, options):
    results, options = fit(name), {options: given} if options else given
    model = dataclasses.replace(results.model, **options)
    expected = model.fit(data(name)).summary_frame().iloc[:, :5]
    found = results.sensitivity(other=given, **options if len(options) == 1 else {})
    for prior in found.index.unique("prior"):
        wanted = results.summary_frame().iloc[:, :5] if prior == "fitted" else expected
        assert found.xs(prior, level="prior").to_numpy() == pytest.approx(wanted.to_numpy(), nan_ok=True)


@pytest.mark.parametrize("name", WITH_EVIDENCE)
def test_the_default_sensitivity_moves_the_estimates_both_ways(name):
    means = fit(name).sensitivity()["mean"].unstack()
    weaker, stronger = means["weaker"] - means["fitted"], means["stronger"] - means["fitted"]
    assert stronger.abs().max() > 0
    if np.isinf(fit(name).diagnostics.effective_draws):
        assert weaker @ stronger < 0


def test_the_default_sensitivity_works_without_events():
    found = br.HierBetaBinomial("y", trials="n").fit({"y": [0, 0, 0], "n": [10, 10, 20]}).sensitivity()
    assert found.loc["mean", "mean"][["weaker", "fitted", "stronger"]].is_monotonic_increasing


def test_sensitivity_of_groups_and_its_refusals():
    results, prior = fit("estimates"), priors.HalfNormal(scale=0.01)
    means = results.sensitivity(lambda each: each.groups, tight=prior)["mean"].unstack()
    assert means["fitted"].to_numpy() == pytest.approx(results.groups.params[means.index].to_numpy())
    assert means["tight"].std() < 0.01
    with pytest.raises(ValueError, match="not se"):
        results.sensitivity(se=1.0)
    with pytest.raises(TypeError, match="a name"):
        results.sensitivity(prior)


def test_shrinkage_is_the_weight_on_the_population():
    frame = data("rates").set_index("g")
    fixed = br.PoissonGamma("y", exposure="n", pooling="none", prior=priors.Gamma(shape=10, rate=20)).fit(
        frame
    )
    known = br.HierNormal("effect", se="se", tau=0.7).fit(frame)
    shares = br.DirichletMultinomial(["y", "a", "b"], pooling="none").fit(frame)
    for results, centre in ((fixed, 0.5), (shares, 1 / 3), (known, known.params["mu"])):
        groups = results.groups.summary_frame()
        moved = results.shrinkage * (centre - groups["raw"])
        assert (groups["raw"] + moved).to_numpy() == pytest.approx(groups["mean"].to_numpy())
    plug_in = br.EmpiricalBayesNormal("effect", se="se", adjust=False).fit(frame)
    assert plug_in.shrinkage.tolist() == pytest.approx(
        (1 / (1 + (plug_in.params["tau"] / frame["se"]) ** 2)).tolist()
    )
    with pytest.raises(AttributeError, match="not weighted means"):
        _ = fit("npmle").shrinkage
    rho, size = fit("proportions").sample(DRAWS, 3)["rho"].to_numpy(), frame["n"].sort_index().to_numpy()
    expected = np.mean(1 / (1 + np.outer(rho / (1 - rho), size)), axis=0)
    assert fit("proportions").shrinkage.to_numpy() == pytest.approx(expected, abs=0.004)


def test_select_keeps_the_joint_posterior():
    groups = fit("estimates").groups
    chosen = groups.select("e", "c")
    assert chosen.summary_frame().to_numpy() == pytest.approx(
        groups.summary_frame().loc[["e", "c"]].to_numpy()
    )
    assert chosen.contrast("c", "e").bse.item() == pytest.approx(groups.contrast("c", "e").bse.item())
    assert chosen.cov_params().loc["c", "e"] == pytest.approx(groups.cov_params().loc["c", "e"], abs=0.002)
    with pytest.raises(ValueError, match="Did you mean 'tau'"):
        fit("estimates").select("taus")


def test_comparisons():
    frame = data("proportions")
    pooled = br.HierBetaBinomial("y", trials="n", group="g", pooling="complete").fit(frame[::-1])
    fits = {"complete": pooled, "none": fit("unpooled proportions"), "partial": fit("proportions")}
    table, factor = br.compare(fits), br.bayes_factor(fits["partial"], pooled)
    assert table["elpd"].is_monotonic_decreasing
    gaps = pooled.loo().pointwise - fits[table.index[0]].loo().pointwise
    assert table.loc["complete", ["elpd_diff", "diff_se"]].tolist() == pytest.approx(
        [gaps.sum(), gaps.std() * 10**0.5]
    )
    assert table["probability"].sum() == pytest.approx(1)
    assert table["probability"]["partial"] / table["probability"]["complete"] == pytest.approx(factor)
    assert np.log(factor) == pytest.approx(fits["partial"].log_evidence - pooled.log_evidence)


def test_an_improper_prior_leaves_the_evidence_out_of_a_comparison():
    flat = br.HierNormal("effect", se="se", group="g").fit(data("estimates"))
    table = br.compare({"flat": flat, "proper": fit("estimates")})
    assert table["elpd"].notna().all()
    assert table["probability"].isna().all()
    assert table["log_evidence"].isna().to_dict() == {"flat": True, "proper": False}


def test_different_data_and_different_units_are_refused():
    results, frame = fit("proportions"), data("proportions")
    for other in (frame[1:], frame.assign(y=frame["y"] + (frame.index == 4))):
        with pytest.raises(br.DataError, match="different data"):
            br.bayes_factor(results, results.model.fit(other))
    by_row = br.HierBetaBinomial("y", trials="n", pooling="complete").fit(frame)
    with pytest.raises(br.DataError, match="different units"):
        br.compare({"groups": results, "rows": by_row})
    with pytest.raises(br.DataError, match="needs data"):
        results.model.prior_only().loo()
