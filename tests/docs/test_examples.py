"""The worked examples run as a user would run them, say what they promise, and draw the gallery."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

DOCS = Path(__file__).parents[2] / "docs"
GALLERY = (DOCS / "gallery.md").read_text(encoding="utf-8")
PROMISED = {
    "assay": ["LD50", "Standard / Compound A", "No sign of overdispersion"],
    "county_rates": ["shrinkage", "alike", "county,mean,sd,lower,median,upper"],
    "disease_map": ["phi[district]", "raised risk"],
    "league_table": ["in_worst_three", "Bayes factor", "expected_loss"],
    "lectures": [
        "is 0.980",
        "is 0.929",
        "mean is 0.857",
        "mean is 1.320",
        "leads) = 0.846",
        "Simulated mice",
    ],
    "many_effects": ["lfsr", "false sign rate"],
    "meta_analysis": ["Q = 152.2", "elpd", "heavy", r"\begin{tabular}"],
    "poll": ["Design effect", "Yes - No", "P(Yes is ahead)"],
    "poll_average": ["tau[date]", "2024-11-04", "House effects"],
    "poststratified_poll": ["Post-stratified", "majority"],
    "tour": [
        f"{name} Results"
        for name in (
            *("PoissonGamma", "HierBetaBinomial", "DirichletMultinomial", "HierNormal"),
            *("EmpiricalBayesNormal", "BayesLogit", "BayesGLM"),
        )
    ],
}


def in_gallery(name):
    """Return the figures of the sections that link to an example."""
    sections = (part for part in GALLERY.split("\n## ") if f"examples/{name}.py" in part)
    return {figure for part in sections for figure in re.findall(r"gallery/(\w+\.png)", part)}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.stem, marks=[pytest.mark.slow] * (path.stem != "tour"))
        for path in sorted(DOCS.glob("examples/*.py"))
    ],
)
def test_example(name, tmp_path, monkeypatch, capsys):
    pyplot.switch_backend("agg")
    monkeypatch.setattr(sys, "argv", [name, str(tmp_path)])
    runpy.run_path(str(DOCS / "examples" / f"{name}.py"), run_name="__main__")
    pyplot.close("all")
    printed = capsys.readouterr().out
    assert [words for words in PROMISED[name] if words not in printed] == []
    assert {path.name for path in tmp_path.glob("*.png")} == in_gallery(name)
