"""Summaries print the digits that matter, and users' text stays text in every format."""

import csv
import importlib.metadata
import io
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import bayesreg as br
from bayesreg.report import text as formats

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


def test_the_csv_is_one_rectangle_with_every_row():
    results = br.HierBetaBinomial("tumors", trials="rats", group="experiment").fit(br.datasets.rat_tumors())
    source = results.summary().as_csv()
    assert len({len(row) for row in csv.reader(io.StringIO(source))}) == 1
    table = pd.read_csv(io.StringIO(source)).set_index(["table", "label"])
    assert list(table.columns) == ["mean", "sd", "lower", "median", "upper", "raw", "size"]
    assert table.loc["parameters"].index.tolist() == ["mean", "rho"]
    assert table.loc["experiment"].to_numpy() == pytest.approx(
        results.groups.summary_frame().to_numpy(), rel=6e-4
    )


@pytest.mark.parametrize(
    ("digits", "printed"),
    [(1, ["0.9", "0.3"]), (2, ["0.86", "0.35"]), (6, ["0.857143", "0.349927"])],
)
def test_digits_are_significant_digits(digits, printed):
    """The posterior is Gamma(6, 7), with mean 6 / 7 and sd sqrt(6) / 7."""
    model = br.PoissonGamma("deaths", exposure="people", per=1e5, prior=br.priors.Gamma(shape=3, rate=5))
    results = model.fit(br.datasets.asthma())
    for table in (results, results.select("rate")):
        assert list(table.summary(digits=digits).tables[-1].rows[0][1:3]) == printed
    with pytest.raises(ValueError, match="digits must be a whole number"):
        results.summary(digits=0)


def test_no_estimate_is_printed_outside_its_interval_or_beside_a_point_mass():
    results = br.EmpiricalBayesNormal("effect", se="se", group="school").fit(br.datasets.eight_schools())
    assert results.params["tau"] == 0 < results.conf_int().loc["tau", "lower"]
    table = pd.read_csv(io.StringIO(results.summary().as_csv()), index_col="label")
    assert table["mean"].between(table["lower"], table["upper"]).drop("tau").all()
    assert np.isnan(table.loc["tau", "mean"])
    assert "point mass" not in results.summary().as_text()
    assert "estimated as 0" in results.summary().as_text()


def test_effective_doses_open_with_their_quantiles():
    results = br.BayesLogit("deaths ~ dose", trials="animals").fit(br.datasets.bioassay())
    summary = results.effective_dose([0.1, 0.5], dose="dose").summary()
    assert list(summary.tables[0].header[:4]) == ["p", "[0.025", "median", "0.975]"]
    assert not re.search(r"\b(nan|inf)\b", summary.as_text() + str(results.odds_ratios()))


def test_a_long_label_is_kept_whole():
    label = "The Collaborative Group for the Prevention of Cardiovascular Disease in the Elderly"
    summary = summary_with(label)
    assert all(f"{label} " in found for found in (summary.as_text(), summary.as_latex().replace("}", " ")))


@given(st.floats(-1e6, 1e6), st.floats(1e-5, 1e4), st.floats(0.1, 0.9))
def test_a_forests_numbers_resolve_each_interval(lower, width, share):
    values = np.array([[[lower, lower + share * width, lower + width], [1, 2, 3], [2, 3, 5], [0, 4, 9]]])
    cell = formats.intervals(values)[0][0].replace("\N{MINUS SIGN}", "-")
    estimate, low, high = map(float, re.findall(r"[^ \[\],]+", cell))
    assert [low, estimate, high] == pytest.approx(values[0, 0], rel=0, abs=0.26 * width)


def test_the_version_is_the_installed_one():
    assert br.__version__ == importlib.metadata.version("bayesreg")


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
