"""Everything about a run that is settled before anything compiles or is written."""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from input_pipelines import loader
from input_pipelines.dataset import Dataset, join
from input_pipelines.loader import Interleaved, Stream
from models.layers.ops import tuned_layers
from trainers.config import checks, derive
from trainers.config.settings import Settings
from trainers.config.shared_keys import NO_DECAY
from trainers.config.values import to_config
from trainers.distributed import backend
from trainers.distributed.mesh import DeviceMesh
from trainers.errors import ConfigError
from trainers.methods import find_task
from trainers.optim import patterns
from trainers.reporting import console
from trainers.state import TrainState, Weights
from trainers.step import TrainStep
from trainers.task import Task


def _convert_schedule(settings: Settings, epoch: int) -> list[str]:
    """Puts the schedule's times in steps. Returns the keys that match at the saved run's span."""
    span, saved = settings["schedule.steps"], settings.saved
    before = derive.schedule_in_steps(settings, epoch, saved.get("schedule.steps") or span)
    settings.values |= derive.schedule_in_steps(settings, epoch, span)
    return [key for key in saved if key.startswith("schedule.") and before.get(key) == saved[key]]


@dataclasses.dataclass(frozen=True)
class Experiment:
    settings: Settings
    config: ConfigDict
    levels: Sequence[Dataset]
    dataset: Dataset  # All the levels together.
    mesh: DeviceMesh
    task: Task
    step: TrainStep
    stretched: Sequence[str]  # Keys that differ from the saved run's only as `schedule.steps` does.

    @classmethod
    def make(cls, settings: Settings, levels: Sequence[Dataset]) -> "Experiment":
        dataset = join(levels)
        mesh = DeviceMesh.choose(settings["train.devices"], settings["train.shard_state"])
        kind, hardware = find_task(settings["task"]), mesh.hardware()
        kind.suggest(settings, kind.as_trained_on(settings, dataset, hardware), hardware)
        epoch = sum(len(level.splits["train"]) for level in levels if not level.filler)
        derive.complete(settings, epoch, len(levels), hardware)
        stretched = _convert_schedule(settings, epoch)
        settings.refuse_inapplicable()
        checks.check_shared(settings, hardware)
        kind.check(settings)
        if (warmup := settings["schedule.warmup_steps"]) >= (steps := settings["train.steps"]):
            console.warn(
                f"The warm-up takes {warmup:,} steps and the run {steps:,}, so it never trains at "
                "optimizer.learning_rate. Lower schedule.warmup_steps."
            )
        if not settings["preset.data"]:  # A published recipe covers more than one run may use.
            for name, message in settings.unused.items():
                if settings.saved.get(name) != settings[name]:  # Else it was said at the start.
                    console.warn(message)
        if settings["eval.enabled"] and settings["data.path"] and not dataset.splits["val"]:
            console.warn(f"No image in {dataset.source} is apart from training, so none is scored.")
            settings.values["eval.enabled"] = settings.derived["eval.enabled"] = False
        config = to_config(settings.values)
        task = kind(config, dataset.classes)
        experiment = cls(
            settings, config, levels, dataset, mesh, task, TrainStep(task, config), stretched
        )
        experiment._check_patterns()
        return experiment

    def task_at(self, level: int) -> Task:
        is_last = level == len(self.levels) - 1
        return self.task if is_last else self.task.at_level(join(self.levels[: level + 1]))

    def stream_of(self, level: int) -> Interleaved:
        """The batch stream of a curriculum level, whose steps count from the level's start."""
        return self.stream if level == len(self.levels) - 1 else self._new_stream(level)

    def _new_stream(self, level: int) -> Interleaved:
        config, task = self.config, self.task_at(level)
        parts = [list(data.splits["train"]) for data in self.levels[: level + 1]]
        buckets = collections.defaultdict(list)
        for record in loader.mixed(parts, config.curriculum.share):
            buckets[task.bucket(record)].append(record)
        basics = (
            task.training_transform(),
            config.train.batch_size,
            config.seed,
            config.data.shuffle,
        )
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

    @property
    def best_score(self) -> str:
        """The evaluator's key that picks the best checkpoint of this run."""
        return self.config.eval.get("score") or self.task.score

    @property
    def caches_features(self) -> bool:
        return (self.config.train.view_repeats or 1) > 1

    @functools.cached_property
    def step_batch_shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        """A batch as the step gets it: with the frozen layers' outputs, if those are kept."""
        batch = self.batch_shapes()
        if not self.caches_features:
            return batch
        features = jax.eval_shape(self.step.features, self.state_shapes.weights, batch)
        if not features:
            raise ConfigError("train.view_repeats needs a network with frozen layers to keep.")
        return batch | features

    def random_weights(self, key: jax.Array) -> Weights:
        batch = {name: jnp.zeros(x.shape, x.dtype) for name, x in self.batch_shapes(1).items()}
        with tuned_layers(False):  # Only the shapes matter, and the stock layers trace faster.
            return Weights.of(self.task.model.init(key, *self.task.inputs(batch)))

    @functools.cached_property
    def state_shapes(self) -> TrainState:
        return jax.eval_shape(lambda: self.step.first_state(self.random_weights(jax.random.key(0))))

    def lower(self, batches: Sequence[Any] = ()) -> Any:
        """The traced program for such batches, by default one. The state is donated."""
        state = self.mesh.state_shardings(self.state_shapes)
        return jax.jit(
            self.step.several,
            in_shardings=(state, self.mesh.batches),
            out_shardings=(state, self.mesh.replicated),
            donate_argnums=0,
            compiler_options=backend.compiler_options(self.config.train),
        ).lower(self.state_shapes, list(batches) or [self.step_batch_shapes])

    def compile_in_background(self) -> Future[Any]:
        """The step for one batch of `step_batch_shapes`. XLA compiles without Python's lock."""
        thread = ThreadPoolExecutor(1, thread_name_prefix="compiler")
        program = thread.submit(self.lower().compile)
        thread.shutdown(wait=False)
        return program

    def _check_patterns(self) -> None:
        params, optimizer = self.state_shapes.weights.params, self.config.optimizer
        patterns.require_matches("optimizer.freeze", optimizer.freeze, params)
        multiplied = [pattern for pattern, _ in optimizer.rate_multipliers]
        patterns.require_matches("optimizer.rate_multipliers", multiplied, params)
        if optimizer.no_decay != NO_DECAY:
            patterns.require_matches("optimizer.no_decay", optimizer.no_decay, params)
        if not self.step.trainable(params):
            raise ConfigError("optimizer.freeze leaves nothing to train.")
