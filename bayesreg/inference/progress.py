"""A progress bar for the rare run that is long."""

import sys
import time
from typing import Any, Self

_QUIET_SECONDS = 3.0


class Progress:
    """Shows the share of a job done, on a terminal or in a notebook, once a few seconds have passed."""

    def __init__(self, job: str) -> None:
        self._job, self._start = job, time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def reach(self, share: float) -> None:
        """Report that this share of the job is done."""
        if self._bar is None and time.monotonic() - self._start > _QUIET_SECONDS and _is_watched():
            from tqdm import tqdm

            layout = "{l_bar}{bar}| {elapsed}"
            self._bar = tqdm(desc=self._job, total=100, leave=False, miniters=0, bar_format=layout)
        if self._bar is not None:
            self._bar.update(int(100 * min(share, 1)) - self._bar.n)


def _is_watched() -> bool:
    try:
        return "ipykernel" in sys.modules or sys.stderr.isatty()
    except (
        AttributeError,
        OSError,
        ValueError,
    ):  # no stream, a closed one, or a logger that stands in for it
        return False
