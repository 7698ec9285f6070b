import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesreg as br
from tests.support.fits import MODELS, fit, main_table


@pytest.mark.parametrize("name", MODELS)
def test_the_tree_holds_the_posterior(name):
    tree, table = fit(name).to_datatree(), main_table(name)
    assert set(tree.children) == {"posterior", "log_likelihood", "posterior_predictive", "observed_data"}
    posterior = tree["posterior"].to_dataset()
    assert (posterior.sizes["chain"], posterior.sizes["draw"]) == (4, 1_000)
    draws = posterior["groups"] if "groups" in posterior else posterior.to_dataarray()
    means = draws.mean(["chain", "draw"]).to_numpy()
    assert np.all(np.abs(means - table.params) <= 0.08 * table.bse + 1e-9)


def test_the_draws_of_all_variables_belong_together():
    tree = fit("estimates").to_datatree()
    mu, tau, groups = (tree["posterior"][name].to_numpy() for name in ("mu", "tau", "groups"))
    raw, se = fit("estimates").groups.summary_frame()[["raw", "se"]].to_numpy().T
    mu, total = mu[..., None], tau[..., None] ** 2 + se**2
    expected = -0.5 * ((raw - mu) ** 2 / total + np.log(2 * np.pi * total))
    assert tree["log_likelihood"]["effect"].to_numpy() == pytest.approx(expected)
    weight = se**2 / total
    scores = (groups - raw - weight * (mu - raw)) / (se * np.sqrt(1 - weight))
    assert [scores.mean(), scores.std()] == pytest.approx([0, 1], abs=0.02)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
@pytest.mark.parametrize(
    "name", ["pooled rate", "proportions", "shares", "logit sampled", "rows", "empirical"]
)
def test_arviz_agrees(name):
    az = pytest.importorskip("arviz", minversion="1.0")
    results = fit(name)
    warnings.filterwarnings("ignore", "Pareto k", br.AccuracyWarning)  # such units are left out below
    tree, loo = results.to_datatree(), results.loo()
    summary = az.summary(tree, round_to="none")
    assert (summary["r_hat"] < 1.01).all()
    assert (summary["ess_bulk"] > 3_000).all()
    means = results.sample(100_000, 1).mean()  # empirical Bayes reports its estimates as params, not these
    assert np.all(np.abs(summary["mean"].loc[results.index] - means) < 0.08 * results.bse)
    theirs = az.loo(tree, pointwise=True)
    trusted = theirs.pareto_k.to_numpy() < 0.5
    assert trusted.sum() >= 4
    assert theirs.elpd_i.to_numpy()[trusted] == pytest.approx(loo.pointwise.to_numpy()[trusted], abs=0.15)


@pytest.mark.parametrize("name", ["pooled shares", "shares"])
def test_replicated_shares_keep_their_totals(name):
    tree = fit(name).to_datatree(draws=20)
    (observed,), (replicates,) = (
        tree[part].data_vars.values() for part in ("observed_data", "posterior_predictive")
    )
    totals = observed.to_numpy().reshape(10, 3).sum(axis=1)
    assert (replicates.to_numpy().reshape(-1, 10, 3).sum(axis=2) == totals).all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MODELS)
def test_arviz_takes_every_fit(name):
    az = pytest.importorskip("arviz", minversion="1.0")
    tree = fit(name).to_datatree(draws=100)
    assert az.summary(tree, kind="stats")["mean"].notna().all()
    (log_likelihood,) = tree["log_likelihood"].data_vars.values()
    in_sample = (special.logsumexp(log_likelihood, axis=(0, 1)) - np.log(400)).sum()
    assert in_sample - 30 < az.loo(tree).elpd < in_sample + 1e-6


def test_arviz_takes_the_prior_alone():
    az = pytest.importorskip("arviz", minversion="1.0")
    results = MODELS["pooled rate"]().prior_only()
    assert az.summary(results.to_datatree(), group="prior", round_to="none")["mean"].item() == pytest.approx(
        0.5, abs=0.03
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("package", "write", "options"),
    [("h5netcdf", "to_netcdf", {"engine": "h5netcdf"}), ("zarr", "to_zarr", {})],
)
@pytest.mark.parametrize("name", ["proportions", "shares", "rows"])
def test_the_tree_survives_a_file(name, package, write, options, tmp_path):
    pytest.importorskip(package)
    tree = fit(name).to_datatree(draws=10)
    getattr(tree, write)(tmp_path / "tree", **options)
    with pytest.importorskip("xarray").open_datatree(tmp_path / "tree", engine=package) as read:
        assert read.load().equals(tree)


@pytest.mark.parametrize(
    ("name", "kind"), [("rates", "i"), ("shares", "i"), ("logit grid", "i"), ("rows", "f")]
)
def test_counts_are_integers(name, kind):
    tree = fit(name).to_datatree(draws=10)
    parts = tree["observed_data"], tree["posterior_predictive"]
    assert [values.dtype.kind for part in parts for values in part.data_vars.values()] == [kind, kind]


def test_awkward_names_survive():
    x = np.linspace(1, 2, 12)
    frame = pd.DataFrame(
        {"a/b": np.sin(9 * x), "draw": x, "site": list("pq") * 6, "year": np.arange(12) // 2}
    )
    results = br.HierNormal("`a/b` ~ draw + I(1 / draw)", se=0.3, group=["site", "year"]).fit(frame)
    tree = results.to_datatree(draws=10)
    assert len(tree["posterior"].data_vars) == 5
    assert tree["posterior"]["group_label"].to_numpy()[0] == "p, 0"
    assert special.logsumexp(tree["log_likelihood"]["a|b"]) < np.inf


def test_limits_and_a_missing_extra(monkeypatch):
    with pytest.raises(ValueError, match="past the limit"):
        fit("proportions").to_datatree(draws=10**8)
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(ImportError, match=r"bayesreg\[xarray\]"):
        fit("proportions").to_datatree()
