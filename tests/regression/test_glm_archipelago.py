"""A map of a mainland and many small parts, against dense algebra."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from tests.support.term_covariances import bym2_covariance


def archipelago(sizes):
    """Return the parts and their map, on which each area borders the next and the third after it."""
    parts = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    near = {
        area: part[np.isin(abs(part - area), [1, 3])].tolist() for part in parts for area in part.tolist()
    }
    return parts, near


def test_every_part_is_centred_and_scaled():
    parts, neighbors = archipelago([2, 30, 3, 1, 7, 5, 2, 6, 4, 6])
    rng, count = np.random.default_rng(0), len(neighbors)
    areas = rng.integers(count, size=120)
    y = rng.multivariate_normal(np.zeros(count), bym2_covariance(1, 0.7, parts, neighbors))[areas]
    y += rng.normal(0, 0.5, len(y))
    priors = {"prior": br.priors.Normal(mean=0, sd=2), "tau": 1.0, "sigma": 0.5}
    results = br.BayesGLM("y ~ spatial(area)", neighbors=neighbors, **priors).fit({"y": y, "area": areas})

    phis, weights = special.roots_sh_legendre(40)
    fields = np.array([bym2_covariance(1, phi, parts, neighbors) for phi in phis])
    totals = 4 + fields[:, areas][:, :, areas] + 0.25 * np.eye(len(y))
    heights = np.log(weights) + [stats.multivariate_normal.logpdf(y, cov=total) for total in totals]
    weights = special.softmax(heights)
    assert results.log_evidence == pytest.approx(special.logsumexp(heights), abs=1e-5)
    assert results.params["phi[area]"] == pytest.approx(weights @ phis, abs=1e-5)

    effects = results.effects("area").summary_frame().sort_index()
    means = weights @ np.einsum("pij,pj->pi", fields[:, :, areas], np.linalg.solve(totals, y))
    assert (np.abs(effects["mean"] - means) < 0.07 * effects["sd"]).all()
    assert effects["size"].tolist() == np.bincount(areas, minlength=count).tolist()


def test_thousands_of_parts_cost_no_more_than_their_areas():
    _, neighbors = archipelago([2] * 1_500)
    rng = np.random.default_rng(1)
    field = rng.normal(size=(1_500, 1)) * [1, -1]  # a centred pair, with unit variances
    y = np.sqrt(0.6) * field.ravel() + rng.normal(0, np.sqrt(0.4 + 0.25), 3_000)
    model = br.BayesGLM("y ~ spatial(area)", neighbors=neighbors, tau=1.0, sigma=0.5)
    results = model.fit(pd.DataFrame({"y": y, "area": range(3_000)}))
    assert results.params["phi[area]"] == pytest.approx(0.6, abs=3 * results.bse["phi[area]"])
    assert results.bse["phi[area]"] < 0.03
