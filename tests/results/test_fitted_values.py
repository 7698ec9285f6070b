"""Fitted values and residuals of the normal models, against their closed forms."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from tests.support.fits import GROUPS, ROWS


@pytest.mark.parametrize("group", ["g", None])
def test_estimates_are_shrunk_toward_their_line(group):
    table = GROUPS[::-1].set_axis([5, 5, *range(8)]).assign(x=lambda rows: rows["x"].where(rows["g"] != "e"))
    results = br.HierNormal("effect ~ x", se="se", group=group, tau=0.5).fit(table, missing="drop")
    used = table.dropna()
    variance = used["se"] ** 2 + 0.25
    line = np.polyval(np.polyfit(used["x"], used["effect"], 1, w=variance**-0.5), used["x"])
    expected = (used["effect"] - line) * used["se"] ** 2 / variance
    pd.testing.assert_series_equal(results.resid, expected.rename("resid"))
    assert results.fittedvalues.tolist() == pytest.approx((used["effect"] - expected).tolist())


@pytest.mark.parametrize("prior", ["normal", "point-normal"])
def test_empirical_bayes_rows_have_their_groups_means(prior):
    results = br.EmpiricalBayesNormal("effect", se="se", group="g", prior=prior).fit(GROUPS)
    assert results.fittedvalues.tolist() == pytest.approx(results.groups.params[GROUPS["g"]].tolist())
    assert (results.fittedvalues + results.resid).tolist() == pytest.approx(GROUPS["effect"].tolist())


def test_rows_in_blocks_are_not_kept():
    results = br.HierNormal("effect", group="g").fit([ROWS[:10], ROWS[10:]])
    with pytest.raises(br.DataError, match="in memory"):
        _ = results.resid
