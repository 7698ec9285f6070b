"""The errors and warnings that users see."""

import difflib
import functools
import importlib
import warnings
from collections.abc import Callable, Collection, Hashable, Iterable
from inspect import currentframe, signature
from itertools import islice
from typing import Any, Self

from bayesreg_kernels.threads import numerical

_MOST_CANDIDATES = 5_000


class DataError(ValueError):
    """The data cannot be used as given. The message names the column, the rows and the value."""


class ImproperError(ValueError):
    """A posterior, or the evidence, is not defined. The message names the cause and the remedy."""


class AccuracyWarning(UserWarning):
    """A fit did not reach the accuracy promised, or its estimate lies on a boundary."""


class DataWarning(UserWarning):
    """The data were used as given, but look as if they were meant otherwise."""


def warn(message: str, category: type[Warning] = AccuracyWarning) -> None:
    """Issue a warning that points at the user's own line."""
    frame, level = currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(("bayesreg", "functools")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def optional_import(module: str, *, extra: str) -> Any:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f'This needs {package}. Install it, or the extra "bayesreg[{extra}]".') from error


def suggestion(name: Hashable, known: Iterable[Hashable]) -> str:
    """Return a sentence that offers the nearest of the known names, or else lists the first few."""
    candidates = list(islice(known, _MOST_CANDIDATES))
    by_spelling = {str(candidate).strip().casefold(): candidate for candidate in candidates}
    nearest = difflib.get_close_matches(str(name).strip().casefold(), by_spelling, n=1)
    if nearest:
        return f"Did you mean {by_spelling[nearest[0]]!r}?"
    listed = ", ".join(map(repr, candidates[:8])) + (", ..." if len(candidates) > 8 else "")
    return f"The choices are {listed}." if candidates else "There are none."


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Raise ValueError unless the option ``name`` has one of the allowed values."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name}={value!r} is not available here. {suggestion(str(value), choices)}")


def check_type(name: str, value: object, kind: Any, described: str) -> None:
    """Raise TypeError unless the option is None or of the right kind."""
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name} must be {described}, not {value!r}.")


def check_probability(name: str, value: float) -> None:
    """Raise ValueError unless ``value`` lies strictly between 0 and 1."""
    if not 0 < value < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value!r}.")


def check_keywords(function: Callable[..., object], keywords: Iterable[str]) -> None:
    """Raise TypeError, with the nearest match, for a keyword that ``function`` does not take."""
    parameters = signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for keyword in keywords:
        if keyword not in parameters:
            name = function.__qualname__.removesuffix(".__init__")
            known = (parameter for parameter in parameters if parameter != "self")
            raise TypeError(f"{name}() has no argument {keyword!r}. {suggestion(keyword, known)}") from None


def public[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Mark an entry point: it runs as `numerical` has it, and a misspelt keyword gets a suggestion."""
    guarded = numerical(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return guarded(*args, **kwargs)
        except TypeError:
            check_keywords(function, kwargs)
            raise

    return call


class KeywordChecked:
    """A base for classes whose constructors suggest the nearest match to a misspelt keyword."""

    def __new__(cls, *_: object, **keywords: object) -> Self:
        """Check the keywords, then make the instance."""
        if not keywords.keys() <= getattr(cls, "__dataclass_fields__", {}).keys():
            check_keywords(cls.__init__, keywords)
        return super().__new__(cls)
