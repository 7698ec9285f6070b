"""The factors of a formula: columns, and Python expressions in columns.

An expression sees its columns and the functions listed here, never the caller's variables. What
it learns from the fitted rows (a mean, the knots of a spline) is kept in a `Memory`, so that new
rows are transformed as the fitted ones were.
"""

import ast
import builtins
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from bayesreg.errors import suggestion
from bayesreg_kernels.arrays import Floats

#: The most columns in a design matrix.
MOST_COEFFICIENTS = 512
#: What the calls in one expression have learnt, by their number.
Memory: TypeAlias = dict[int, Any]


@dataclass(frozen=True)
class Marked:
    """What ``C(...)`` returns: values to be taken as categories."""

    data: Any
    contrasts: Any = None
    levels: Sequence[Hashable] | None = None


@dataclass(frozen=True)
class Spread:
    """The count, mean and sum of squared deviations that ``center`` and ``scale`` learn."""

    count: int
    mean: float
    squares: float

    @staticmethod
    def of(values: Floats) -> "Spread":
        """Summarise some numbers."""
        mean = values[0] + (values - values[0]).sum() / len(values)  # exact for a constant
        return Spread(len(values), mean, np.square(values - mean).sum())

    @staticmethod
    def merge(parts: Sequence["Spread"]) -> "Spread":
        """Return the spread of all the parts' numbers together."""
        count = sum(part.count for part in parts)
        mean = sum(part.count * part.mean for part in parts) / count
        return Spread(count, mean, sum(part.squares + part.count * (part.mean - mean) ** 2 for part in parts))

    def scale(self, x: Floats, center: float = True, scale: float = True, ddof: float = 1) -> Floats:
        """Subtract the mean and divide by the root mean square; either may be given as a number."""
        origin = self.mean if center is True else center
        if scale is True:
            scale = np.sqrt((self.squares + self.count * (self.mean - origin) ** 2) / (self.count - ddof))
        return (x - origin) / (1 if scale is False else scale)

    def center(self, x: Floats) -> Floats:
        """Subtract the mean."""
        return x - self.mean

    def standardize(self, x: Floats, center: float = True, rescale: float = True, ddof: float = 0) -> Floats:
        """Scale as patsy does."""
        return self.scale(x, center, rescale, ddof)


def _identity(values: Any) -> Any:
    return values


def _countable(values: Any) -> Any:
    """Let True + True be 2; NumPy makes it True."""
    return values.astype(np.float64) if getattr(values, "dtype", None) == np.bool_ else values


_SCALINGS = {name: getattr(Spread, name) for name in ("center", "scale", "standardize")}
_TYPES = ("bool", "float", "int", "str")
_OURS: dict[str, Any] = {
    **{"np": np, "pd": pd, "C": Marked, "I": _identity, "offset": _identity, **_SCALINGS},
    **{name: getattr(np, name) for name in ("exp", "exp2", "log", "log10", "log1p", "log2", "sqrt")},
    **{name: getattr(builtins, name) for name in ("abs", "len", "list", "max", "min", "range", "round")},
    **{name: getattr(builtins, name) for name in _TYPES},
}
_CONTRASTS = ("Diff", "Helmert", "Poly", "Sum", "Treatment")
_FORMULAIC = ("bs", "cc", "cr", "cs", "poly", "contr", *_CONTRASTS)
_OUR_SPELLING = {"factor": "C", "ns": "cr", "s": "cr", "ln": "log", "ifelse": "np.where"}
_LABEL_METHODS = ("astype", "cat", "eq", "isin", "map", "ne", "replace", "str")


@dataclass(frozen=True)
class Factor:
    """A column, or an expression whose ``source`` calls its ``columns`` ``_0``, ``_1`` and so on.

    The columns in ``as_held`` are used as labels, and so are never read as numbers. ``chained``
    tells that one scaling takes the result of another, and ``opaque`` that the expression uses
    something that is not known to work row by row.
    """

    label: str
    columns: tuple[Hashable, ...]
    source: str | None = None
    as_held: frozenset[Hashable] = frozenset()
    chained: bool = False
    opaque: bool = False
    logged: tuple["Factor", ...] = ()

    @staticmethod
    def of_column(name: Hashable) -> "Factor":
        """Return the factor that is one column as it stands."""
        return Factor(str(name), (name,))

    @staticmethod
    def of_expression(label: str, tree: ast.Expression, quoted: Mapping[str, Hashable]) -> "Factor":
        """Return the factor for a parsed expression, where ``quoted`` names stand for columns."""
        scalings = [node for node in ast.walk(tree) if _calls(node, *_SCALINGS)]
        chained = any(sum(inner in scalings for inner in ast.walk(outer)) > 1 for outer in scalings)
        opaque = any(map(_is_opaque, ast.walk(tree)))
        logged = tuple(
            Factor.of_expression(label, ast.parse(ast.unparse(node.args[0]), mode="eval"), quoted)
            for node in ast.walk(tree)
            if isinstance(node, ast.Call)
            and ast.unparse(node.func).removeprefix("np.") in ("log", "log2", "log10")
            and any(
                isinstance(inner, ast.Name) and inner.id != "np"
                for arg in node.args
                for inner in ast.walk(arg)
            )
        )
        rewriter = _Rewriter(tree, quoted)
        source, columns = ast.unparse(rewriter.visit(tree)), tuple(rewriter.columns)
        if not columns:
            raise ValueError(f"{label} uses no column.")
        if source == "_0":
            return Factor(label, columns)
        return Factor(label, columns, source, frozenset(rewriter.as_held), chained, opaque, logged)

    def evaluate(self, columns: Sequence[Any], memory: Memory, check: Callable[[Floats], None]) -> Any:
        """Compute the expression. ``check`` sees the numbers that a transform is about to learn from."""
        assert self.source is not None
        code = _compiled(self.source)
        names = {"__builtins__": {}, **_OURS, **{f"_{i}": values for i, values in enumerate(columns)}}
        if borrowed := [name for name in _FORMULAIC if name in code.co_names]:
            from formulaic.transforms import TRANSFORMS

            names |= {name: TRANSFORMS[name] for name in borrowed}
        names |= {"_call": _Caller(memory, len(columns[0]), check), "_countable": _countable}
        with np.errstate(all="ignore"):
            return eval(code, names)


@lru_cache(maxsize=1024)
def _compiled(source: str) -> CodeType:
    return compile(source, "<formula>", "eval")


def _calls(node: ast.AST | None, *functions: str) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in functions


def _is_opaque(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute):
        return not (ast.unparse(node.value) == "np" and isinstance(getattr(np, node.attr, None), np.ufunc))
    return isinstance(node, ast.Subscript)


class _Rewriter(ast.NodeTransformer):
    """Number an expression's columns, and send each call that involves one through `_Caller`."""

    def __init__(self, tree: ast.Expression, quoted: Mapping[str, Hashable]) -> None:
        self._parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        self._quoted, self._mentions, self._calls = quoted, 0, 0
        self.columns: dict[Hashable, int] = {}
        self.as_held: set[Hashable] = set()

    def _column(self, name: Hashable, node: ast.AST) -> ast.Name:
        parent = self._parents[node]
        if (
            _calls(parent, "C")
            or (isinstance(parent, ast.Attribute) and parent.attr in _LABEL_METHODS)
            or (isinstance(parent, ast.Compare) and any(map(_is_text, ast.iter_child_nodes(parent))))
        ):
            self.as_held.add(name)
        self._mentions += 1
        return ast.Name(f"_{self.columns.setdefault(name, len(self.columns))}")

    def visit_Name(self, node: ast.Name) -> ast.Name:
        parent, name = self._parents[node], node.id
        if isinstance(parent, ast.Call) and parent.func is node:
            if name not in _OURS and name not in _FORMULAIC:
                advice = suggestion(_OUR_SPELLING.get(name, name), [*_OURS, *_FORMULAIC, "np.where"])
                raise ValueError(
                    f"Formulas have no function {name!r}, and do not see your variables. {advice}"
                )
            return node
        is_module = isinstance(parent, ast.Attribute) and name in ("np", "pd", "contr")
        is_option = isinstance(parent, ast.keyword) or (
            isinstance(parent, ast.Call)
            and (parent.args[0] is not node or isinstance(parent.func, ast.Attribute))
        )
        if is_module or (is_option and name in (*_CONTRASTS, *_TYPES)):
            return node
        return self._column(self._quoted.get(name, name), node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if _calls(node, "Q"):
            if len(node.args) != 1:
                raise ValueError("Q takes the name of one column.")
            return self._column(ast.literal_eval(node.args[0]), node)
        before = self._mentions
        self.generic_visit(node)
        if self._mentions == before:
            return node
        self._calls += 1
        return ast.Call(ast.Name("_call"), [ast.Constant(self._calls), node.func, *node.args], node.keywords)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Add | ast.Sub):
            node.left = ast.Call(ast.Name("_countable"), [node.left], [])
        return node


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


@dataclass(frozen=True)
class _Caller:
    """Make an expression's calls, remembering whatever depends on all the rows."""

    memory: Memory
    length: int
    check: Callable[[Floats], None]

    def __call__(self, number: int, function: Any, /, *args: Any, **options: Any) -> Any:
        is_basis = getattr(function, "__is_stateful_transform__", False)
        if is_basis or function in _SCALINGS.values():
            x = np.asarray(args[0], dtype=np.float64)
            self.check(x)
            if is_basis:
                return self._basis(number, function, x, args[1:], options)
            if number not in self.memory:
                self.memory[number] = Spread.of(x)
            return function(self.memory[number], x, *args[1:], **options)
        if number in self.memory:
            return self.memory[number]
        value = function(*args, **options)
        if not isinstance(value, Marked) and np.shape(value)[:1] != (self.length,):
            self.memory[number] = value  # a summary of the rows, such as x.mean()
        return value

    def _basis(self, number: int, function: Any, x: Floats, args: Any, options: dict[str, Any]) -> Any:
        sizes = [*args[:1], options.get("df"), options.get("degree")]
        if any(size is not None and size > MOST_COEFFICIENTS for size in sizes):
            raise ValueError(f"the limit is {MOST_COEFFICIENTS} coefficients")
        given = {name for name, value in options.items() if value is not None and value is not False}
        is_fixed = "raw" in given or (
            {"knots", "lower_bound", "upper_bound"} <= given and "constraints" not in given
        )
        return function(x, *args, **options, _state={} if is_fixed else self.memory.setdefault(number, {}))
