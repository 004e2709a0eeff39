"""Opening a saved run, or a published model, for evaluation or prediction."""

import dataclasses
from collections.abc import Collection, Sequence

from input_pipelines.dataset import Category
from input_pipelines.example import Record
from input_pipelines.splitting.history import SeenImages
from trainers.config.loading import Recipe, read_settings
from trainers.config.settings import Settings
from trainers.config.values import Values, to_config
from trainers.distributed import backend, hosts
from trainers.distributed.mesh import DeviceMesh
from trainers.errors import ConfigError
from trainers.methods import find_task
from trainers.reporting import console
from trainers.runs.folder import RunFolder
from trainers.runs.weights_file import SavedModel, locate_model, seen_by
from trainers.state import Weights, inference_weights
from trainers.task import Task

# These were about the machine that trained, or have been worked out into steps.
_FORGOTTEN = {"train.devices": None, "train.compile_cache": True, "train.epochs": None}


@dataclasses.dataclass(frozen=True)
class SavedRun:
    settings: Settings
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
        guest: bool = False,
    ) -> "SavedRun":
        """Takes the `overrides` that `command` does: `eval`, `predict` or `export`."""
        folder, record, chosen = locate_model(workdir, checkpoint)
        if record is None:
            raise ConfigError(
                f"{chosen.path} lies outside its run folder, whose config.json it needs."
            )
        recipe = Recipe(workdir, record.values | _FORGOTTEN)
        settings = read_settings(recipe, overrides or {}, command)
        settings.saved = record.values
        settings.suggest_size(record.values["data.image_size"])
        run = cls._build(settings, record.classes, chosen, cluster, guest)
        run.task.tuned_threshold = chosen.operating_point().get("threshold")
        return dataclasses.replace(run, folder=folder, derived=record.about.get("derived", ()))

    @classmethod
    def published(
        cls,
        recipe: Recipe,
        command: str,
        overrides: Values | None = None,
        cluster: hosts.Cluster | None = None,
        guest: bool = False,
    ) -> "SavedRun":
        """A method's published model as it is, with the classes that it was trained on."""
        settings = read_settings(recipe, overrides or {}, command)
        classes = find_task(settings["task"]).published(settings)
        return cls._build(settings, classes, None, cluster, guest)

    @classmethod
    def _build(
        cls,
        settings: Settings,
        classes: Sequence[Category],
        chosen: SavedModel | None,
        cluster: hosts.Cluster | None,
        guest: bool,
    ) -> "SavedRun":
        kind = find_task(settings["task"])
        settings.refuse_inapplicable()
        kind.check(settings)
        backend.prepare(settings.values, guest)
        (cluster or hosts.Cluster()).join()
        mesh = DeviceMesh.choose(settings["train.devices"])
        if settings["train.matmul_precision"] not in (None, "float32"):
            # The machine that trained chose it, and this one may be slow at it.
            fastest = settings.overrides.get("train.precision") or mesh.hardware().matmul_precision
            settings.values["train.matmul_precision"] = settings.overrides.get(
                "train.matmul_precision", fastest
            )
        task = kind(to_config(settings.values), classes)
        return cls(settings, task, chosen, mesh)

    @property
    def step(self) -> int:
        return self.checkpoint.step if self.checkpoint else 0

    @property
    def description(self) -> str:
        return f"step {self.step}" if self.checkpoint else "the published weights"

    def weights(self) -> Weights:
        if self.checkpoint:
            return inference_weights(self.checkpoint.arrays())
        tensors = dict(self.task.pretrained())
        stats = {n: tensors.pop(n) for n in list(tensors) if n.endswith(("/mean", "/var"))}
        return Weights(tensors, stats)

    def with_values(self, changes: Values) -> "SavedRun":
        """The same model under other test-time settings."""
        task = type(self.task)(to_config(self.settings.values | changes), self.task.classes)
        task.tuned_threshold = self.task.tuned_threshold
        return dataclasses.replace(self, task=task)

    def with_room_for(self, records: Sequence[Record]) -> "SavedRun":
        """The model with the limits that Foveal chose raised to what scoring `records` needs."""
        chosen = set(self.derived) - self.settings.overrides.keys()
        needed = self.task.limits_for(records)
        raised = {key: x for key, x in needed.items() if key in chosen and x > self.settings[key]}
        for key, value in raised.items():
            console.say(f"{key} is raised from {self.settings[key]} to {value} for these images.")
        return self.with_values(raised) if raised else self

    def seen_images(self) -> SeenImages | None:
        return seen_by(self.folder, self.checkpoint)
