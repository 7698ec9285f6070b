"""From the text of a formula to its outcome, terms and offsets. Formulaic does the algebra of terms."""

import ast
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from bayesreg.data.expressions import Factor

_NAME = r"\s*[^\W\d]\w*\s*"
_SUM_OF_NAMES = re.compile(rf"{_NAME}~(\s*1\s*|{_NAME})(\+{_NAME})*")
_STRING_OR_BACKTICKS = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")
_COUNTS = 'For counts, write "successes ~ x" with trials="n".'

#: The factors that are multiplied together; none for the intercept.
Term = tuple[Factor, ...]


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
    except (FormulaicError, SyntaxError, ValueError) as error:
        problem = str(error).split("\n")[0]
        raise ValueError(f"Cannot read the formula {text!r}. {problem}") from None


def _split_in_full(text: str) -> Sides:
    from formulaic import Formula
    from formulaic.parser.algos.tokenize import tokenize

    aliases: dict[Hashable, str] = {}

    def alias(match: re.Match[str]) -> str:
        return match[1] or aliases.setdefault(match[2], f"_quoted_{len(aliases)}_")

    # Quoted names are set aside, so that no parser ever sees them.
    masked = _STRING_OR_BACKTICKS.sub(alias, text).strip()
    quoted = {placeholder: name for name, placeholder in aliases.items()}
    _check_tokens([token.token for token in tokenize(masked)])
    parsed = Formula(masked)
    left, right = (
        [
            tuple(_factor(f.expr, f.eval_method.value, quoted) for f in term.factors if f.expr != "1")
            for term in side
        ]
        for side in (parsed.lhs, parsed.rhs)
    )
    offsets = [term for term in right if any(factor.label.startswith("offset(") for factor in term)]
    if any(len(term) > 1 for term in offsets):
        raise ValueError("An offset cannot be part of an interaction; multiply inside it: offset(a * b).")
    if not (terms := tuple(term for term in right if term not in offsets)):
        raise ValueError("It has no coefficients; keep the intercept, or add a term.")
    if not left or not left[0]:
        raise ValueError("The outcome must be a column.")
    return Sides(left[0][0], terms, tuple(term[0] for term in offsets))


def _check_tokens(tokens: Sequence[str]) -> None:
    """Refuse what formulaic would read, silently, as something else than was meant."""
    if any(token.startswith("|") for token in tokens):
        raise ValueError('For a random intercept such as (1|g), pass group="g". There are no random slopes.')
    if tokens[0].startswith("cbind("):
        raise ValueError(_COUNTS)
    if [position for position, token in enumerate(tokens) if token.startswith("~")] != [1]:
        raise ValueError(
            f"It needs one outcome to the left of one ~: a column, or an expression in I(...). {_COUNTS} "
            "Put a name with spaces or symbols in `backticks`."
        )
    if "." in tokens:
        raise ValueError('"." does not stand for the other columns here; list them.')
    for before, token in pairwise(tokens):
        if token in ("**", "^") and before != ")":
            raise ValueError(f"A power of one term is that term itself; write I({before}**2) for a square.")
        if before.endswith("-") and token.startswith("offset("):
            raise ValueError("An offset cannot be subtracted; write + offset(-x).")


def _factor(source: str, kind: str, quoted: dict[str, Hashable]) -> Factor:
    if kind == "literal":
        raise ValueError(f"{source} is not a term; put arithmetic in I(...), and odd names in `backticks`.")
    if kind == "lookup":
        return Factor.of_column(quoted.get(source, source))
    label = re.sub(r"_quoted_\d+_", lambda match: f"`{quoted.get(match[0], match[0])}`", source)
    return Factor.of_expression(label, ast.parse(source, mode="eval"), quoted)
