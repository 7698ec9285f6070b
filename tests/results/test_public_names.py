"""Tab completion offers the names that the manual shows, and no others."""

import re
from dataclasses import fields
from pathlib import Path

import pytest

from tests.support.fits import MODELS, fit

_PAGES = [page for page in (Path(__file__).parents[2] / "docs").glob("*.md") if page.stem != "architecture"]
_CODE = " ".join(
    code for page in _PAGES for code in re.findall(r"```.*?```|`[^`]+`", page.read_text("utf-8"), re.DOTALL)
)


def offered(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


@pytest.mark.parametrize("name", MODELS)
def test_results_and_tables_offer_only_what_the_manual_shows(name):
    results = fit(name)
    table = results.select(results.index[0])
    assert {"summary", "params", "contrast", "plot"} < offered(table) < offered(results)
    assert {"groups", "predict", "loo", "nobs", "log_evidence"} < offered(results)
    assert offered(results) - set(re.findall(r"\w+", _CODE)) == set()
    assert offered(results) & {"quantity", "take", "joint", "options", "outcomes"} == set()


@pytest.mark.parametrize("name", MODELS)
def test_a_model_offers_its_options_and_its_fit(name):
    model = MODELS[name]()
    assert offered(model) == {*(field.name for field in fields(model)), "fit", "prior_only"}
