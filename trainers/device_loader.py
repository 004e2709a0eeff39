"""Batches on the devices, and the compiled programs that take them."""

import collections
import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

from input_pipelines import loader
from trainers.experiment import Experiment
from trainers.runs.progress import Progress
from trainers.task import Batch

_BATCHES_ON_DEVICE = 2


class DeviceLoader:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._programs: dict[Any, Any] = {}
        self._loader = contextlib.ExitStack()
        self._level: int | None = None
        self._batches: Iterator[Batch] = iter(())

    def follow(self, progress: Progress) -> None:
        """Starts loading for the level that the run is in, unless that is under way."""
        if progress.level != self._level:
            self.close()
            experiment, start = self._experiment, progress.level_starts[-1]
            steps = range(progress.step - start, experiment.config.train.steps - start)
            batches = loader.batches(
                experiment.stream_of(progress.level), steps, experiment.config.data.workers
            )
            on_host = self._loader.enter_context(batches)
            self._level, self._batches = (
                progress.level,
                _prefetched(map(experiment.mesh.put_batch, on_host)),
            )

    def take(self, steps: int) -> list[list[Batch]]:
        """The next batches, as one dispatch if they have the same shapes."""
        batches = list(itertools.islice(self._batches, steps))
        return [batches] if len(set(map(_shapes, batches))) == 1 else [[batch] for batch in batches]

    def program(self, batches: list[Batch]) -> Any:
        """Compiled once for each size bucket or level that has shapes of its own."""
        if (key := (len(batches), _shapes(batches[0]))) not in self._programs:
            self._programs[key] = self._experiment.lower(batches).compile()
        return self._programs[key]

    def close(self) -> None:
        self._loader.close()


def _shapes(batch: Batch) -> tuple[tuple[int, ...], ...]:
    return tuple(values.shape for values in batch.values())


def _prefetched(batches: Iterator[Batch]) -> Iterator[Batch]:
    queue = collections.deque(itertools.islice(batches, _BATCHES_ON_DEVICE - 1))
    while queue:
        queue.extend(itertools.islice(batches, 1))
        yield queue.popleft()
