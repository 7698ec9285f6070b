"""Group labels, and sums by group that merge across blocks of rows."""

import re
import unicodedata
from collections.abc import Hashable, Sequence
from datetime import datetime
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayesreg.data.frames import has_optional_column
from bayesreg.data.rows import Rows, is_blank
from bayesreg.errors import DataError
from bayesreg_kernels.arrays import Bools, Floats, Ints, floats
from bayesreg_kernels.threads import blocks

type Labels = pd.Index
#: A column, a list of columns that key the groups together, or None for one group per row.
type Key = Hashable | Sequence[Hashable] | None

_INVISIBLE = re.compile("[\u200b\u2060\ufeff]")
_NUMERAL = re.compile(r"0*(\d+?)(?:\.0*|(\.\d*[1-9])0*)?")
_MOMENT = re.compile(r"(\d{4}-\d\d-\d\d)[t ](\d\d:\d\d:\d\d)(?:\.0+)?z?")
_MOST_SORTED = 500  # so few rows are told apart faster by sorting than by tables
_ALIKE = "only in case, spaces, encoding, zeros or type"


def key_columns(key: Key) -> list[Hashable]:
    """Return the columns of a group key as a list."""
    if key is None:
        return []
    return list(key) if isinstance(key, list | tuple) else [key]


def row_labels(rows: Rows, key: Key) -> Labels:
    """Return each row's group label: its key, or without one its label in the index."""
    names = key_columns(key)
    if not names:
        return rows.index
    if len(names) == 1:
        labels: Labels = pd.Index(_key(rows, names[0]), name=names[0], tupleize_cols=False)
        return labels
    return pd.MultiIndex.from_arrays([_key(rows, name) for name in names], names=names)


def _key(rows: Rows, name: Hashable) -> Any:
    """Return a column's labels. A blank is a missing value, even where a categorical lists it as a level."""
    values = rows.column(name)
    if isinstance(values.dtype, pd.CategoricalDtype):
        levels = values.cat.categories
        if (blank := is_blank(levels.to_series())).any():
            return values.cat.set_categories(levels[~blank]).array
    return values.astype(np.float32).array if values.dtype == np.float16 else values.array


def is_labelled(rows: Rows, key: Key) -> Bools:
    """Flag the new rows that have a label in every column of ``key``."""
    names = key_columns(key)
    if not names or not all(has_optional_column(rows.frame, name) for name in names):
        return np.zeros(len(rows), dtype=bool)
    labelled: Bools = ~np.logical_or.reduce([is_blank(rows.column(name)) for name in names])
    return labelled


def factorize(labels: Labels) -> tuple[Ints, Labels]:
    """Number the labels in sorted order. A categorical keeps its own order and its empty levels."""
    if isinstance(labels, pd.CategoricalIndex):
        levels = pd.CategoricalIndex(labels.categories, dtype=labels.dtype, name=labels.name)
        return labels.codes.astype(np.intp), levels
    if isinstance(labels, pd.MultiIndex):
        codes = np.zeros(len(labels), dtype=np.intp)
        for level in range(labels.nlevels):
            within, distinct = factorize(labels.get_level_values(level))
            codes, _ = _factorize_integers(codes * len(distinct) + within)
        return codes, labels[first_rows(codes)]
    if labels.dtype == np.int64:
        codes, values = _factorize_integers(labels.to_numpy())
        return codes, pd.Index(values, name=labels.name)
    try:
        codes, uniques = labels.factorize(sort=True)
    except TypeError as error:
        raise DataError(
            f"Column {labels.name!r} holds cells that cannot serve as labels: {error}."
        ) from error
    return codes, pd.Index(uniques, name=labels.name, tupleize_cols=False)


def _factorize_integers(values: Ints) -> tuple[Ints, Ints]:
    least, most = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    if most - least > 4 * len(values):
        return pd.factorize(values, sort=True)
    offsets = values - least  # a table this small is several times faster than hashing
    present = np.zeros(most - least + 1, dtype=bool)
    present[offsets] = True
    return offsets if present.all() else (np.cumsum(present) - 1)[offsets], np.flatnonzero(present) + least


def first_rows(codes: Ints) -> Ints:
    """Return the position at which each of the codes 0, 1, ... first occurs, or -1."""
    first = np.full(codes.max(initial=-1) + 1, -1)
    for at in reversed(blocks(len(codes), 2**15)):
        first[codes[at][::-1]] = np.arange(at.stop - 1, at.start - 1, -1)
    return first


def concatenate(parts: Sequence[Labels]) -> Labels:
    """Join labels end to end; categoricals stay categorical, with the levels of all the parts."""
    parts = [part for part in parts if len(part)] or parts[:1]
    first = parts[0]
    if len(parts) > 1 and isinstance(first, pd.MultiIndex) and all(p.nlevels == first.nlevels for p in parts):
        levels = [concatenate([part.get_level_values(i) for part in parts]) for i in range(first.nlevels)]
        return pd.MultiIndex.from_arrays(levels, names=first.names)
    if len(parts) > 1 and (len({(p.dtype, _notation(p)) for p in parts}) > 1):
        _check_types(parts)
        if any(isinstance(part, pd.DatetimeIndex) for part in parts):
            first, *_ = parts = [pd.DatetimeIndex(p) if p.inferred_type == "date" else p for p in parts]
    joined = first.append(list(parts[1:]))
    declared = [part for part in parts if isinstance(part, pd.CategoricalIndex)]
    if not declared or (isinstance(joined, pd.CategoricalIndex) and len(declared) == len(parts)):
        return joined
    joined, ordered = pd.Index(np.asarray(joined), name=first.name, tupleize_cols=False), declared[0].ordered
    found = declared[0].categories.append([*(part.categories for part in declared[1:]), joined]).unique()
    # Blocks that each found their own levels have them sorted, as the whole table would.
    if not ordered and all(part.categories.is_monotonic_increasing for part in declared):
        found = factorize(found)[1]
    return pd.CategoricalIndex(
        joined, categories=found.dropna().rename(None), ordered=ordered, name=first.name
    )


def _notation(labels: Labels) -> str:
    """Say if labels bear the marks of how their table was read: padded numerals, or single precision."""
    if labels.dtype.kind == "f":
        values = labels.to_numpy(dtype=np.float64, na_value=0.0)
        return "single" * bool((values == values.astype(np.float32)).all())
    if isinstance(labels.dtype, pd.CategoricalDtype) or labels.inferred_type != "string":
        return ""
    if not any(str(label)[:1].isdigit() for label in labels[:5].tolist()):
        return ""
    marks = {"leading zeros": r"^0\d", "decimals": r"\.0+$"}
    return " ".join(name for name, mark in marks.items() if labels.str.contains(mark, na=False).any())


def _check_types(parts: Sequence[Labels]) -> None:
    """Refuse a label that one block holds as a number, say, and another as text."""
    by_type: dict[tuple[bool, str, str, str], list[Labels]] = {}
    for part in parts:
        declared = isinstance(part, pd.CategoricalIndex)
        values = part.dtype.categories if declared else part.to_flat_index().unique()  # type: ignore[union-attr]
        kind = not declared, values.inferred_type, str(values.dtype), _notation(part)
        by_type.setdefault(kind, []).append(values)
    distinct = [first.append(others).unique() for _, (first, *others) in sorted(by_type.items())]
    for known, labels in combinations(distinct, 2):
        twins = _twins(known, labels)
        if known.dtype == labels.dtype:  # a table that has both spellings tells them apart
            twins = twins[~twins.isin(labels)]
        if len(twins):
            raise DataError(
                f"Column {parts[0].name!r} has labels that differ between tables {_ALIKE}: "
                f"{sorted([twins.tolist()[0], twins.index.tolist()[0]], key=repr, reverse=True)}. "
                "Hold them alike in every table, as read_csv's dtype=str does; or if they are other groups, "
                "declare both in a categorical."
            )


def _spellings(labels: Labels) -> Labels:
    """Return labels as text without case, outer spaces or invisible differences."""
    if not isinstance(labels.dtype, pd.StringDtype):
        values = labels.to_numpy() if _is_single(labels) else labels.tolist()
        labels = pd.Index([_as_text(label) for label in values], dtype=str)
    if labels.str.contains(r"[^\x00-\x7f]", na=False).any():
        labels = labels.map(_as_seen, na_action="ignore")
    return labels.str.strip().str.lower()


def _as_text(label: object) -> str:
    if isinstance(label, datetime):
        return str(label.replace(tzinfo=None)).removesuffix(" 00:00:00")
    if isinstance(label, bytes):
        return label.decode(errors="replace")
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _as_seen(text: str) -> str:
    return unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))


def _as_number(spelling: str) -> str:
    """Return a spelling as it would be once read as a number or a date: "007" and "7.0" as "7", and so on."""
    if numeral := _NUMERAL.fullmatch(spelling):
        return numeral[1] + (numeral[2] or "")
    if moment := _MOMENT.fullmatch(spelling):
        return f"{moment[1]} {moment[2]}".removesuffix(" 00:00:00")
    return {"true": "1", "false": "0"}.get(spelling, spelling)


def _twins(known: Labels, labels: Labels) -> pd.Series:
    """Map each of the distinct, unseen ``labels`` to a known one that it equals but for its spelling."""
    labels = labels[(match(known, labels) < 0) & labels.notna()]
    if len(labels) and {labels.dtype.kind, known.dtype.kind} in ({"f"}, {"f", "i"}):
        return _rounded_twins(known.dropna(), labels)
    if not len(labels) or (labels.dtype == known.dtype and not types.is_string_dtype(labels.dtype)):
        return pd.Series(dtype=object)
    known = known.dropna()
    spelt = dict(zip(map(_as_number, _spellings(known).tolist()), known.tolist(), strict=True))
    twins = [spelt.get(_as_number(spelling)) for spelling in _spellings(labels).tolist()]
    return pd.Series(twins, index=labels, dtype=object).dropna()


def _rounded_twins(known: Labels, labels: Labels) -> pd.Series:
    """Map numbers to the known ones that they equal, once one of the two is held in single precision."""
    old, new = known.to_numpy(dtype=np.float64), labels.to_numpy(dtype=np.float64)
    rounded, first = np.unique(old.astype(np.float32), return_index=True)
    at = pd.Index(rounded).get_indexer(pd.Index(new.astype(np.float32)))
    labels, new, at = labels[at >= 0], new[at >= 0], first[at[at >= 0]]
    single = (new == new.astype(np.float32)) | (old[at] == old[at].astype(np.float32))
    # Long whole numbers that are held in full are neighbouring codes.
    single &= (new % 1 != 0) | any(_is_single(index) for index in (known, labels))
    return pd.Series(known[at[single]].tolist(), index=labels[single], dtype=object)


def _is_single(labels: Labels) -> bool:
    return bool(getattr(labels.dtype, "numpy_dtype", labels.dtype) == np.float32)


def check_spelling(labels: Labels) -> None:
    """Refuse distinct labels that differ only in case, outer spaces or type, such as 7 and "007".

    A categorical declares its levels, which are used as they are.
    """
    for level in range(labels.nlevels):
        values = labels.get_level_values(level)
        if isinstance(values.dtype, pd.CategoricalDtype) or not types.is_string_dtype(values.dtype):
            continue
        values = values.unique() if labels.nlevels > 1 else values
        spellings = _spellings(values)
        if values.inferred_type != "string":
            spellings = spellings.map(_as_number, na_action="ignore")
        if spellings.equals(values) or spellings.is_unique:
            continue
        alike = values[spellings == spellings[spellings.duplicated()][0]].tolist()
        raise DataError(
            f"Column {values.name!r} has labels that differ {_ALIKE}: {alike}. If they are one, spell them "
            "alike (for text, .str.normalize('NFKC').str.strip().str.lower()); "
            'if they are not, declare that with .astype("category").'
        )


def locate(known: Labels, rows: Rows, key: Key, source: str | None = None) -> Ints:
    """Return the position of each row's group among ``known``; -1 for an absent or unseen label.

    ``source`` names where the known labels come from, if that is not the fitted data.
    """
    if not len(known) or not all(has_optional_column(rows.frame, name) for name in key_columns(key)):
        return np.full(len(rows), -1)
    labels = row_labels(rows, key)
    if labels.equals(known):
        return np.arange(len(known))
    if labels.nlevels != known.nlevels:
        return np.full(len(rows), -1)
    if known.is_unique:
        positions = match(known, labels)
    else:
        repeated = known.duplicated(keep=False)
        if len(ambiguous := labels[labels.isin(known[repeated])]):
            raise DataError(
                f"Row label {ambiguous.tolist()[0]!r} names several of the fitted rows. "
                "Fit with a unique index, or with group=."
            )
        positions = np.append(np.flatnonzero(~repeated), -1)[match(known[~repeated], labels)]
    if (unseen := positions < 0).any():
        for level in range(known.nlevels):
            _refuse_twins(
                known.unique(level), labels.get_level_values(level)[unseen], rows.index[unseen], source
            )
    return positions


def match(known: Labels, labels: Labels) -> Ints:
    """Return the position of each label among the distinct ``known`` ones, or -1."""
    if known.nlevels != labels.nlevels:
        return np.full(len(labels), -1)
    return _comparable(known).get_indexer(_comparable(labels))


def _comparable(labels: Labels) -> Labels:
    """Return labels that pandas matches by equality: dates as timestamps, and intervals as objects."""
    if isinstance(labels, pd.MultiIndex):
        levels: Any = [_comparable(level) for level in labels.levels]
        return labels.set_levels(levels, verify_integrity=False)
    if isinstance(labels, pd.CategoricalIndex):
        labels = pd.Index(np.asarray(labels), tupleize_cols=False)
    if isinstance(labels, pd.IntervalIndex) and labels.is_overlapping:
        return labels.astype(object)
    return pd.DatetimeIndex(labels) if labels.inferred_type == "date" else labels


def _refuse_twins(known: Labels, labels: Labels, index: Labels, source: str | None) -> None:
    """Refuse an unseen label that is a known one but for its spelling, unless a categorical declares both."""
    twins = _twins(_comparable(known), _comparable(labels.unique()))
    if isinstance(labels.dtype, pd.CategoricalDtype):
        twins = twins[~twins.isin(labels.dtype.categories)]
    if len(twins):
        rows = index[_comparable(labels).isin(twins.index[:1])]
        where = "The index" if labels.name is None else f"Column {labels.name!r}"
        others = f"those in {source}" if source else "fitted ones"
        remedy = source or "the fitted data; or if they are other groups, declare both in a categorical"
        raise DataError(
            f"{where} has labels that differ from {others} {_ALIKE}: {twins.index.tolist()[0]!r} in "
            f"row {listed(rows)}, for {twins.iloc[0]!r}. Spell them as in {remedy}."
        )


def distinct_rows(*columns: Floats) -> tuple[Ints, Ints]:
    """Return a code for each row, equal where all columns are, and one row that bears each code."""
    count = len(columns[0])
    if 0 < count <= _MOST_SORTED:
        order, codes = np.lexsort(columns[::-1]), np.empty(count, dtype=np.intp)
        ordered = floats(columns)[:, order]
        new = np.concatenate([[True], (ordered[:, 1:] != ordered[:, :-1]).any(axis=0)])
        codes[order] = np.cumsum(new) - 1
        return codes, order[new]
    codes, span = np.zeros(count, dtype=np.intp), 1
    values: Any
    for values in columns:
        # Small whole numbers are their own codes. Blocks stay in the cache, and need no fresh memory.
        width, parts = values.max(initial=0) + 1, blocks(count, 2**15)
        small = values.min(initial=0) >= 0 and span * width <= 4 * count
        if not (small and all((np.rint(values[at]) == values[at]).all() for at in parts)):
            whole = values.astype(np.intp)
            values, distinct = _factorize_integers(whole) if (whole == values).all() else pd.factorize(values)
            if (width := len(distinct)) == count:  # this column alone tells all the rows apart
                return np.arange(count), np.arange(count)
        if span * width > 4 * count:
            codes, seen = _factorize_integers(codes)
            span = len(seen)
        for at in parts:
            codes[at] = values[at] if span == 1 else codes[at] * float(width) + values[at]
        span *= int(width)
    if span > 4 * count:
        codes, _ = _factorize_integers(codes)
        return codes, first_rows(codes)
    first = first_rows(codes)
    number = np.cumsum(first >= 0) - 1
    for at in blocks(count, 2**15):
        codes[at] = number.take(codes[at])
    return codes, first[first >= 0]


def listed(labels: Labels) -> str:
    """Return the first few labels, for a message."""
    return ", ".join(map(repr, labels[:5].tolist())) + (
        f" and {len(labels) - 5:,} more" if len(labels) > 5 else ""
    )
