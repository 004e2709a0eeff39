"""Batches on the devices, and the compiled programs that take them."""

import collections
import contextlib
import itertools
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from typing import Any

from input_pipelines import loader
from trainers.experiment import Experiment
from trainers.feature_cache import FeatureCache
from trainers.runs.progress import Progress
from trainers.state import Weights
from trainers.task import Batch

_BATCHES_ON_DEVICE = 2


class DeviceLoader:
    def __init__(self, experiment: Experiment, weights: Weights) -> None:
        """`weights` are host arrays, for the frozen layers of the feature cache."""
        self._experiment = experiment
        self._cache = FeatureCache(experiment, weights) if experiment.caches_features else None
        self._programs: dict[Any, Any] = {}
        # The step compiles while the frozen layers do, and while they run on the first batch.
        self._early: Future[Any] | None = None
        self._loader = contextlib.ExitStack()
        self._level: int | None = None
        self._batches: Iterator[Batch] = iter(())

    def follow(self, progress: Progress) -> None:
        """Starts loading for the level that the run is in, unless that is under way."""
        if progress.level == self._level:
            return
        self.close()
        experiment, start, cache = self._experiment, progress.level_starts[-1], self._cache
        if cache and experiment.config.train.steps_per_dispatch == 1:
            self._early = self._early or experiment.compile_in_background()
        steps = range(progress.step - start, experiment.config.train.steps - start)
        source = cache.source_steps(steps) if cache else steps
        stream, workers = experiment.stream_of(progress.level), experiment.config.data.workers
        batches = self._loader.enter_context(loader.batches(stream, source, workers))
        batches = cache.batches(batches, steps) if cache else batches
        self._level = progress.level
        self._batches = _prefetched(map(experiment.mesh.put_batch, batches))

    def take(self, steps: int) -> list[list[Batch]]:
        """The next batches, as one dispatch if they have the same shapes."""
        batches = list(itertools.islice(self._batches, steps))
        return [batches] if len(set(map(_shapes, batches))) == 1 else [[batch] for batch in batches]

    def program(self, batches: list[Batch]) -> Any:
        """The train step, compiled once for each size bucket or level with its own shapes."""
        if (key := (len(batches), _shapes(batches[0]))) not in self._programs:
            early = self._early if key == (1, _shapes(self._experiment.step_batch_shapes)) else None
            self._programs[key] = (
                early.result() if early else self._experiment.lower(batches).compile()
            )
        return self._programs[key]

    def close(self) -> None:
        self._loader.close()


def _shapes(batch: Mapping[str, Any]) -> tuple[tuple[int, ...], ...]:
    return tuple(batch[name].shape for name in sorted(batch))


def _prefetched(batches: Iterator[Batch]) -> Iterator[Batch]:
    queue = collections.deque(itertools.islice(batches, _BATCHES_ON_DEVICE - 1))
    while queue:
        queue.extend(itertools.islice(batches, 1))
        yield queue.popleft()
