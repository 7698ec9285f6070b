"""Effect sizes against metafor's escalc and conv.wald, and the inputs that are refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import bayesreg as br
from bayesreg import effect_sizes as es

# An empty cell in each place, and last a trial in which everybody had the event.
TABLES = [4, 0, 12, 7, 0, 9], [123, 22, 12, 40, 15, 9], [11, 3, 8, 0, 0, 14], [139, 21, 13, 44, 45, 14]
MEANS = [55, 1.2, -3], [47, 0.4, 0], [155, 2, 900], [75, 0.1, -2.5], [64, 0.7, 2], [156, 2, 40]


@pytest.mark.parametrize(
    ("function", "arguments", "effect", "se"),
    [
        (
            es.log_odds_ratio,
            TABLES,
            [-0.938694141, -2.14165473, 2.78355775, 2.99199395, 0, 0],
            [0.597599324, 1.54408963, 1.54255154, 1.47839643, np.inf, np.inf],
        ),
        (
            es.log_risk_ratio,
            TABLES,
            [-0.889311334, -1.99036191, 0.459770453, 2.80114062, 0, -0.0173917427],
            [0.570600355, 1.48215434, 0.222025698, 1.44454867, np.inf, 0.0869598095],
        ),
        (
            es.risk_difference,
            TABLES,
            [-0.0466163654, -0.137351779, 0.354395604, 0.171815718, 0.0203804348, -0.0166666667],
            [0.0279297094, 0.083699381, 0.141003405, 0.0623670446, 0.0461065756, 0.083055091],
        ),
        (
            es.log_rate_ratio,
            ([9, 0, 5, 0], [413, 120.5, 3, 1], [19, 4, 0, 0], [398, 131, 2, 9]),
            [-0.78420999, -2.11367701, 1.99243016, 0],
            [0.404651319, 1.49071198, 1.47709789, np.inf],
        ),
        (es.mean_difference, MEANS, [-20, 1.1, -0.5], [6.36459136, 0.570087713, 0.316227766]),
        (es.hedges_g, MEANS, [-0.355169641, 1.0886194, -1.22507204], [0.114300812, 1.07151133, 0.164040878]),
        (es.fisher_z, ([0.3, -0.95], [50, 5]), [0.309519604, -1.83178082], [0.145864991, 0.707106781]),
        (
            es.logit_proportion,
            ([0, 7, 5], [20, 31, 5]),
            [-3.71357207, -1.23214368, 2.39789527],
            [1.43135617, 0.429562346, 1.47709789],
        ),
        (
            es.log_ratio,
            ([0.8, 2.1], [0.64, 1.1], [1, 4], 0.1),
            [-0.223143551, 0.741937345],
            [0.135661647, 0.392431326],
        ),
    ],
)
def test_the_values_are_metafors(function, arguments, effect, se):
    assert_allclose(function(*arguments)[["effect", "se"]].T, [effect, se], rtol=1e-8)


@given(st.tuples(*[st.integers(0, 5)] * 4).filter(lambda t: t[0] + t[1] and t[2] + t[3]))
def test_swapping_the_arms_or_the_outcomes_changes_only_the_sign(cells):
    a, b, c, d = cells
    for function in (es.log_odds_ratio, es.risk_difference):
        found = function(a, a + b, c, c + d)
        for swapped in (function(c, c + d, a, a + b), function(b, a + b, d, c + d)):
            assert_allclose(swapped * [-1, 1], found, atol=1e-12)


def test_hedges_g_is_unbiased_in_small_samples():
    treated, control = np.random.default_rng(0).normal([[[1]], [[0]]], 1, (2, 4, 100_000))
    arms = [value for arm in (treated, control) for value in (arm.mean(0), arm.std(0, ddof=1), 4)]
    assert es.hedges_g(*arms)["effect"].mean() == pytest.approx(1, abs=0.01)


def test_columns_as_people_hold_them():
    clean = es.logit_proportion([3, 5, 0], [10, 20, 30])
    events = pd.Series([3, 5, 0], list("abc"), dtype="Int8")
    found = es.logit_proportion(events, pd.Series(["30", " 10", "20"], list("cab")))
    pd.testing.assert_frame_equal(found, clean.set_axis(list("abc")))
    pd.testing.assert_frame_equal(es.logit_proportion(pl.Series([3, 5, 0]), (10.0, 20.0, 30.0)), clean)
    assert es.logit_proportion(events.set_axis([1, 1, 2]), 30).index.tolist() == [1, 1, 2]
    assert es.logit_proportion([], []).shape == (0, 2)


def test_a_gap_keeps_its_row():
    found = es.log_odds_ratio(pd.Series([4, None, 2], dtype="Int64"), [123, 9, None], 11, 139)
    assert found.isna().all(axis=1).tolist() == [False, True, True]
    assert found.loc[0, "effect"] == pytest.approx(-0.938694141)


def test_a_trial_without_events_has_no_weight():
    model, sizes = br.HierNormal("effect", se="se", tau=0.3), es.log_odds_ratio(*TABLES)
    assert_allclose(model.fit(sizes).summary_frame(), model.fit(sizes[:4]).summary_frame())


@pytest.mark.parametrize(
    ("function", "good", "bad", "message"),
    [
        (es.log_odds_ratio, (1, 9, 1, 9), (10, 9, 1, 9), "'events' cannot exceed"),
        (es.log_risk_ratio, (1, 9, 1, 9), (1, 9, -1, 9), "'control_events' cannot be negative"),
        (es.risk_difference, (1, 9, 1, 9), (0.25, 9, 1, 9), "whole counts"),
        (es.logit_proportion, (1, 9), (0, 0), "'n' must be above 0"),
        (es.logit_proportion, (1, 9), ("NR", 9), "must hold numbers"),
        (es.log_rate_ratio, (1, 9, 1, 9), (1, 9, 1, 0), "'control_time' must be above 0"),
        (es.mean_difference, (1, 1, 9) * 2, (1, -1, 9) * 2, "'sd' cannot be negative"),
        (es.mean_difference, (1, 1, 9) * 2, (np.inf, 1, 9) * 2, "must be finite"),
        (es.mean_difference, (1, 1, 9) * 2, (1, 1, 0) * 2, "1 or more"),
        (es.hedges_g, (1, 1, 9) * 2, (1, 0, 9) * 2, "no spread"),
        (es.hedges_g, (1, 1, 9) * 2, (1, 1, 1) * 2, "4 or more"),
        (es.fisher_z, (0.5, 9), (1.2, 9), "between -1 and 1"),
        (es.fisher_z, (0.5, 9), (0.5, 3), "above 3"),
        (es.log_ratio, (1, 0.5, 2), (-0.2, -0.4, 0.1), "not their logarithms"),
        (es.log_ratio, (1, 0.5, 2), (1, 2, 0.5), "less than 'upper'"),
        (es.log_ratio, (1, 0.5, 2), (3, 0.5, 2), "must lie between"),
    ],
)
def test_impossible_inputs_name_the_row(function, good, bad, message):
    columns = [pd.Series(pair, ["fine", "wrong"]) for pair in zip(good, bad, strict=True)]
    with pytest.raises(br.DataError, match=f"{message}.*in row 'wrong'|in row 'wrong'.*{message}") as error:
        function(*columns)
    assert "'fine'" not in str(error.value)


def test_columns_that_do_not_line_up_are_refused():
    with pytest.raises(br.DataError, match=r"do not match.*'c'"):
        es.fisher_z(pd.Series([0.1, 0.2], ["a", "b"]), pd.Series([9, 9], ["a", "c"]))
    with pytest.raises(br.DataError, match="lengths"):
        es.fisher_z([0.1, 0.2], [9])
    with pytest.raises(TypeError, match="column of numbers"):
        es.fisher_z("r", "n")


def test_a_lopsided_interval_warns():
    with pytest.warns(br.DataWarning, match="misprint"):
        es.log_ratio(0.8, 0.64, 10)
