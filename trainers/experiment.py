"""Everything about a run that is settled before anything compiles or is written."""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

from input_pipelines import loader
from input_pipelines.dataset import Dataset, join
from input_pipelines.example import Record
from input_pipelines.loader import Interleaved, Stream, Transform
from models.layers.ops import tuned_layers
from trainers.config import resolve, times
from trainers.config.config import Config
from trainers.config.measurement import TrainingSet
from trainers.distributed import backend
from trainers.distributed.mesh import DeviceMesh
from trainers.errors import ConfigError
from trainers.methods import find_task
from trainers.optim import optimizers, patterns
from trainers.optim.schedules import Schedule
from trainers.state import TrainState, Weights
from trainers.step import TrainStep
from trainers.task import Task

_HEAD_TENSORS = 150  # A neck with its heads has up to so many, and a transformer more.


@runtime_checkable
class HasLevels(Protocol):
    def at_level(self, seen: Dataset) -> Task:
        """The task that samples and validates while `seen` is all the data, on one network."""


@runtime_checkable
class TrainsOnParts(Protocol):
    """A task whose images are cropped before `augment`, or give samples of several shapes."""

    def training_transform(self) -> Transform: ...

    def bucket(self, record: Record) -> int:
        """A batch holds records of one bucket, whose samples all have the same shapes."""


def training_transform(task: Task) -> Transform:
    return task.training_transform() if isinstance(task, TrainsOnParts) else task.augment()


@dataclasses.dataclass(frozen=True)
class Experiment:
    config: Config
    levels: Sequence[Dataset]
    dataset: Dataset  # All the levels together.
    mesh: DeviceMesh
    task: Task
    step: TrainStep
    stretched: Sequence[str]  # Keys that differ from the saved run's only as `schedule.steps` does.

    @classmethod
    def make(cls, config: Config, levels: Sequence[Dataset]) -> "Experiment":
        mesh = DeviceMesh.choose(config["train.devices"], config["train.shard_state"])
        data = TrainingSet.of(levels, mesh.hardware())
        stretched = resolve.resolve(config, data)
        task = find_task(config["task"])(config, data.dataset.classes)
        experiment = cls(config, levels, data.dataset, mesh, task, TrainStep(task), stretched)
        experiment._check_optimizer()
        return experiment

    def task_at(self, level: int) -> Task:
        if level + 1 < len(self.levels) and isinstance(self.task, HasLevels):
            return self.task.at_level(join(self.levels[: level + 1]))
        return self.task

    def stream_of(self, level: int) -> Interleaved:
        """The batch stream of a curriculum level, whose steps count from the level's start."""
        return self.stream if level == len(self.levels) - 1 else self._new_stream(level)

    def _new_stream(self, level: int) -> Interleaved:
        config, task = self.config, self.task_at(level)
        parts = [list(data.splits["train"]) for data in self.levels[: level + 1]]
        buckets = collections.defaultdict(list)
        bucket_of = task.bucket if isinstance(task, TrainsOnParts) else lambda record: 0
        for record in loader.mixed(parts, config.curriculum.share):
            buckets[bucket_of(record)].append(record)
        basics = training_transform(task), config.train.batch_size, config.seed, config.data.shuffle
        host = (jax.process_index(), jax.process_count())
        return Interleaved([Stream(buckets[key], *basics, *host) for key in sorted(buckets)])

    @functools.cached_property
    def stream(self) -> Interleaved:
        """The batch stream of the final curriculum level."""
        return self._new_stream(len(self.levels) - 1)

    @functools.cached_property
    def _first_sample(self) -> dict[str, np.ndarray]:
        return self.stream.streams[0].sample(0)

    def batch_shapes(self, size: int | None = None) -> dict[str, jax.ShapeDtypeStruct]:
        rows = size or self.config.train.batch_size
        return {
            key: jax.ShapeDtypeStruct((rows, *x.shape), jax.dtypes.canonicalize_dtype(x.dtype))
            for key, x in self._first_sample.items()
        }

    @functools.cached_property
    def steps_per_epoch(self) -> float:
        images = TrainingSet.of(self.levels, self.mesh.hardware()).images
        return times.steps_per_epoch(self.config, images)

    @property
    def best_score(self) -> str:
        """The evaluator's key that picks the best checkpoint of this run."""
        return self.config.get("eval.score") or self.task.score

    @property
    def caches_features(self) -> bool:
        return (self.config.train.view_repeats or 1) > 1

    @functools.cached_property
    def step_batch_shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        """A batch as the step gets it: with the frozen layers' outputs, under the feature cache."""
        batch = self.batch_shapes()
        if not self.caches_features:
            return batch
        features = jax.eval_shape(self.step.features, self.state_shapes.weights, batch)
        if not features:
            raise ConfigError("train.view_repeats needs a network with frozen layers to cache.")
        return batch | features

    def random_weights(self, key: jax.Array) -> Weights:
        batch = {name: jnp.zeros(x.shape, x.dtype) for name, x in self.batch_shapes(1).items()}
        with tuned_layers(False):  # Only the shapes matter, and the stock layers trace faster.
            return Weights.of(self.task.model.init(key, *self.task.inputs(batch)))

    @functools.cached_property
    def state_shapes(self) -> TrainState:
        return jax.eval_shape(lambda: self.step.first_state(self.random_weights(jax.random.key(0))))

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.config)

    def lower(self, batches: Sequence[Any] = ()) -> Any:
        """The traced `TrainStep.several` for such batches, by default one. It donates the state."""
        state, mesh = self.mesh.state_shardings(self.state_shapes), self.mesh
        batches = list(batches) or [self.step_batch_shapes]
        tensors = len(self.step.trainable(self.state_shapes.weights.params))
        is_head = self.caches_features and tensors <= _HEAD_TENSORS
        return jax.jit(
            self.step.several,
            in_shardings=(state, mesh.batches, mesh.replicated),
            out_shardings=(state, mesh.replicated),
            donate_argnums=0,
            compiler_options=backend.compiler_options(self.config.train, is_head=is_head),
        ).lower(self.state_shapes, batches, [self.schedule.shapes] * len(batches))

    def _check_optimizer(self) -> None:
        params, optimizer = self.state_shapes.weights.params, self.config.optimizer
        multiplied = [pattern for pattern, _ in optimizer.rate_multipliers]
        by_key = {"freeze": optimizer.freeze, "no_decay": optimizer.no_decay}
        for name, listed in (by_key | {"rate_multipliers": multiplied}).items():
            # A recipe's patterns may be for another backbone, so only the user's must match.
            if self.config.is_changed(f"optimizer.{name}"):
                patterns.require_matches(f"optimizer.{name}", listed, params)
        if not self.step.trainable(params):
            raise ConfigError("optimizer.freeze leaves nothing to train.")
        if not self.config.declared["optimizer.options"].unmet(self.config):
            optimizers.require_usable(optimizer, self.step.trainable(params))
