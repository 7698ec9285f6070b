"""Summaries print the digits that matter, and users' text stays text in every format."""

import csv
import io
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import bayesreg as br

MARKUP = st.text("ab <>&\"'\\{}$%#_^~[]*|=+-@,;/", min_size=1, max_size=20).filter(lambda s: s == s.strip())
LATEX_WORDS = {
    "textbackslash": "\\",
    "textasciicircum": "^",
    "textasciitilde": "~",
    "textless": "<",
    "textgreater": ">",
    "textbar": "|",
}


def summary_with(text):
    """The text is the outcome's name, the groups' column, a group's label, and so the first outlier."""
    frame = pd.DataFrame({f"{text}y": [60, 3, 4, 2, 5], f"{text}g": [text, *"1234"], "n": 100})
    model = br.HierBetaBinomial(f"{text}y", trials="n", group=f"{text}g", pooling="none")
    return model.fit(frame).summary()


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags += [] if tag == "span" else [(tag, attrs)]
        self.text += "\n" * (tag != "span")

    def handle_data(self, data):
        self.text += data


@given(MARKUP)
@example("<script>a</script>")
@example("$a$ \\(b\\)")
def test_html_shows_text_and_runs_none(text):
    source = summary_with(text).as_html()
    page = Page(source)
    assert page.tags == Page(summary_with("a").as_html()).tags
    assert {text, f"{text}y", f"{text}g"} <= {line.strip() for line in page.text.splitlines()}
    assert source.count("$") == source.count("<span>$</span>")


@given(MARKUP)
@example("\\input{a} 5% & $_")
def test_latex_shows_text_and_runs_none(text):
    found, plain = summary_with(text).as_latex(), summary_with("a").as_latex()
    assert set(re.findall(r"\\([a-zA-Z]+)", re.sub(r"\\[\W_]", "", found))) <= {
        *re.findall(r"\\(\w+)", plain),
        *LATEX_WORDS,
    }
    bare, plain_bare = (re.sub(r"\\[\W_]", "", source) for source in (found, plain))
    assert [bare.count(special) for special in "&$%#_^~"] == [
        plain_bare.count(special) for special in "&$%#_^~"
    ]
    assert bare.count("{") == bare.count("}")
    token = r"\\([a-z]+)\{\}|\\([#$%&_{}])|\{([\[\]*])\}"
    assert f"{text}y" in re.sub(
        token, lambda match: LATEX_WORDS.get(match[1]) or match[2] or match[3] or "", found
    )


@given(MARKUP)
@example("=1+1")
@example('-a,"b')
def test_csv_holds_text_and_no_formula(text):
    cells = [cell for row in csv.reader(io.StringIO(summary_with(text).as_csv())) for cell in row]
    assert ("'" + text if text[0] in "=+-@" else text) in cells
    assert all(re.fullmatch(r"-[\d.]+", cell) for cell in cells if cell.startswith(("=", "+", "-", "@")))


def test_control_characters_cannot_break_lines_or_colour_a_terminal():
    printed = summary_with("a\nb\x1b[31m\u202e").as_text()
    assert r"a\nb\x1b[31m\u202e" in printed
    assert all(line.isprintable() for line in printed.split("\n"))


def test_checks_escape_their_outliers():
    frame = pd.DataFrame({"y": [60, *[3] * 30], "n": 100}, index=["<b>&_", *range(30)])
    summary = br.HierBetaBinomial("y", trials="n").fit(frame).check().summary()
    assert "&lt;b&gt;&amp;_" in summary.as_html()
    assert r"\textless{}b\textgreater{}\&\_" in summary.as_latex()


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (0, 1e-9), (0, 1e9), (1e7, 1e-2)])
def test_printed_numbers_resolve_the_posterior_at_any_scale(offset, unit):
    schools = br.datasets.eight_schools()
    schools = schools.assign(effect=offset + unit * schools["effect"], se=unit * schools["se"])
    groups = br.HierNormal("effect", se="se", group="school").fit(schools).groups
    printed = pd.read_csv(io.StringIO(groups.summary().as_csv()), index_col="school")
    assert printed.to_numpy() == pytest.approx(
        groups.summary_frame().to_numpy(), rel=0, abs=0.06 * groups.bse.min()
    )


def test_a_long_table_is_abridged_and_counts_print_whole():
    rats = br.datasets.rat_tumors()
    results = br.HierBetaBinomial("tumors", trials="rats", group="experiment").fit(rats)
    assert [row[0] for row in results.summary(max_rows=3).tables[-1].rows] == ["1", "2", "...", "71"]
    assert len(results.summary(max_rows=None).tables[-1].rows) == 71
    assert "\nexperiment " in results.summary().as_text()
    new = results.predictive(rats.tail(1))
    assert list(new.summary().tables[0].rows[0][3:6]) == [
        f"{k:.0f}" for k in np.ravel(new.quantile([0.025, 0.5, 0.975]))
    ]
