"""The peers' measurements, each taken once, and kept in a file on request."""

import json
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from benchmarks.side_by_side.sides import Measurement, NotRun, Side


class Peers:
    """Measures the peers under ``folder``, unless the file ``reuse`` has them already or ``run`` is false."""

    def __init__(self, folder: Path | None, reuse: Path | None, save: Path | None, run: bool) -> None:
        self._folder, self._save, self._run = folder, save, run
        self._known = json.loads(reuse.read_text()) if reuse else {}
        self._earlier = set(self._known)

    def measure(self, peer: Side, data: pd.DataFrame) -> tuple[Measurement, bool]:
        """Return the peer's measurement on exactly these data, and whether it is from an earlier run."""
        key = json.dumps([peer.job, peer.options, int(pd.util.hash_pandas_object(data).sum())])
        if key not in self._known:
            if not self._run:
                raise NotRun
            self._known[key] = asdict(peer.measure(data, self._folder))
        if self._save:
            self._save.write_text(json.dumps(self._known))
        return Measurement(**self._known[key]), key in self._earlier
