"""An XProf trace of a window of steps."""

from typing import Any

import jax

from trainers.runs.folder import RunFolder


class Profiler:
    def __init__(self, folder: RunFolder, window: tuple[int, int] | None) -> None:
        """`window` is the first and last step to trace, counted from 1."""
        self._folder = folder
        self._window = window
        self._tracing = False

    def before(self, steps: range, state: Any) -> None:
        """Call it before dispatching `steps`, with the state that they start from."""
        wanted = bool(self._window and self._window[0] <= steps[-1] and steps[0] <= self._window[1])
        if wanted != self._tracing:
            jax.block_until_ready(state)
            self.close()
            if wanted:
                jax.profiler.start_trace(str(self._folder.path))
                self._tracing = True

    def close(self) -> None:
        if self._tracing:
            self._tracing = False
            jax.profiler.stop_trace()
