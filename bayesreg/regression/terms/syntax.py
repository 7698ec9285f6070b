"""Find the random terms in a formula's text."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from bayesreg.data.formulas import Formula, parse

_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`)""")
_COLUMN = re.compile(r"\s*(?:C\(\s*)?(?:`([^`]*)`|Q\([\"'](.*)[\"']\)|([^\W\d][\w.]*))\s*\)?\s*")
_CALL = re.compile(r"(spatial|walk)\s*\((.*)\)", re.DOTALL)


@dataclass(frozen=True)
class Written:
    """A random term as it was written: its ``kind``, the columns of its ``key``, and any ``slopes``.

    The kind is ``"|"``, ``"||"``, ``"spatial"``, ``"walk"``, or ``"group"`` for the option ``group=``.
    """

    kind: str
    key: tuple[Hashable, ...]
    slopes: str = "1"

    @property
    def formula(self) -> Formula:
        """The slopes as a formula, whose outcome is never read."""
        return parse(f"_ ~ {self.slopes}")


def _outline(text: str) -> str:
    """Return the text with all that is quoted or in brackets blanked out."""
    depth, shown = 0, []
    for character in _QUOTED.sub(lambda match: "_" * len(match[0]), text):
        depth -= character in ")]}"
        shown.append("_" if depth else character)
        depth += character in "([{"
    return "".join(shown)


def _pieces(text: str, separator: str) -> list[str]:
    """Split at a pattern, wherever that is outside quotes and brackets."""
    cuts = [match.span() for match in re.finditer(separator, _outline(text))]
    return [
        text[start:stop]
        for (_, start), (stop, _) in zip([(0, 0), *cuts], [*cuts, (len(text), 0)], strict=True)
    ]


def _column(text: str) -> Hashable:
    if not (match := _COLUMN.fullmatch(text)):
        raise ValueError(
            f"A random term's groups must be columns, joined by : or /, and {text.strip()!r} is not one. "
            "Make it a column first, and give each factor a term of its own, as in (1 | a) + (1 | b)."
        )
    return next(name for name in match.groups() if name is not None)


def _written(piece: str) -> Iterator[Written]:
    """Yield the random terms that one summand stands for; none if it is a fixed term."""
    if re.fullmatch(r"\w+\s*\(_*\)", _outline(piece)) and (call := _CALL.fullmatch(piece)):
        yield Written(call[1], (_column(call[2]),))
    elif re.fullmatch(r"\(_*\)", _outline(piece)) and len(sides := _pieces(piece[1:-1], r"\|\|?")) == 2:
        if re.search(r"\boffset\s*\(|^\s*(0|-\s*1)\s*$", _QUOTED.sub("_", sides[0])):
            raise ValueError(
                f"Cannot read {piece!r} in the formula. Left of the bar go the intercept and the slopes that "
                "vary, as in (1 + x | g). An offset goes among the fixed terms."
            )
        key: tuple[Hashable, ...] = ()
        for level in _pieces(sides[1], "/"):
            key += tuple(map(_column, _pieces(level, ":")))
            yield Written("||" if "||" in _outline(piece[1:-1]) else "|", key, sides[0].strip())


@lru_cache(maxsize=256)
def split_terms(formula: Hashable) -> tuple[Hashable, tuple[Written, ...]]:
    """Return a formula without its random terms, and those terms in order."""
    if not isinstance(formula, str) or len(sides := _pieces(formula, "~")) != 2:
        return formula, ()
    fixed, terms = [], []
    for piece in map(str.strip, _pieces(sides[1], r"\+|(?=-)")):
        terms += (found := list(_written(piece)))
        if found or not piece:
            continue
        bare = _QUOTED.sub("", piece)
        if re.search(r"(^|[-*:/(])\s*(spatial|walk)\s*\(|(^|[-*:/])\s*\([^()]*\||^[^()]*\|", bare):
            raise ValueError(
                f"Cannot read {piece!r} in the formula. A random term is added on its own, in brackets, as "
                "in y ~ x + (1 + x | g) + spatial(area) + walk(time)."
            )
        fixed.append(piece if piece.startswith("-") else f"+ {piece}")
    right = " ".join(fixed).removeprefix("+ ") or "1"
    return (f"{sides[0].strip()} ~ {right}", tuple(terms)) if terms else (formula, ())
