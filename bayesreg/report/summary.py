"""The printed summary, built on statsmodels' tables."""

import csv
import io
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice, zip_longest
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.report import text

_WIDTH = 78
_ABSENT = "A mean or sd that does not exist is not shown. The quantiles always exist."
_OUTSIDE = (
    "A mean is not shown where it lies outside its interval; read the median. summary_frame() has both."
)


@dataclass(frozen=True)
class Section:
    """One table of a summary, as unescaped text. The first cell of a row is its label.

    If some rows are left out, ``whole`` gives them all. ``notes`` explain cells that are left empty.
    """

    rows: Sequence[Sequence[str]]
    header: Sequence[str] | None = None
    whole: Callable[[], Section] | None = None
    notes: Sequence[str] = ()

    def abridged(self, head: int, whole: Callable[[], Section]) -> Section:
        """Return the table with a line of dots after its first rows, where others are left out."""
        dots = ["..."] * len(self.rows[0])
        return replace(self, rows=[*self.rows[:head], dots, *self.rows[head:]], whole=whole)

    def titled(self, title: str) -> Section:
        """Return the table with a heading over its labels."""
        return replace(self, header=[title, *(self.header or ())[1:]])

    def simple_table(self, escape: Callable[[str], str], **formats: Any) -> Any:
        """Return the table as statsmodels holds it, with every cell escaped."""
        from statsmodels.iolib.table import SimpleTable

        rows = [[escape(cell) for cell in row] for row in self.rows]
        header = None if self.header is None else [escape(cell) for cell in self.header]
        table = SimpleTable(
            [row[1:] for row in rows], header and header[1:], [row[0] for row in rows], **formats
        )
        if header:
            table[0][0].data, table[0][0].datatype = header[0], "stub"
        return table

    @property
    def _aligns(self) -> str:
        """Values go to the right. Without a header, every other column holds labels."""
        return "r" if self.header else "rl"

    def _widths(self) -> list[int]:
        columns = zip(*([self.header] if self.header else []), *self.rows, strict=True)
        return [max(map(len, column)) for column in columns]

    @property
    def width(self) -> int:
        """The fewest characters that a line of the table needs."""
        return sum(self._widths()) + 2 * (len(self.rows[0]) - 1)

    def as_text(self, width: int = 0) -> str:
        """Return the table as plain text, stretched to ``width``."""
        widths = self._widths()
        stretched = range(1, len(widths), 1 if self.header else 2)
        for extra in range(width - self.width):
            widths[stretched[extra % len(stretched)]] += 1
        # Cells that come padded spare the table a slow pass to measure them.
        pads = [
            str.ljust,
            *islice(cycle({"l": str.ljust, "r": str.rjust}[side] for side in self._aligns), len(widths) - 1),
        ]
        header, *rows = (
            [pad(cell, n) for pad, cell, n in zip(pads, row, widths, strict=False)]
            for row in (self.header or (), *self.rows)
        )
        formats = {"colsep": "  ", "colwidths": 0, "table_dec_below": None}
        return str(Section(rows, header or None).simple_table(str, txt_fmt=formats).as_text())

    def as_html(self) -> str:
        """Return the table as HTML."""
        return str(self.simple_table(text.for_html).as_html())

    def as_latex(self) -> str:
        """Return the table as a LaTeX tabular, which needs the booktabs package."""
        formats: dict[str, Any] = {"replacements": {}, "data_aligns": self._aligns, "header_align": "r"}
        return str(self.simple_table(text.for_latex, ltx_fmt=formats).as_latex_tabular())

    __str__ = as_text
    _repr_html_ = as_html


def facts_section(facts: Mapping[str, str]) -> Section:
    """Lay out short facts in two columns, as statsmodels does."""
    cells = [(f"{text.label(name)}:", text.shortened(text.label(value))) for name, value in facts.items()]
    half = (len(cells) + 1) // 2
    return Section(
        [[*left, *right] for left, right in zip_longest(cells[:half], cells[half:], fillvalue=("", ""))]
    )


def estimates_section(frame: pd.DataFrame, alpha: float, digits: int | None, exact: bool) -> Section:
    """Format a table's ``summary_frame``: to 4 digits if it is ``exact``, and else 3, unless they are given.

    A mean or sd that does not exist is left out, and so is a mean that lies outside its own interval.
    """
    if digits is not None and not (isinstance(digits, int | np.integer) and 1 <= digits <= 17):
        raise ValueError(f"digits must be a whole number from 1 to 17, not {digits!r}.")
    lower, upper, mean = (frame[name].to_numpy() for name in ("lower", "upper", "mean"))
    units = ((upper - lower) / 4 if digits is None else np.full(len(frame), np.nan)).tolist()
    counts, columns = _whole(frame[["lower", "median", "upper"]].to_numpy()), dict[str, list[str]]()
    for position, (name, values) in enumerate(frame.items()):
        if values.dtype.kind not in "iuf":
            cells = [text.label(value) for value in values.tolist()]
        elif _whole(values.to_numpy()) if position >= 5 else counts and position >= 2:
            cells = [f"{value + 0.0:.0f}" for value in values.tolist()]
        elif position >= 5 and name != "raw":
            cells = [text.number(value, digits or 4) for value in values.tolist()]
        else:
            shown = digits or (4 if exact else 3)
            cells = [text.number(x, shown, unit) for x, unit in zip(values.tolist(), units, strict=True)]
        columns[text.label(name)] = cells
    slack = 1e-9 * np.abs(mean)
    outside = np.isfinite(mean) & ((mean + slack < lower) | (mean - slack > upper))
    absent = np.isfinite(frame["median"].to_numpy()) & ~np.isfinite(frame["sd"].to_numpy())
    notes = [note for note, rows in ((_ABSENT, absent), (_OUTSIDE, outside)) if rows.any()]
    for name, hidden in (
        ("mean", outside | ~np.isfinite(mean)),
        ("sd", ~np.isfinite(frame["sd"].to_numpy())),
    ):
        columns[name] = ["" if hide else cell for cell, hide in zip(columns[name], hidden, strict=True)]
        if len(frame) and hidden.all():
            del columns[name]
    names = {"lower": f"[{alpha / 2:g}", "upper": f"{1 - alpha / 2:g}]"}
    rows = list(zip(map(text.label, frame.index), *columns.values(), strict=True))
    return Section(
        rows, [text.heading(frame.index.names), *(names.get(name, name) for name in columns)], notes=notes
    )


def _csv_name(heading: str) -> str:
    """Return the name that ``summary_frame`` gives to a column headed "[0.025" or "0.975]"."""
    limit = re.fullmatch(r"(\[)[\d.e-]+|[\d.e-]+\]", heading)
    return heading if limit is None else "lower" if limit[1] else "upper"


def _whole(values: Any) -> bool:
    return bool(np.all((values % 1 == 0) & (np.abs(values) < 1e12)))


@dataclass(frozen=True, repr=False)
class Summary:
    """A fit's model, data, priors, method, accuracy, estimates and notes.

    It prints as text in a terminal and as HTML in a notebook.

    Attributes
    ----------
    title : str
    tables : list of Section
        The facts, then the estimates. Each has ``as_text``, ``as_html`` and ``as_latex``.
    remarks : dict
        Lines of prose under their headings: the priors and the notes.
    """

    title: str
    tables: Sequence[Section]
    remarks: Mapping[str, Sequence[str]]

    def _remarks(self) -> list[tuple[str, list[str]]]:
        notes = [
            *self.remarks.get("Notes", ()),
            *dict.fromkeys(x for table in self.tables for x in table.notes),
        ]
        remarks = {**self.remarks, "Notes": notes}
        return [(heading, list(map(text.label, lines))) for heading, lines in remarks.items() if lines]

    def as_text(self) -> str:
        """Return the summary as plain text."""
        width = max(_WIDTH, *(table.width for table in self.tables))
        lines = [
            self.title.center(width).rstrip(),
            *(table.as_text(width) for table in self.tables),
            "=" * width,
        ]
        for heading, remarks in self._remarks():
            lines.append(f"{heading}:")
            lines += [
                textwrap.fill(
                    remark, width, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
                )
                for remark in remarks
            ]
        return "\n".join(lines)

    def as_html(self) -> str:
        """Return the summary as HTML."""
        parts = [
            f"<p><strong>{text.for_html(self.title)}</strong></p>",
            *(table.as_html() for table in self.tables),
        ]
        for heading, remarks in self._remarks():
            items = "".join(f"<li>{text.for_html(remark)}</li>" for remark in remarks)
            parts.append(f"<p>{heading}:</p><ul>{items}</ul>")
        return "\n".join(parts)

    def as_latex(self) -> str:
        """Return the summary as LaTeX, which needs the booktabs package."""
        parts = [rf"\begin{{center}}\textbf{{{text.for_latex(self.title)}}}\end{{center}}"]
        parts += [table.as_latex() for table in self.tables]
        for heading, remarks in self._remarks():
            items = (rf"\item {text.for_latex(remark)}" for remark in remarks)
            parts += [rf"\noindent {heading}:", r"\begin{itemize}", *items, r"\end{itemize}"]
        return "\n".join(parts)

    def as_csv(self) -> str:
        """Return the estimates as one rectangular table, with every row and without the facts and notes.

        Where the summary has several tables, the first two columns are ``table`` and ``label``.
        """
        tables = [table.whole() if table.whole else table for table in self.tables if table.header]
        headers = [[_csv_name(name) for name in table.header or ()] for table in tables]
        names = list(dict.fromkeys(name for header in headers for name in header[1:]))
        names.sort(key=lambda name: name not in ("mean", "sd"))
        several = len(tables) > 1
        rows = [["table", "label", *names] if several else [headers[0][0] or "label", *names]]
        for number, (table, (title, *header)) in enumerate(zip(tables, headers, strict=True)):
            for label, *cells in table.rows:
                found = dict(zip(header, cells, strict=True))
                kind = [title or ("groups" if number else "parameters")] * several
                rows.append([*kind, label, *(found.get(name, "") for name in names)])
        output = io.StringIO()
        csv.writer(output, lineterminator="\n").writerows([map(text.for_csv, row) for row in rows])
        return output.getvalue()

    __repr__ = as_text
    _repr_html_ = as_html
