"""Numbers as significant digits, and users' text as harmless text in every output format."""

import html
import math
import re
from collections.abc import Hashable
from datetime import datetime, time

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


def shortened(name: str, longest: int = 48) -> str:
    """Cut a long name in the middle, since names that begin alike often differ at the end."""
    half = longest // 2
    return name if len(name) <= longest else f"{name[: half - 1]}...{name[2 - half :]}"


def number(value: float, digits: int = 4, unit: float = math.nan) -> str:
    """Return ``digits`` significant digits, or more where needed to resolve a tenth of ``unit``."""
    if not math.isfinite(value) or value == 0:
        return f"{value + 0.0:g}"
    magnitude = math.floor(math.log10(abs(value)))
    if math.isfinite(unit) and unit > 0:
        digits = min(max(digits, magnitude - math.floor(math.log10(unit)) + 2), 15)
    if digits - 1 <= magnitude < 7:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".removesuffix(".")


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
