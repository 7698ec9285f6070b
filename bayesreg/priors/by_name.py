"""Which prior each coefficient of a formula gets."""

from collections.abc import Mapping, Sequence

from bayesreg.errors import suggestion


def priors_by_coefficient[P](
    given: P | Mapping[str, P] | None, names: Sequence[str], terms: Sequence[str], default: P
) -> dict[str, P]:
    """Return each coefficient's prior: that ``given`` for its name, its term or all, or else the default.

    Examples
    --------
    >>> names, terms = ["x", "g[T.b]", "g[T.c]"], ["x", "g", "g"]
    >>> priors_by_coefficient({"g": "wide", "g[T.c]": "narrow"}, names, terms, "default")
    {'x': 'default', 'g[T.b]': 'wide', 'g[T.c]': 'narrow'}
    """
    if not isinstance(given, Mapping):
        return dict.fromkeys(names, default if given is None else given)
    known = dict.fromkeys([*names, *terms])
    for name in given:
        if name not in known:
            raise ValueError(
                f"prior names {name!r}, which is not a coefficient or a term. {suggestion(name, known)}"
            )
    return {
        name: given.get(name) or given.get(term) or default for name, term in zip(names, terms, strict=True)
    }
