"""Running a network over examples of any sizes, in batches, on one host's devices."""

import collections
import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax

from input_pipelines.example import Example
from input_pipelines.loader import stack
from trainers import memory_advice
from trainers.distributed import backend
from trainers.distributed.mesh import DeviceMesh
from trainers.inference.trained_model import InferenceOutput, prefetch_map
from trainers.state import Weights
from trainers.task import Batch, Task, View


@dataclasses.dataclass
class _Job:
    example: Example
    views: list[View]
    outputs: dict[int, Any] = dataclasses.field(default_factory=dict)


class _Running(NamedTuple):
    places: list[tuple[_Job, int]]
    outputs: Any  # On the devices, and perhaps not computed yet.


def _collect(running: collections.deque[_Running], leave: int) -> None:
    """Leaving one batch running keeps the devices busy while the host merges and scores."""
    while len(running) > leave:
        places, outputs = running.popleft()
        outputs = jax.device_get(outputs)
        for row, (job, index) in enumerate(places):
            job.outputs[index] = jax.tree.map(lambda x, row=row: x[row].copy(), outputs)


class Inference:
    """Compiles once per shape of view. A short batch is filled with repeats, later dropped."""

    def __init__(self, task: Task, mesh: DeviceMesh, batch_size: int, with_losses: bool) -> None:
        self._task = task
        self._mesh = mesh.local()
        self._batch_size = math.ceil(batch_size / mesh.size) * self._mesh.size
        self._with_losses = with_losses
        self._compiled = jax.jit(
            self._forward, compiler_options=backend.compiler_options(task.config.train)
        )

    def __call__(self, weights: Weights, examples: Iterable[Example]) -> Iterator[InferenceOutput]:
        """One result per example, in order. `weights` may be on the devices already."""
        remedy = functools.partial(memory_advice.for_scoring, self._batch_size, self._mesh.size)
        with memory_advice.advising(remedy):
            yield from self._outputs(weights, examples)

    def _outputs(self, weights: Weights, examples: Iterable[Example]) -> Iterator[InferenceOutput]:
        if not isinstance(next(iter(weights.params.values())), jax.Array):
            weights = self._mesh.put_state(weights)
        jobs: collections.deque[_Job] = collections.deque()
        waiting: dict[Any, list[tuple[_Job, int]]] = {}
        running: collections.deque[_Running] = collections.deque()
        for job in prefetch_map(lambda example: _Job(example, self._task.views(example)), examples):
            jobs.append(job)
            for index, view in enumerate(job.views):
                shapes = tuple(values.shape for values in view.sample.values())
                waiting.setdefault(shapes, []).append((job, index))
                if len(waiting[shapes]) == self._batch_size:
                    running.append(self._start(weights, waiting.pop(shapes)))
                    _collect(running, leave=1)
            # A rare shape must not hold back, and so keep in memory, all that follow it.
            if waiting and len(jobs) > 8 * self._batch_size:
                running.append(self._start(weights, waiting.pop(next(iter(waiting)))))
                _collect(running, leave=0)
            while jobs and len(jobs[0].outputs) == len(jobs[0].views):
                yield self._finish(jobs.popleft())
        for places in waiting.values():
            running.append(self._start(weights, places))
            _collect(running, leave=1)
        _collect(running, leave=0)
        yield from map(self._finish, jobs)

    def _forward(self, weights: Weights, batch: Batch) -> tuple[Any, dict[str, jax.Array]]:
        outputs = self._task.infer(
            functools.partial(self._task.model.apply, weights.variables()), batch
        )

        def losses_of_one(*example: Any) -> dict[str, jax.Array]:
            output, sample = jax.tree.map(lambda x: x[None], example)
            return self._task.losses(output, sample, jax.random.key(0))

        losses = jax.vmap(losses_of_one)(outputs, batch) if self._with_losses else {}
        return self._task.decode(outputs), losses

    def _start(self, weights: Weights, places: list[tuple[_Job, int]]) -> _Running:
        samples = [job.views[index].sample for job, index in places]
        batch = stack(samples + samples[-1:] * (self._batch_size - len(samples)))
        return _Running(places, self._compiled(weights, jax.device_put(batch, self._mesh.batches)))

    def _finish(self, job: _Job) -> InferenceOutput:
        decoded = [job.outputs[index][0] for index in range(len(job.views))]
        by_view = [terms for _, terms in job.outputs.values()]
        losses = {name: sum(float(x[name]) for x in by_view) / len(by_view) for name in by_view[0]}
        return InferenceOutput(
            job.example, self._task.merge(job.example, job.views, decoded), losses
        )
