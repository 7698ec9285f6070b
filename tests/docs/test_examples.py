"""The worked examples run as a user would run them, with no warning, and say what they promise."""

import runpy
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.mark.parametrize(
    ("name", "figures", "promised"),
    [
        ("county_rates", 2, ["shrinkage", "above_15", "alike"]),
        ("poll", 1, ["Blue - Red", "West", "P(Blue is ahead)"]),
        ("assay", 2, ["LD50", "No sign of overdispersion", "normal"]),
        ("league_table", 2, ["worst_tenth", "Bayes factor", "expected_loss"]),
        ("meta_analysis", 1, ["I-squared", "elpd", "heavy", r"\begin{tabular}"]),
        ("many_effects", 1, ["npmle", "lfsr", "false sign rate"]),
    ],
)
def test_example(name, figures, promised, tmp_path, monkeypatch, capsys):
    pyplot.switch_backend("agg")
    monkeypatch.setattr(sys, "argv", [name, str(tmp_path)])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    pyplot.close("all")
    printed = capsys.readouterr().out
    assert [words for words in promised if words not in printed] == []
    assert len(list(tmp_path.glob("*.png"))) == figures
