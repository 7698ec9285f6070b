"""Copies of a model's options that nothing can change once it is fitted."""

from typing import Any, NoReturn

import numpy as np
import pandas as pd


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError("A model's options cannot be changed. Make another, as dataclasses.replace does.")


class _FrozenList(list[Any]):
    """A list and not a tuple, since a tuple may be the name of one column."""

    append = extend = insert = remove = pop = clear = sort = reverse = _refuse
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return _FrozenList, (list(self),)


class _FrozenDict(dict[Any, Any]):
    pop = popitem = clear = update = setdefault = __setitem__ = __delitem__ = __ior__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return _FrozenDict, (dict(self),)


def frozen(option: Any) -> Any:
    """Return lists and dicts as equal ones that refuse change, and arrays and tables as copies."""
    if isinstance(option, list):
        return _FrozenList(map(frozen, option))
    if isinstance(option, dict):
        return _FrozenDict({key: frozen(value) for key, value in option.items()})
    if type(option) is tuple:
        return tuple(map(frozen, option))
    return option.copy() if isinstance(option, set | np.ndarray | pd.Series | pd.DataFrame) else option
