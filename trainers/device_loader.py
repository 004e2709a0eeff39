"""Training batches on the devices."""

import collections
import contextlib
import itertools
from collections.abc import Iterator

from input_pipelines import loader
from trainers.experiment import Experiment
from trainers.feature_cache import FeatureCache
from trainers.programs import Programs, shapes_of
from trainers.runs.progress import Progress
from trainers.state import Weights
from trainers.task import Batch

_BATCHES_ON_DEVICE = 2


class DeviceLoader:
    def __init__(self, experiment: Experiment, programs: Programs, weights: Weights) -> None:
        """`weights` are host arrays, for the frozen layers of the feature cache."""
        self._experiment = experiment
        self._cache: FeatureCache | None = None
        if experiment.caches_features:
            self._cache = FeatureCache(experiment, programs.features, weights)
        self._loader = contextlib.ExitStack()
        self._level: int | None = None
        self._batches: Iterator[Batch] = iter(())

    def follow(self, progress: Progress) -> None:
        """Starts loading for the level that the run is in, unless that is under way."""
        if progress.level == self._level:
            return
        self.close()
        experiment, start, cache = self._experiment, progress.level_starts[-1], self._cache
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
        return (
            [batches] if len(set(map(shapes_of, batches))) == 1 else [[batch] for batch in batches]
        )

    def close(self) -> None:
        self._loader.close()


def _prefetched(batches: Iterator[Batch]) -> Iterator[Batch]:
    queue = collections.deque(itertools.islice(batches, _BATCHES_ON_DEVICE - 1))
    while queue:
        queue.extend(itertools.islice(batches, 1))
        yield queue.popleft()
