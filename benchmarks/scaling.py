"""Time every public call of every route at a small size, a large one and ten times that.

A cell has the three times in milliseconds. "!" marks a time that grew faster than the rows, "-" one that
was skipped since the size before was slow, and ">" one that was stopped. The exit status is 1 if a call
raised; the errors follow the table.
"""

import argparse
import contextlib
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from numba.core import event

import bayesreg as br
from benchmarks.measuring import format_number, machine, print_header, print_row, timed
from benchmarks.routes import CALLS, INPUTS, REFUSED, ROUTES, Route, arguments, main_routes

#: Time may grow this many times faster than the rows before it is marked: caches and sorting cost that much.
_ALLOWANCE = 2.0
_QUICK_SECONDS, _MOST_RUNS = 0.05, 3
_PATIENCE = 10  # times the limit

#: Given a number of rows, makes the work ready to be timed.
type Case = Callable[[int], Callable[[], object]]


class Stopped(BaseException):
    """The time ran out."""


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    def stop(*_: Any) -> None:
        raise Stopped

    before = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def least_seconds(case: Case, size: int, patience: float) -> float:
    """Return the least time of a few runs, or of one slow one. Runs that compile or import do not count."""
    times: list[float] = []
    while len(times) < _MOST_RUNS and sum(times) < _QUICK_SECONDS:
        work, modules = case(size), len(sys.modules)
        with event.install_recorder("numba:compiler_lock") as compiler, time_limit(patience):
            seconds, _ = timed(work)
        if not compiler.buffer and len(sys.modules) == modules:
            times.append(seconds)
    return min(times)


def cells(case: Case, sizes: list[int], limit: float) -> Iterator[str]:
    """Time each size in turn, until one takes more than ``limit`` seconds."""
    before, size_before = 0.0, 0
    for size in sizes:
        if before > limit:
            yield "-"
            continue
        try:
            # The first size may have kernels to compile, so it has as long as it needs.
            seconds, sign = least_seconds(case, size, _PATIENCE * limit if before else 0), ""
        except Stopped:
            seconds, sign = _PATIENCE * limit, ">"
        steep = seconds * size_before > _ALLOWANCE * before * size
        yield sign + format_number(1e3 * seconds) + " !" * steep
        before, size_before = seconds, size


def cases(name: str, route: Route) -> dict[str, Case]:
    """Return the route's fit and calls; for an estimator's main route, also the fit of each kind of table."""
    data = cache(route.data)
    fitted = cache(lambda size: arguments(route, data(size)))
    found: dict[str, Case] = {"fit": lambda size: partial(route.fit, data(size))}
    for call, function in CALLS.items():
        found[call] = lambda size, function=function: partial(function, *fitted(size)())
    for kind, convert in INPUTS.items() if name in main_routes() else ():
        found[f"fit-{kind}"] = lambda size, convert=convert: partial(route.fit, convert(data(size)))
    return {call: case for call, case in found.items() if f"{name} {call}" not in REFUSED}


def time_route(name: str, words: list[str], limit: float, problems: list[str]) -> dict[str, str]:
    """Return a cell for each of the route's calls that ``words`` select, and add errors to ``problems``."""
    route, row = ROUTES[name], {}
    sizes = [route.small, route.large, 10 * route.large]
    for call, case in cases(name, route).items():
        if not all(word in f"{name} {call}" for word in words):
            continue
        times: list[str] = []
        try:
            times.extend(cells(case, sizes, limit))
        except Exception as error:
            problems.append(f"{name} {call}, {sizes[len(times)]:,} rows: {error!r}")
            times.append("ERROR")
        row[call] = " / ".join(times)
    return {"Rows": " / ".join(f"{size:,}" for size in sizes)} | row if row else {}


def main(command: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.scaling", description=__doc__)
    parser.add_argument(
        "-k", nargs="+", default=[], metavar="WORD", help="only where 'route call' has each word"
    )
    parser.add_argument(
        "--limit", type=float, default=0.4, help="seconds past which larger sizes are skipped"
    )
    options, problems = parser.parse_args(command), []
    families: dict[str, list[str]] = {}
    for name in ROUTES:
        families.setdefault(name.partition("-")[0], []).append(name)
    for names in families.values():
        with warnings.catch_warnings(action="ignore", category=br.AccuracyWarning):
            columns = {
                name: found
                for name in names
                if (found := time_route(name, options.k, options.limit, problems))
            }
        if columns:
            print_header("ms", *columns)
            for call in dict.fromkeys(call for column in columns.values() for call in column):
                print_row(call, *(column.get(call, "") for column in columns.values()))
            print()
    print(machine(), *problems, sep="\n")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
