"""The peers in R. R times its own work, so its start and the transfer are not charged."""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.side_by_side.jobs import Answer, Work, group_columns, right_side


def _run(
    script: str, package: str, write: Callable[[Path], object], *arguments: str
) -> tuple[np.ndarray, list[str]]:
    """Return the numbers that a script writes, and the versions that it prints."""
    with tempfile.TemporaryDirectory() as folder:
        given, out = Path(folder, "given"), Path(folder, "out")
        write(given)
        command = ["Rscript", Path(__file__).with_name(script), package, given, out, *arguments]
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        return np.fromfile(out), printed.splitlines()[-2:]


def normal_means(data: pd.DataFrame, package: str) -> Work:
    def work() -> Answer:
        values, versions = _run("normal_means.R", package, data[["effect", "se"]].to_numpy().T.tofile)
        columns = dict(zip(["mean", "sd", "lfsr"], values[2:].reshape(-1, len(data)), strict=False))
        return Answer(
            {"groups": pd.DataFrame(columns)}, charged=values[0], log_likelihood=values[1], versions=versions
        )

    return work


def mixed_model(data: pd.DataFrame, package: str, family: str, terms: list[str]) -> Work:
    formula = f"{'cbind(y, n - y)' if 'n' in data else 'y'} ~ {right_side(data, terms)}"

    def work() -> Answer:
        values, versions = _run(
            "mixed_models.R", package, data.to_csv, formula, family, *group_columns(terms)
        )
        return Answer({"params": pd.DataFrame({"mean": values[1:]})}, charged=values[0], versions=versions)

    return work
