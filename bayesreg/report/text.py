"""Numbers as significant digits, and users' text as harmless text in every output format."""

import html
import math
import re
from collections.abc import Hashable, Iterable
from datetime import datetime, time

import numpy as np

from bayesreg_kernels.arrays import Floats

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {character: "{" + character + "}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def label(name: Hashable) -> str:
    """Return a row's or a column's name on one line."""
    if isinstance(name, tuple):
        return ", ".join(map(label, name))
    if isinstance(name, datetime) and name.tzinfo is None and name.time() == time():
        return name.date().isoformat()
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(name))


def heading(names: Iterable[Hashable]) -> str:
    """Return what stands over some labels, from the ``names`` of their levels."""
    return label(tuple(name for name in names if name is not None))


def shortened(name: str, longest: int = 60) -> str:
    """Cut a long fact at its end."""
    return name if len(name) <= longest else f"{name[: longest - 3]}..."


def number(value: float, digits: int = 4, unit: float = math.nan) -> str:
    """Return ``digits`` significant digits, or more where needed to resolve a tenth of ``unit``."""
    if not math.isfinite(value) or value == 0:
        return f"{value + 0.0:g}"
    magnitude = math.floor(math.log10(abs(value)))
    if math.isfinite(unit) and unit > 0:
        digits = min(max(digits, magnitude - math.floor(math.log10(unit)) + 2), 15)
    if digits - 1 <= magnitude < 7 or digits <= math.log10(abs(round(value)) or 1) < 7:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".removesuffix(".").replace(".e", "e")


def intervals(values: Floats, digits: int = 2) -> list[list[str]]:
    """Return columns-by-rows (lower, estimate, upper) as "estimate [lower, upper]"; NaN is left out.

    All have the same decimals: enough for ``digits`` digits of a typical interval's width. Only one
    that would be too narrow to show has more.
    """
    widths = (values[..., 2] - values[..., 0]).ravel()
    widths = widths[np.isfinite(widths) & (widths > 0)]
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    typical = np.quantile(widths if len(widths) else sizes, 0.25) if len(sizes) else 1.0
    decimals = max(digits - 1 - math.floor(math.log10(typical)), int(typical < 50))

    positive = not (values <= 0).any()

    def one(value: float, places: int) -> str:
        if places > 6 or abs(value) >= 1e7:
            return number(value, digits + 1, typical)
        if positive and round(value, places) == 0:  # a ratio is never printed as 0
            return f"{value:.1g}"
        return f"{round(value, places) + 0.0:.{places}f}"

    def cell(lower: float, estimate: float, upper: float) -> str:
        width = upper - lower
        places = max(decimals, -math.floor(math.log10(width / 2))) if 0 < width < math.inf else decimals
        limits = "" if math.isnan(lower) else f" [{one(lower, places)}, {one(upper, places)}]"
        return "" if math.isnan(estimate) else (one(estimate, places) + limits).replace("-", "\N{MINUS SIGN}")

    return [[cell(*interval) for interval in column] for column in values.tolist()]


def for_html(text: str) -> str:
    """Escape text for HTML; in a span of its own, a dollar sign starts no formula in a notebook."""
    return html.escape(text).replace("$", "<span>$</span>").replace("\\", "<span>\\</span>")


def for_latex(text: str) -> str:
    """Escape text for LaTeX."""
    return text.translate(_LATEX)


def for_csv(text: str) -> str:
    """Keep a spreadsheet from running text as a formula."""
    is_number = re.fullmatch(r"-?(inf|[\d.]+(e[-+]\d+)?)", text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number else text
