"""Opening a saved run for evaluation or prediction."""

import dataclasses

from input_pipelines.dataset import UNSPLIT, Dataset, join
from trainers.config.loading import Recipe, read_settings
from trainers.config.settings import Settings
from trainers.config.values import Values, to_config
from trainers.distributed import backend, hosts
from trainers.distributed.mesh import DeviceMesh
from trainers.errors import ConfigError
from trainers.experiment import levels_up_to
from trainers.methods import find_task
from trainers.runs import checkpoint_manager
from trainers.runs.checkpoint import Checkpoint
from trainers.state import Weights, inference_weights
from trainers.task import Task

# These were about the machine that trained, or have been worked out into steps.
_FORGOTTEN = {"train.devices": None, "train.compile_cache": True, "train.epochs": None}


@dataclasses.dataclass(frozen=True)
class SavedRun:
    settings: Settings
    task: Task
    checkpoint: Checkpoint
    mesh: DeviceMesh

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
        folder, chosen = checkpoint_manager.locate(workdir, checkpoint)
        record = folder.record()
        if record is None:
            raise ConfigError(
                f"{chosen.path} lies outside its run folder, whose config.json it needs."
            )
        recipe = Recipe(folder.name, record.values | _FORGOTTEN)
        settings = read_settings(recipe, overrides or {}, command)
        kind = find_task(settings["task"])
        settings.saved = record.values
        settings.suggest_size(record.values["data.image_size"])
        settings.refuse_inapplicable()
        kind.check(settings)
        backend.prepare(settings.values, guest)
        (cluster or hosts.Cluster()).join()
        task = kind(to_config(settings.values), record.classes)
        return cls(settings, task, chosen, DeviceMesh.choose(settings["train.devices"]))

    def weights(self) -> Weights:
        return inference_weights(self.checkpoint.arrays())

    def data_to_score(self, split: str | None) -> tuple[Dataset, str]:
        """The data with the run's classes, and the split: by default the one it validated on."""
        settings = self.settings
        if "data.path" in settings.overrides:  # Another folder may be in another format.
            settings.values["data.format"] = settings.overrides.get("data.format")
        dataset = self.task.open_data(settings)
        if settings["data.path"] == settings.recipe["data.path"] and settings["eval.enabled"]:
            own = join(levels_up_to(dataset, settings))
            renamed = {own.origins.get(role, role): x for role, x in own.splits.items()}
            dataset = dataclasses.replace(own, splits=dataset.splits | renamed)
            if split is None or (split == "val" and split not in dataset.splits):
                split = own.origins.get("val", "val")
        dataset = dataset.with_classes(self.task.classes)
        fallback = UNSPLIT if UNSPLIT in dataset.splits else next(iter(dataset.splits), "val")
        return dataset, split or dataset.held_out() or fallback
