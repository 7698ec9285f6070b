"""Shares are contrasted and ranked within each group."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesreg as br
from bayesreg import priors
from tests.support.fits import fit

POLL = pd.DataFrame({"region": ["N", "S", "W"], "yes": [60, 20, 7], "no": [40, 45, 5], "unsure": [10, 30, 6]})
MODEL = br.DirichletMultinomial(["yes", "no", "unsure"], group="region", prior=priors.Dirichlet(1))


def test_two_categories_give_a_row_for_each_group():
    groups, yes, no = MODEL.fit(POLL).groups, POLL["yes"] + 1, POLL["no"] + 1
    lead = groups.contrast("yes", "no")
    assert lead.index.tolist() == ["N", "S", "W"]
    assert lead.sf(0).tolist() == pytest.approx(stats.beta.sf(0.5, yes, no).tolist(), abs=1e-6)
    ratio = groups.contrast("yes", "no", kind="ratio").quantile(0.1)
    assert ratio.tolist() == pytest.approx(stats.betaprime.ppf(0.1, yes, no).tolist(), rel=1e-5)
    assert groups.contrast(("S", "yes"), ("S", "no")).params.iloc[0] == pytest.approx(lead.params["S"])
    assert lead.average([1, 1, 2]).params.iloc[0] == pytest.approx(lead.params @ [0.25, 0.25, 0.5])


def test_two_groups_give_a_row_for_each_category():
    gap = MODEL.fit(POLL).groups.contrast("N", "W").params
    assert gap.to_dict() == pytest.approx(
        {"yes": 61 / 113 - 8 / 21, "no": 41 / 113 - 6 / 21, "unsure": 11 / 113 - 7 / 21}
    )


def test_pooled_shares_and_their_predictions_are_contrasted_jointly():
    results = fit("shares")
    draws = results.groups.sample(40_000, rng=0)
    leads = draws.xs("y", axis=1, level=-1) - draws.xs("a", axis=1, level=-1)
    found = results.groups.contrast("y", "a")
    assert found.sf(0).to_dict() == pytest.approx((leads > 0).mean().to_dict(), abs=0.015)
    new = pd.DataFrame({"g": ["c", "d", "c"]}, index=[5, 5, 6])
    predicted = results.get_prediction(new).contrast("y", "a")
    assert predicted.params.tolist() == pytest.approx(found.params[["c", "d", "c"]].tolist(), abs=1e-3)
    assert predicted.average(by="g").index.tolist() == ["c", "d"]


def test_ranks_are_within_groups_unless_one_category_is_selected():
    groups, rng = MODEL.fit(POLL).groups, np.random.default_rng(0)
    draws = np.stack([rng.dirichlet(row + 1, 100_000) for row in POLL.iloc[:, 1:].to_numpy()], axis=1)
    ranks = groups.ranks()
    assert ranks.index.equals(groups.index)
    assert ranks["mean"].tolist() == pytest.approx(stats.rankdata(-draws, axis=2).mean(0).ravel(), abs=0.015)
    loss = draws.max(axis=2, keepdims=True) - draws
    assert ranks["expected_loss"].tolist() == pytest.approx(loss.mean(0).ravel(), abs=0.003)
    across = groups.select("yes").ranks()["prob_top"]
    assert across.tolist() == pytest.approx(np.bincount(draws[..., 0].argmax(1)) / 1e5, abs=0.01)
    ragged = groups.select(("W", "no"), "N", ("W", "yes")).ranks()["prob_top"]
    assert ragged[("W", "yes")] == pytest.approx(stats.beta.sf(0.5, 8, 6), abs=0.01)


def test_mistaken_labels():
    groups = MODEL.fit(POLL).groups
    with pytest.raises(ValueError, match="Did you mean 'unsure'"):
        groups.contrast("yes", "unsur")
    with pytest.raises(ValueError, match=r"\('S', 'yes'\) have no partner"):
        groups.select("N", ("S", "yes")).contrast("yes", "no")
    with pytest.raises(ValueError, match="from 1 to the 3 rows"):
        groups.ranks(top=4)


def test_a_row_with_a_gap_has_no_lead():
    new = POLL.assign(yes=[60, None, 7])
    lead = MODEL.fit(POLL, missing="drop").predictive(new).contrast("yes", "no").summary_frame()
    assert lead.loc[1].isna().all()
    assert lead.loc[0, "mean"] == pytest.approx(110 * 20 / 113)
