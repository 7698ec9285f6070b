"""The factors of a formula: columns, and Python expressions in columns.

An expression sees its columns and the functions of `transforms`, never the caller's variables.
"""

import ast
from collections.abc import Hashable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np

from bayesreg.data.transforms import BORROWED, CONTRASTS, FUNCTIONS, SCALINGS, TYPES, Caller
from bayesreg.errors import suggestion

_OUR_SPELLING = {"factor": "C", "ns": "cr", "s": "cr", "ln": "log", "ifelse": "np.where"}
_LABEL_METHODS = ("astype", "cat", "eq", "isin", "map", "ne", "replace", "str")
_LOGARITHMS = [module + name for module in ("", "np.") for name in ("log", "log2", "log10")]


@dataclass(frozen=True)
class Factor:
    """A column, or an expression whose ``source`` calls its ``columns`` ``_0``, ``_1`` and so on.

    The columns in ``as_held`` are used as labels, and so are never read as numbers. ``chained``
    tells that one scaling takes the result of another, and ``opaque`` that the expression uses
    something that is not known to work row by row. ``logged`` are the arguments of its logarithms.
    """

    label: str
    columns: tuple[Hashable, ...]
    source: str | None = None
    as_held: frozenset[Hashable] = frozenset()
    chained: bool = False
    opaque: bool = False
    logged: tuple[Factor, ...] = ()

    @staticmethod
    def of_column(name: Hashable) -> Factor:
        """Return the factor that is one column as it stands."""
        return Factor(str(name), (name,))

    @staticmethod
    def of_expression(label: str, node: ast.expr, quoted: Mapping[str, Hashable]) -> Factor:
        """Return the factor for a parsed expression, where ``quoted`` names stand for columns."""
        tree = ast.Expression(deepcopy(node))
        rewriter = _Rewriter(tree, quoted)
        source = ast.unparse(rewriter.visit(tree))
        logged = [
            Factor.of_expression(label, x, quoted) for log in _calls(node, *_LOGARITHMS) for x in log.args
        ]
        return Factor(
            label,
            tuple(rewriter.columns),
            None if source == "_0" else source,
            frozenset(rewriter.as_held),
            chained=any(len(_calls(outer, *SCALINGS)) > 1 for outer in _calls(node, *SCALINGS)),
            opaque=any(map(_is_opaque, ast.walk(node))),
            logged=tuple(argument for argument in logged if argument.columns),
        )

    def evaluate(self, columns: Sequence[Any], call: Caller) -> Any:
        """Compute the expression from its columns."""
        code, names = _compiled(self.source)
        with np.errstate(all="ignore"):
            return eval(code, {**names, "_call": call, **{f"_{i}": x for i, x in enumerate(columns)}})


@lru_cache(maxsize=1024)
def _compiled(source: str) -> tuple[CodeType, dict[str, Any]]:
    """Return an expression's code, and the functions that it sees."""
    code, names = compile(source, "<formula>", "eval"), {"__builtins__": {}, "_countable": _countable}
    if borrowed := set(BORROWED).intersection(code.co_names):
        from formulaic.transforms import TRANSFORMS

        names |= {name: TRANSFORMS[name] for name in borrowed}
    return code, names | FUNCTIONS


def _countable(values: Any) -> Any:
    """Let True + True be 2; NumPy makes it True."""
    return values.astype(np.float64) if getattr(values, "dtype", None) == np.bool_ else values


def _is_call(node: ast.AST, *functions: str) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func) in functions


def _calls(tree: ast.AST, *functions: str) -> list[Any]:
    return [node for node in ast.walk(tree) if _is_call(node, *functions)]


def _is_opaque(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute):
        return not (ast.unparse(node.value) == "np" and isinstance(getattr(np, node.attr, None), np.ufunc))
    return isinstance(node, ast.Subscript)


def _is_text(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


class _Rewriter(ast.NodeTransformer):
    """Number an expression's columns, and send each call that involves one through a `Caller`."""

    def __init__(self, tree: ast.Expression, quoted: Mapping[str, Hashable]) -> None:
        self._parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        self._quoted, self._mentions, self._calls = quoted, 0, 0
        self.columns: dict[Hashable, int] = {}
        self.as_held: set[Hashable] = set()

    def _column(self, name: Hashable, node: ast.AST) -> ast.Name:
        parent = self._parents[node]
        if (
            _is_call(parent, "C")
            or (isinstance(parent, ast.Attribute) and parent.attr in _LABEL_METHODS)
            or (isinstance(parent, ast.Compare) and any(map(_is_text, ast.iter_child_nodes(parent))))
        ):
            self.as_held.add(name)
        self._mentions += 1
        return ast.Name(f"_{self.columns.setdefault(name, len(self.columns))}")

    def visit_Name(self, node: ast.Name) -> ast.Name:
        parent, name = self._parents[node], node.id
        if isinstance(parent, ast.Call) and parent.func is node:
            if name not in FUNCTIONS and name not in BORROWED:
                advice = suggestion(_OUR_SPELLING.get(name, name), [*FUNCTIONS, *BORROWED, "np.where"])
                raise ValueError(
                    f"Formulas have no function {name!r}, and do not see your variables. {advice}"
                )
            return node
        is_module = isinstance(parent, ast.Attribute) and name in ("np", "pd", "contr")
        is_option = isinstance(parent, ast.keyword) or (
            isinstance(parent, ast.Call)
            and (parent.args[0] is not node or isinstance(parent.func, ast.Attribute))
        )
        if is_module or (is_option and name in (*CONTRASTS, *TYPES)):
            return node
        return self._column(self._quoted.get(name, name), node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if _is_call(node, "Q"):
            if len(node.args) != 1:
                raise ValueError("Q takes the name of one column.")
            return self._column(ast.literal_eval(node.args[0]), node)
        before, name = self._mentions, ast.Constant(ast.unparse(node.func))
        self.generic_visit(node)
        if self._mentions == before:
            return node
        self._calls += 1
        arguments = [ast.Constant(self._calls), name, node.func, *node.args]
        return ast.Call(ast.Name("_call"), arguments, node.keywords)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Add | ast.Sub):
            node.left = ast.Call(ast.Name("_countable"), [node.left], [])
        return node
