"""Opening a saved run, or a published model, for evaluation or prediction."""

import dataclasses
from collections.abc import Sequence

from input_pipelines.dataset import UNSPLIT, Category, Dataset, join
from trainers.config.loading import Recipe, read_settings
from trainers.config.settings import Settings
from trainers.config.values import Values, to_config
from trainers.data_sources import open_data
from trainers.data_validation import validated
from trainers.distributed import backend, hosts
from trainers.distributed.mesh import DeviceMesh
from trainers.errors import ConfigError
from trainers.experiment import levels_up_to
from trainers.methods import find_task
from trainers.runs.folder import RunFolder
from trainers.runs.weights_file import SavedModel, locate_model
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
        return dataclasses.replace(run, folder=folder)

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

    def split_to_score(self, split: str | None) -> tuple[Dataset, str]:
        """As `data_to_score`, with only that split, and without its unreadable images."""
        dataset, split = self.data_to_score(split)
        only = dataclasses.replace(dataset, splits={split: dataset.split(split)})
        return validated(only, self.settings["task"]), split

    def data_to_score(self, split: str | None) -> tuple[Dataset, str]:
        """The data with the run's classes, and the split: by default the one it validated on."""
        settings = self.settings
        if "data.path" in settings.overrides:  # Another folder may be in another format.
            settings.values["data.format"] = settings.overrides.get("data.format")
        if self.folder is None and settings["data.path"] is None:
            raise ConfigError("Name the data to score on with --config.data.path=DIR.")
        dataset = open_data(settings)
        same_data = settings["data.path"] == settings.recipe["data.path"]
        if self.checkpoint is None:  # Its names are in lower case, with spaces.
            named = (x._replace(name=x.name.lower().replace("_", " ")) for x in dataset.classes)
            dataset = dataclasses.replace(dataset, classes=tuple(named))
        elif same_data and settings["eval.enabled"]:
            own = join(levels_up_to(dataset, settings))
            renamed = {own.origins.get(role, role): x for role, x in own.splits.items()}
            dataset = dataclasses.replace(own, splits=dataset.splits | renamed)
            if split is None or (split == "val" and split not in dataset.splits):
                split = own.origins.get("val", "val")
        dataset = dataset.with_classes(self.task.classes)
        fallback = UNSPLIT if UNSPLIT in dataset.splits else next(iter(dataset.splits), "val")
        return dataset, split or dataset.held_out() or fallback
