"""Measure one job in this process, which may be a peer's: ``worker ORDER.json DATA.npz OUT.json``."""

import json
import pkgutil
import statistics
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measuring import children_peak_bytes, peak_bytes, timed, versions
from benchmarks.side_by_side.jobs import Answer, Work, summarise

_ROWS_COMPARED = 1_000
_MOST_RUNS, _ENOUGH_SECONDS = 25, 1.5


def repeat(work: Work, least_runs: int) -> tuple[float, Answer]:
    """Return the median seconds, and the last answer. The first of several runs is a warm-up."""
    clock: list[float] = []
    charged: list[float] = []
    while len(clock) < least_runs or (
        len(clock) < _MOST_RUNS and sum(clock[least_runs > 1 :]) < _ENOUGH_SECONDS
    ):
        answer = None  # so that two answers never count toward the peak memory
        seconds, answer = timed(work)
        clock.append(seconds)
        charged.append(answer.charged or seconds)
    return statistics.median(charged[1:] or charged), answer


def measure(order: dict[str, Any], data: pd.DataFrame) -> dict[str, Any]:
    job = pkgutil.resolve_name(f"{__package__}.{order['job']}")
    seconds, answer = repeat(job(data, **order["options"]), order["least_runs"])
    peak = max(peak_bytes(), children_peak_bytes())
    tables = answer.tables if answer.draws is None else {"params": summarise(answer.draws.T)}
    return {
        "seconds": seconds,
        "peak_bytes": peak,
        "tables": {
            name: rows[:: -(-len(rows) // _ROWS_COMPARED)].to_dict("list") for name, rows in tables.items()
        },
        "effective_draws": float(answer.effective_draws),
        "log_likelihood": answer.log_likelihood,
        "compiled": answer.compiled,
        "versions": versions(order["packages"]) + answer.versions,
    }


if __name__ == "__main__":
    order_file, data_file, out_file = map(Path, sys.argv[1:])
    out_file.write_text(
        json.dumps(measure(json.loads(order_file.read_text()), pd.DataFrame(dict(np.load(data_file)))))
    )
