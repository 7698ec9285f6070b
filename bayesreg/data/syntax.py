"""From the text of a formula to its outcome, terms and offsets. Formulaic does the algebra of terms."""

import ast
import re
import unicodedata
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from bayesreg.data.expressions import Factor

_NAME = r"\s*[^\W\d]\w*\s*"
_SUM_OF_NAMES = re.compile(rf"{_NAME}~(\s*1\s*|{_NAME})(\+{_NAME})*")
_STRING_OR_NAME = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`|(\w+)""")
_COUNTS = 'For counts, write "successes ~ x" with trials="n".'
_QUOTING = "Put a name in `backticks` if it has spaces or symbols, or is a Python keyword."

#: The factors that are multiplied together; none for the intercept.
type Term = tuple[Factor, ...]


@dataclass(frozen=True)
class Sides:
    """The parts of a formula."""

    response: Factor
    terms: tuple[Term, ...] = ((),)
    offsets: tuple[Factor, ...] = ()


def split(text: str) -> Sides:
    """Parse a formula, or raise ValueError with the spelling that was probably meant."""
    if _SUM_OF_NAMES.fullmatch(text):  # the commonest formulas spare the import of formulaic
        outcome, right = text.split("~")
        names = dict.fromkeys(name.strip() for name in right.split("+") if name.strip() != "1")
        return Sides(Factor.of_column(outcome.strip()), ((), *((Factor.of_column(n),) for n in names)))
    from formulaic.errors import FormulaicError

    try:
        return _split_in_full(text)
    except (FormulaicError, SyntaxError) as error:
        problem = f"{str(error).splitlines()[0].rstrip('.')}. {_QUOTING}"
    except ValueError as error:
        problem = str(error)
    raise ValueError(f"Cannot read the formula {text!r}. {problem}")


def _split_in_full(text: str) -> Sides:
    from formulaic import Formula
    from formulaic.parser import DefaultFormulaParser

    aliases: dict[Hashable, str] = {}

    def alias(match: re.Match[str]) -> str:
        string, name, word = match.groups()
        if string or (word and unicodedata.is_normalized("NFKC", word)):  # Python would respell any other
            return match[0]
        return aliases.setdefault(word or name, f"_quoted_{len(aliases)}_")

    # Quoted names are set aside, so that no parser ever sees them.
    masked = _STRING_OR_NAME.sub(alias, text).strip()
    quoted = {placeholder: name for name, placeholder in aliases.items()}
    parser = DefaultFormulaParser(include_intercept=False)
    _check_tokens([str(token) for token in parser.get_tokens(masked)])
    _check_products(parser.get_ast(masked).flatten(str_args=True), quoted)
    parsed = Formula(masked)
    left, right = (
        [
            tuple(_factor(f.expr, f.eval_method.value, quoted) for f in term.factors if f.expr != "1")
            for term in side
        ]
        for side in (parsed.lhs, parsed.rhs)
    )
    offsets = [term for term in right if any(f.source and f.label.startswith("offset(") for f in term)]
    if any(len(term) > 1 for term in offsets):
        raise ValueError("An offset cannot be part of an interaction; multiply inside it: offset(a * b).")
    if not (terms := tuple(term for term in right if term not in offsets)):
        raise ValueError("It has no coefficients; keep the intercept, or add a term.")
    if not left or not left[0]:
        raise ValueError("The outcome must be a column.")
    return Sides(left[0][0], terms, tuple(term[0] for term in offsets))


def _check_tokens(tokens: Sequence[str]) -> None:
    """Refuse what formulaic would read, silently, as something else than was meant."""
    if tokens[0].startswith("cbind(") or any(token.startswith("trials(") for token in tokens):
        raise ValueError(_COUNTS)
    if any(token.startswith("|") for token in tokens):
        raise ValueError(
            'For a random intercept such as (1|g), leave it out and pass group="g"; or use BayesGLM, '
            "which takes such terms."
        )
    if [position for position, token in enumerate(tokens) if token.startswith("~")] != [1]:
        raise ValueError(
            f"It needs one outcome to the left of one ~: a column, or an expression in I(...). {_COUNTS} "
            + _QUOTING
        )
    if "." in tokens:
        raise ValueError('"." does not stand for the other columns here; list them.')
    if any(before.endswith("-") and token.startswith("offset(") for before, token in pairwise(tokens)):
        raise ValueError("An offset cannot be subtracted; write + offset(-x).")


def _check_products(node: Any, quoted: Mapping[str, Hashable]) -> dict[Hashable, str]:
    """Return the factors below a node of the syntax tree. Refuse x*x, which the algebra takes for x."""
    if isinstance(node, str):
        return {} if node.isdigit() else {quoted.get(node, node): _label(node, quoted)}
    operator, *sides = node
    factors = [_check_products(side, quoted) for side in sides]
    if operator in ("**", "^") and len(factors[0]) == 1:
        factors = [factors[0]] * 2
    if operator in ("*", ":", "/", "**", "^"):
        for x in (label for name, label in factors[0].items() if name in factors[1]):
            raise ValueError(
                f"In a formula, {x} times itself is only {x}. For its square, write I({x}**2); "
                f"otherwise name it on one side of the {operator} only."
            )
    return {name: label for side in factors for name, label in side.items()}


def _label(source: str, quoted: Mapping[str, Hashable]) -> str:
    return re.sub(r"_quoted_\d+_", lambda match: f"`{quoted.get(match[0], match[0])}`", source)


def _factor(source: str, kind: str, quoted: Mapping[str, Hashable]) -> Factor:
    if kind == "literal":
        raise ValueError(f"{source} is not a term; put arithmetic in I(...), and odd names in `backticks`.")
    if kind == "lookup":
        return Factor.of_column(quoted.get(source, source))
    factor = Factor.of_expression(_label(source, quoted), ast.parse(source, mode="eval").body, quoted)
    if not factor.columns:
        raise ValueError(f"{factor.label} uses no column.")
    return factor
