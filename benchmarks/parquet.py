"""Fit simulated Parquet files through Dask, and compare each fit with a bare groupby().sum() of its columns.

The goals are a ratio of at most 1.5, and every process under 1 GB. BayesLogit reads the files once for each
Newton step, so the ratio's goal is not for it.
"""

import argparse
import contextlib
import logging
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dask.dataframe as dd
import numpy as np
from dask.distributed import Client, LocalCluster

import bayesreg as br
from bayesreg_kernels.threads import blocks
from benchmarks import simulated
from benchmarks.measuring import (
    cores,
    format_bytes,
    format_seconds,
    machine,
    peak_bytes,
    print_header,
    print_row,
    timed,
)

_ROWS_PER_FILE, _WARM_UP_ROWS = 1_000_000, 200


class Case(NamedTuple):
    model: object
    columns: list[str]
    method: str | None = None


CASES = {
    "PoissonGamma": Case(
        br.PoissonGamma("events", exposure="trials", group="g", pooling="partial"), ["events", "trials"]
    ),
    "HierBetaBinomial": Case(br.HierBetaBinomial("events", trials="trials", group="g"), ["events", "trials"]),
    "DirichletMultinomial": Case(
        br.DirichletMultinomial(["events", "others"], group="g"), ["events", "others"]
    ),
    "HierNormal": Case(br.HierNormal("score", group="g"), ["score"]),
    "EmpiricalBayesNormal": Case(br.EmpiricalBayesNormal("score", se="se", group="g"), ["score", "se"]),
    "BayesLogit": Case(br.BayesLogit("events ~ x", trials="trials"), ["events", "trials", "x"], "laplace"),
}


@contextlib.contextmanager
def local_client() -> Iterator[Client]:
    """Start a worker process for each core. Their logs are silenced, since stopping them is noisy."""
    workers = {"n_workers": cores(), "threads_per_worker": 1, "silence_logs": logging.CRITICAL}
    with (
        LocalCluster(host="127.0.0.1", dashboard_address=None, **workers) as cluster,
        Client(cluster) as client,
    ):
        yield client


def write(client: Client, folder: Path, parts: list[slice], groups: int) -> None:
    """Have the workers write the files, so that the client's peak memory is that of the fits."""

    def part(rows: slice) -> None:
        table = simulated.visits(rows.stop - rows.start, np.random.default_rng([1, rows.start]), groups)
        table.to_parquet(folder / f"{rows.start:012}.parquet", index=False)

    folder.mkdir()
    client.gather(client.map(part, parts))


def bare_sum(case: Case, folder: Path) -> int:
    return len(dd.read_parquet(folder).groupby("g")[case.columns].sum().compute())


def fit(case: Case, folder: Path) -> int:
    return case.model.fit(dd.read_parquet(folder), method=case.method).nobs


def _measure(job: Callable[[Path], int], warm_up: Path, folder: Path) -> tuple[float, int, str]:
    """Return the job's seconds, its result, and the peak memory of each worker on a cluster of its own."""
    with local_client() as client:
        job(warm_up)
        seconds, result = timed(partial(job, folder))
        return seconds, result, ", ".join(map(format_bytes, client.run(peak_bytes).values()))


def main(command: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.parquet", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="ESTIMATOR", help=f"by default, all of {', '.join(CASES)}"
    )
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--groups", type=int, default=100_000)
    options = parser.parse_args(command)
    if unknown := set(options.names) - set(CASES):
        parser.error(f"no such estimator: {', '.join(sorted(unknown))}")
    with tempfile.TemporaryDirectory() as scratch:
        folders = Path(scratch, "warm-up"), Path(scratch, "table")
        with local_client() as client:
            # Enough files that every worker has imported what it needs before the clock starts.
            write(client, folders[0], blocks(8 * cores() * _WARM_UP_ROWS, _WARM_UP_ROWS), 20)
            write(client, folders[1], blocks(options.rows, _ROWS_PER_FILE), options.groups)
        print_header("Estimator", "Fit", "Bare sum", "Ratio", "Workers", "Workers, bare sum", "Client so far")
        for name in options.names or CASES:
            bare, _, bare_memory = _measure(partial(bare_sum, CASES[name]), *folders)
            seconds, used, memory = _measure(partial(fit, CASES[name]), *folders)
            if used != options.rows:
                raise SystemExit(f"{name} used {used:,} of {options.rows:,} rows.")
            times = format_seconds(seconds), format_seconds(bare), f"{seconds / bare:.2f}"
            print_row(name, *times, memory, bare_memory, format_bytes(peak_bytes()))
    print(
        f"\n{options.rows:,} rows in {options.groups:,} groups. The client holds the scheduler.",
        machine(),
        sep="\n",
    )


if __name__ == "__main__":
    main()
