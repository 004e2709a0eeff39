"""Opening a saved run, or a published model, for evaluation or prediction."""

import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import Protocol, runtime_checkable

from input_pipelines.dataset import Category
from input_pipelines.example import Record
from input_pipelines.splitting.history import SeenImages
from trainers.config.config import RECIPE, Config
from trainers.config.files import ConfigFile, recipes_of
from trainers.config.loading import read_config
from trainers.config.values import Values
from trainers.distributed import backend, hosts
from trainers.distributed.mesh import DeviceMesh
from trainers.errors import ConfigError
from trainers.inference.batching import Inference
from trainers.inference.trained_model import Infer
from trainers.methods import find_task
from trainers.reporting import console
from trainers.runs.folder import RunFolder
from trainers.runs.original_file import OriginalFile
from trainers.runs.weights_file import SavedModel, locate_model, seen_by
from trainers.state import Weights, inference_weights
from trainers.task import Task

# These were about the machine that trained, or have been worked out into steps.
_FORGOTTEN = {"train.devices": None, "train.compile_cache": True, "train.epochs": None}


@runtime_checkable
class HasLimits(Protocol):
    def limits_for(self, records: Sequence[Record]) -> dict[str, int]:
        """The least values of test-time limits with which these records can be scored in full."""


@dataclasses.dataclass(frozen=True)
class SavedRun:
    """A `TrainedModel` that JAX runs."""

    config: Config
    task: Task
    checkpoint: SavedModel | None  # None for a published model.
    mesh: DeviceMesh
    folder: RunFolder | None = None  # None for a weights file too.
    derived: Collection[str] = ()  # The keys whose values Foveal chose.

    @classmethod
    def open(
        cls,
        workdir: str,
        command: str,
        checkpoint: str | int | None = None,
        overrides: Values | None = None,
        cluster: hosts.Cluster | None = None,
        tune_process: bool = True,
    ) -> "SavedRun":
        """Takes the `overrides` that `command` does: `eval`, `predict` or `export`."""
        folder, record, chosen = locate_model(workdir, checkpoint)
        if record is None:
            raise ConfigError(
                f"{chosen.path} lies outside its run folder, whose config.json it needs."
            )
        values = record.values | _FORGOTTEN
        assumed = chosen.original.assumed if isinstance(chosen, OriginalFile) else ()
        config = read_config(ConfigFile.of_run(values), overrides or {}, command, also=assumed)
        config.resume(values, record.about["sources"])
        run = cls._build(config, record.classes, chosen, cluster, tune_process)
        if isinstance(chosen, OriginalFile):
            console.say(chosen.introduction)
        if assumed:
            console.say(f"It runs with {', '.join(f'{key}={config[key]}' for key in assumed)}.")
        run.task.tuned_threshold = chosen.operating_point().get("threshold")
        return dataclasses.replace(run, folder=folder, derived=record.about.get("derived", ()))

    @classmethod
    def published(
        cls,
        file: ConfigFile,
        command: str,
        overrides: Values | None = None,
        cluster: hosts.Cluster | None = None,
        tune_process: bool = True,
    ) -> "SavedRun":
        """A method's published model as it is, with the classes that it was trained on."""
        config = read_config(file, overrides or {}, command)
        classes = getattr(find_task(config["task"]), "published_classes", None)
        if classes is None:
            raise ConfigError(f"{config['task']} must be trained first. Pass a run's --workdir.")
        recipe = recipes_of(config["task"]).usual["published"]
        config.use_recipe(recipe)
        for name in recipe.keys() - config.given.keys():
            config.set_value(name, recipe[name], RECIPE)
        return cls._build(config, classes, None, cluster, tune_process)

    @classmethod
    def _build(
        cls,
        config: Config,
        classes: Sequence[Category],
        chosen: SavedModel | None,
        cluster: hosts.Cluster | None,
        tune_process: bool,
    ) -> "SavedRun":
        kind = find_task(config["task"])
        config.drop_inapplicable()
        kind.check(config)
        backend.prepare(config, tune_process)
        (cluster or hosts.Cluster()).join()
        mesh = DeviceMesh.choose(config["train.devices"])
        if config["train.matmul_precision"] not in (None, "float32"):
            # The machine that trained chose it, and this one may be slow at it.
            fastest = config.flags.get("train.precision") or mesh.hardware().matmul_precision
            config.set_value(
                "train.matmul_precision", config.flags.get("train.matmul_precision") or fastest
            )
        task = kind(config, classes)
        return cls(config, task, chosen, mesh)

    @property
    def step(self) -> int:
        return self.checkpoint.step if self.checkpoint else 0

    @property
    def location(self) -> str | None:
        return str(self.checkpoint.path) if self.checkpoint else None

    @property
    def description(self) -> str:
        if isinstance(self.checkpoint, OriginalFile):
            return f"the weights in {self.checkpoint.path.name}"
        return f"step {self.step}" if self.checkpoint else "the published weights"

    def weights(self) -> Weights:
        if self.checkpoint:
            return inference_weights(self.checkpoint.arrays())
        tensors = dict(self.task.fine_tuning.pretrained())
        stats = {n: tensors.pop(n) for n in list(tensors) if n.endswith(("/mean", "/var"))}
        return Weights(tensors, stats)

    @functools.cached_property
    def _weights_on_devices(self) -> Weights:
        return self.mesh.local().put_state(self.weights())

    def inference(self, batch_size: int, with_losses: bool = False) -> Infer:
        inference = Inference(self.task, self.mesh, batch_size, with_losses)
        return functools.partial(inference, self._weights_on_devices)

    def with_values(self, changes: Values) -> "SavedRun":
        """The same model under other test-time settings."""
        task = type(self.task)(self.config.replace(changes), self.task.classes)
        task.tuned_threshold = self.task.tuned_threshold
        return dataclasses.replace(self, task=task)

    def with_room_for(self, records: Sequence[Record]) -> "SavedRun":
        """The model with the limits that Foveal chose raised to what scoring `records` needs."""
        chosen = set(self.derived) - self.config.flags.keys()
        needed = self.task.limits_for(records) if isinstance(self.task, HasLimits) else {}
        raised = {key: x for key, x in needed.items() if key in chosen and x > self.config[key]}
        for key, value in raised.items():
            console.say(f"{key} is raised from {self.config[key]} to {value} for these images.")
        return self.with_values(raised) if raised else self

    def seen_images(self) -> SeenImages | None:
        return seen_by(self.folder, self.checkpoint)
