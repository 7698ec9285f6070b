"""A label that another table holds in another type or notation is never a new group."""

import numpy as np
import pandas as pd
import pytest

import bayesreg as br

MODEL = br.HierNormal("y", group="g", sigma=1, tau=1)
DOSES, CODES = np.array([0.1, 0.2, 1.3]), np.array([16_777_217, 20_000_001, 30_000_003])
DATES = pd.date_range("2020-01-01", periods=3)


def table(labels):
    return pd.DataFrame({"g": labels, "y": np.arange(len(labels))})


@pytest.mark.parametrize(
    ("fitted", "retyped"),
    [
        (DOSES, DOSES.astype(np.float32)),
        (DOSES, DOSES.astype(np.float32).astype(float)),
        (DOSES, pd.array(DOSES, "Float32")),
        (DOSES, pd.array(DOSES, "float32[pyarrow]")),
        (CODES, CODES.astype(np.float32)),
        (["01001", "01003", "10001"], ["1001", "1003", "10001"]),
        (["1", "2", "3"], ["1.0", "2.0", "3.0"]),
        (DATES, DATES.strftime("%Y-%m-%dT%H:%M:%S.000")),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_retyped_label_is_refused_in_updates_and_chunks(fitted, retyped, order):
    first, second = [table(fitted), table(retyped)][::order]
    with pytest.raises(br.DataError, match="labels that differ"):
        MODEL.fit(first).update(second)
    with pytest.raises(br.DataError, match="labels that differ"):
        MODEL.fit(iter([first, second]))


def test_a_rounded_label_is_refused_in_predictions():
    with pytest.raises(br.DataError, match="differ from fitted ones"):
        MODEL.fit(table(DOSES)).predict(table(pd.array(DOSES, "Float32")))


@pytest.mark.parametrize(
    ("first", "second", "groups"),
    [
        ([16_777_216.0, 20_000_000.0], [16_777_217.0, 20_000_001.0], 4),
        ([0.5, 1.0], [0.1, 1.0], 3),
        (["01", "1"], ["1", "2"], 3),
        (pd.Categorical(["01", "02"], ["01", "02", "1"]), pd.Categorical(["1"], ["01", "02", "1"]), 3),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_other_labels_stay_apart(first, second, groups, order):
    first, second = [table(first), table(second)][::order]
    assert len(MODEL.fit(first).update(second).groups) == groups
