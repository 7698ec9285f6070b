"""What the default prior on tau depends on, and where there is none."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br
from tests.normal.test_hier_normal import nested_rows, raw_rows


@pytest.mark.parametrize(("formula", "count"), [("y", 2), ("y", 3), ("y ~ x", 4)])
@pytest.mark.parametrize("worthless", [1, 10])
def test_worthless_studies_change_nothing(formula, count, worthless):
    rng, model = np.random.default_rng(0), br.HierNormal(formula, se="se")
    se = np.r_[np.full(count, 0.1), np.full(worthless, 1e3)]
    table = pd.DataFrame({"y": rng.normal(0, np.hypot(se, 0.1)), "se": se, "x": rng.normal(size=len(se))})
    pd.testing.assert_frame_equal(model.fit(table).conf_int(), model.fit(table[:count]).conf_int(), rtol=1e-3)


@pytest.mark.parametrize("options", [{"group": "g"}, {"se": "se"}, {"se": "se", "nested_in": "region"}])
def test_a_steep_covariate_is_not_taken_for_spread(options):
    model, table = br.HierNormal("y ~ x", **options), nested_rows()
    steep, level = (model.fit(rows).conf_int().drop("x") for rows in (table.eval("y = y + 1000 * x"), table))
    pd.testing.assert_frame_equal(steep, level, rtol=1e-4)


def test_a_small_region_that_differs_sets_the_scale_between_regions():
    table = {"y": np.r_[np.random.default_rng(0).normal(size=300), 100], "region": ["a"] * 300 + ["b"]}
    results = br.HierNormal("y", se=0.5, nested_in="region").fit(table)
    assert results.display().priors["tau[region]"].scale == pytest.approx(4 * 100 / 2**0.5, rel=0.01)


@pytest.mark.parametrize(
    ("formula", "options", "table"),
    [
        ("y", {"se": 1}, {"y": [1.0]}),
        ("y", {"se": "se"}, {"y": [1.0, 2], "se": [1, np.inf]}),
        ("y", {"group": "g"}, raw_rows([30])),
        ("y ~ z", {"group": "g"}, raw_rows([9, 9])),
        ("y ~ C(g)", {"group": "g"}, raw_rows([9] * 4)),
        ("y", {"se": "se", "nested_in": "region"}, nested_rows().assign(region="a")),
        ("y ~ region", {"se": "se", "nested_in": "region"}, nested_rows()),
    ],
)
def test_a_level_that_shows_no_spread_has_no_default(formula, options, table):
    with pytest.raises(br.ImproperError, match=r"no default prior on tau.*Give tau a number, or a prior"):
        br.HierNormal(formula, **options).fit(table)
    for tau in (1, br.priors.HalfNormal(scale=1)):
        assert np.isfinite(br.HierNormal(formula, tau=tau, **options).fit(table).conf_int()).all(axis=None)
