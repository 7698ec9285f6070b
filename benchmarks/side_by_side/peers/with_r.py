"""Normal means by ashr and mixsqp. R times its own work, so its start and the transfer are not charged."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.side_by_side.jobs import Answer, Work


def normal_means(data: pd.DataFrame, package: str) -> Work:
    def work() -> Answer:
        with tempfile.TemporaryDirectory() as folder:
            given, out = Path(folder, "given"), Path(folder, "out")
            data[["effect", "se"]].to_numpy().T.tofile(given)
            command = ["Rscript", Path(__file__).with_name("normal_means.R"), package, given, out]
            printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
            values = np.fromfile(out)
        columns = dict(zip(["mean", "sd", "lfsr"], values[2:].reshape(-1, len(data)), strict=False))
        tables, versions = {"groups": pd.DataFrame(columns)}, printed.splitlines()[-2:]
        return Answer(tables, charged=values[0], log_likelihood=values[1], versions=versions)

    return work
