"""A run's compiled programs, each built once. None of them depends on the run's length."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax

from trainers.distributed import backend
from trainers.experiment import Experiment


class Programs:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._steps: dict[Any, Future[Any]] = {}
        options = backend.compiler_options(experiment.config.train)
        #: The frozen layers' outputs, from weights and a batch.
        self.features = jax.jit(experiment.step.features, compiler_options=options)

    def train_step(self, batches: Sequence[Mapping[str, Any]]) -> Any:
        """The step for a dispatch of these shapes: one for each size bucket or level."""
        return self._start_compiling(batches).result()

    def start_early(self) -> None:
        """On the feature cache, compiles the step while weights load and frozen layers run."""
        experiment = self._experiment
        if experiment.caches_features and experiment.config.train.steps_per_dispatch == 1:
            self._start_compiling([experiment.step_batch_shapes])

    def _start_compiling(self, batches: Sequence[Mapping[str, Any]]) -> Future[Any]:
        """XLA compiles in a thread, without Python's lock."""
        if (key := (len(batches), shapes_of(batches[0]))) not in self._steps:
            thread = ThreadPoolExecutor(1, thread_name_prefix="compiler")
            self._steps[key] = thread.submit(self._experiment.lower(batches).compile)
            thread.shutdown(wait=False)
        return self._steps[key]


def shapes_of(batch: Mapping[str, Any]) -> tuple[tuple[int, ...], ...]:
    return tuple(batch[name].shape for name in sorted(batch))
