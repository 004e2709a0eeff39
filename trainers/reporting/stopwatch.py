"""Measuring how a job's wall time divides among its activities."""

import contextlib
import time
from collections.abc import Iterator

_OTHER = "starting and the rest"


class Stopwatch:
    """Every second counts towards the innermost activity that is under way."""

    def __init__(self, started: float) -> None:
        """`started` is when the job began, by `time.monotonic`."""
        self.seconds: dict[str, float] = {}
        self._activity, self._since = _OTHER, started

    @contextlib.contextmanager
    def __call__(self, activity: str) -> Iterator[None]:
        outer = self._switch(activity)
        try:
            yield
        finally:
            self._switch(outer)

    def _switch(self, activity: str) -> str:
        now, ended = time.monotonic(), self._activity
        self.seconds[ended] = self.seconds.get(ended, 0) + now - self._since
        self._activity, self._since = activity, now
        return ended
