"""Opening a saved run for evaluation or prediction."""

import dataclasses

from configs.base import base_config
from input_pipelines.dataset import UNSPLIT, Dataset, join
from trainers.config.loading import Recipe, load_recipe
from trainers.config.settings import Settings
from trainers.config.values import Values, to_config
from trainers.errors import ConfigError
from trainers.machines import backend, hosts
from trainers.machines.devices import Layout
from trainers.optim import patterns
from trainers.plan import levels_up_to, read_settings
from trainers.runs import keeper
from trainers.runs.checkpoint import Checkpoint
from trainers.state import Weights, inference_weights
from trainers.tasks import BUILT_IN, find_task
from trainers.tasks.base import Task

_ADJUSTABLE = (
    "test.*",
    "eval.batch_size",
    "train.precision",
    "train.devices",
    "train.compile_cache",
)
# These were about the machine that trained, or have been worked out into steps.
_FORGOTTEN = {"train.devices": None, "train.compile_cache": True, "train.epochs": None}


@dataclasses.dataclass(frozen=True)
class TrainedRun:
    settings: Settings
    task: Task
    checkpoint: Checkpoint
    layout: Layout

    @classmethod
    def open(
        cls,
        workdir: str,
        checkpoint: str | int | None = None,
        overrides: Values | None = None,
        also_adjustable: tuple[str, ...] = (),
        cluster: hosts.Cluster | None = None,
        guest: bool = False,
    ) -> "TrainedRun":
        folder, chosen = keeper.locate(workdir, checkpoint)
        record = folder.record()
        if record is None:
            raise ConfigError(
                f"{chosen.path} lies outside its run folder, whose config.json it needs."
            )
        # A key that was added after the run was saved has its default.
        name = record.values.get("task", "")
        defaults = load_recipe(name if name in BUILT_IN else base_config(name)).values
        recipe = Recipe(folder.name, defaults | record.values | _FORGOTTEN)
        settings = read_settings(recipe, overrides or {})
        kind = find_task(settings["task"])
        adjustable = (*also_adjustable, *kind.adjustable, *_ADJUSTABLE)
        for key in settings.overrides:
            if not patterns.matches(key, adjustable):
                raise ConfigError(f"{key} has no effect here. These do: {', '.join(adjustable)}.")
        settings.resume(record.values)
        settings.suggest_size(record.values["data.image_size"])
        kind.check(settings)
        backend.prepare(settings.values, guest)
        (cluster or hosts.Cluster()).join()
        task = kind(to_config(settings.values), record.classes)
        return cls(settings, task, chosen, Layout.choose(settings["train.devices"]))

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
            dataset = dataclasses.replace(own, splits=dataset.splits | own.splits)
        dataset = dataset.with_classes(self.task.classes)
        fallback = UNSPLIT if UNSPLIT in dataset.splits else next(iter(dataset.splits), "val")
        return dataset, split or dataset.held_out() or fallback
