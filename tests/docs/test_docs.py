"""Every code block of the manual, and every docstring example, runs as written."""

import doctest
import importlib.util
import pkgutil
import re
from pathlib import Path

import pytest
from matplotlib import pyplot

import bayesreg
import bayesreg_kernels

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "benchmarks/README.md"]
MODULES = [
    module.name
    for package in (bayesreg, bayesreg_kernels)
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + ".")
    if ">>>" in Path(importlib.util.find_spec(module.name).origin).read_text(encoding="utf-8")
]


@pytest.fixture(autouse=True)
def _close_figures():
    """An example may open a figure, which later tests must not find."""
    yield
    pyplot.close("all")


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.exists() and blocks(page, "python")], ids=lambda page: page.name
)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("Agg")
    namespace = {"__name__": "manual"}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), namespace)
    assert "br" in namespace


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!http)([\w./-]+)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")
    ):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(
                r"^#+ (.*)", (page.parent / target).read_text(encoding="utf-8"), re.MULTILINE
            )
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_readme_shows_the_summary_that_its_example_prints(capsys):
    exec(blocks(ROOT / "README.md", "python")[0], {})
    printed = [line.rstrip() for line in capsys.readouterr().out.splitlines()]
    assert printed == blocks(ROOT / "README.md", "text")[0].splitlines()


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples(name):
    outcome = doctest.testmod(importlib.import_module(name), optionflags=doctest.NORMALIZE_WHITESPACE)
    assert outcome.attempted > 0
    assert outcome.failed == 0


def test_results_are_kept_as_the_manual_says(tmp_path, monkeypatch):
    """The block is marked "py" and run here, since it needs an optional package."""
    pytest.importorskip("h5netcdf")
    monkeypatch.chdir(tmp_path)
    page, namespace = ROOT / "docs/results.md", {}
    exec(blocks(page, "python")[0] + blocks(page, "py")[0], namespace)
    with namespace["kept"] as kept:
        assert kept.attrs["bayesreg"] == bayesreg.__version__
        assert kept.load().identical(namespace["tree"])
        means = kept["posterior"]["groups"].mean(["chain", "draw"]).to_series()
    assert means.to_dict() == pytest.approx(namespace["groups"].params.to_dict(), abs=0.005)
