"""Run one side of a comparison in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measuring import ROOT, environment

_PILOT_ROWS = 50_000


class NotRun(Exception):
    """A side is not installed, or was not asked for."""


class Failed(Exception):
    """A side's process ended in an error."""


@dataclass(frozen=True)
class Measurement:
    """What the worker found. ``tables`` has evenly spaced rows of each table, by column."""

    seconds: float
    peak_bytes: int
    tables: dict[str, dict[str, list[float]]]
    effective_draws: float
    log_likelihood: float | None
    compiled: bool
    versions: list[str]


@dataclass(frozen=True)
class Side:
    """A job, as ``module:function``, and how to run it.

    ``program`` lies under the peers' folder; without one, the job runs in this environment. ``blas`` lists
    the settings to choose from. Slow work is run ``least_runs`` times, and quick work more often.
    """

    name: str
    job: str
    options: dict[str, Any] = field(default_factory=dict)
    program: str | None = None
    packages: tuple[str, ...] = ()
    blas: tuple[str, ...] = ("default",)
    pilot: bool = False
    least_runs: int = 1

    def measure(self, data: pd.DataFrame, peers: Path | None = None) -> Measurement:
        """Measure the job under its faster BLAS setting. With ``pilot``, the first rows decide which."""
        settings = self.blas
        if self.pilot:
            settings = (min(settings, key=lambda blas: self._run(data[:_PILOT_ROWS], peers, blas).seconds),)
        return min((self._run(data, peers, blas) for blas in settings), key=lambda found: found.seconds)

    def _run(self, data: pd.DataFrame, peers: Path | None, blas: str) -> Measurement:
        python, variables = Path(sys.executable), environment(one_blas_thread=blas == "one thread")
        if self.program:
            if peers is None or not (program := peers.absolute() / self.program).exists():
                raise NotRun
            python = program if program.name == "python" else python
            variables["PATH"] = f"{program.parent}{os.pathsep}{variables['PATH']}"
        with tempfile.TemporaryDirectory() as folder:
            order, table, out = (Path(folder, name) for name in ("order.json", "data.npz", "out.json"))
            order.write_text(json.dumps(asdict(self)))
            np.savez(table, **{name: data[name].to_numpy() for name in data})
            command = [python, "-m", f"{__package__}.worker", order, table, out]
            process = subprocess.run(command, env=variables, cwd=ROOT, capture_output=True, text=True)
            if process.returncode:
                raise Failed(f"{self.name} ended with status {process.returncode}:\n{process.stderr}")
            return Measurement(**json.loads(out.read_text()))
