"""The `describe` and `fetch` commands, which set a run up without starting it."""

import contextlib
import itertools
from typing import Any

from input_pipelines.dataset import Dataset, numbered
from trainers import initialization
from trainers.config.loading import Recipe, read_settings
from trainers.config.settings import Settings
from trainers.config.values import Values, nest
from trainers.data_splits import training_data
from trainers.distributed import backend
from trainers.errors import ConfigError
from trainers.experiment import Experiment
from trainers.methods import find_task
from trainers.reporting import console, overview


def describe(recipe: Recipe, overrides: Values) -> dict[str, Any]:
    experiment = dry_run(recipe, overrides)
    params = experiment.state_shapes.weights.params
    console.say(
        "\n".join(f"{key} = {value!r}" for key, value in experiment.settings.values.items())
    )
    console.say(f"\n{overview.parameter_table(experiment)}\n{overview.introduction(experiment)}")
    flops, memory = overview.forward_flops(experiment), overview.step_memory(experiment)
    console.say(f"Compute:  {flops / 1e9:.2f} GFLOPs to predict an image")
    console.say(f"Memory:   {memory / 2**20:,.0f} MiB per device for a train step")
    return {
        "config": nest(experiment.settings.values),
        "classes": experiment.task.class_names,
        "parameters": overview.count(params),
        "trainable_parameters": overview.count(experiment.step.trainable(params)),
        "flops": flops,
        "memory_bytes": memory,
    }


def fetch(recipe: Recipe, overrides: Values) -> None:
    """Fetches what a run on real data would need, whether or not those data are here."""
    read_settings(recipe, overrides)  # Refuses a mistyped key, also among those left out below.
    # These may choose the network, and the others need the data.
    choosing = ("model.", "loss.", "augment.", "optimizer.", "train.remat")
    overrides = {k: x for k, x in overrides.items() if k.startswith(choosing) and "init_" not in k}
    experiment = dry_run(recipe, overrides)
    if "model.pretrained" in experiment.settings.derived:
        with contextlib.suppress(ConfigError):  # This network has no weights.
            experiment = dry_run(recipe, overrides | {"model.pretrained": True})
    if experiment.config.model.pretrained:
        console.say(
            f"{len(experiment.task.pretrained())} pretrained tensors are cached for offline use."
        )
    else:
        console.say("This config trains from scratch, so there is nothing to fetch.")


def dry_run(recipe: Recipe, overrides: Values) -> Experiment:
    settings = read_settings(recipe, overrides)
    backend.prepare(settings.values)
    initialization.inherit_settings(settings)
    if settings["preset.data"] and settings["data.path"] is None:
        return Experiment.make(settings, _stand_in_data(settings))
    return Experiment.make(settings, training_data(settings))


def _stand_in_data(settings: Settings) -> list[Dataset]:
    """Generated images, with as many classes and examples as the preset's real data have."""
    generated = find_task(settings["task"]).open_data(settings)
    records = list(
        itertools.islice(itertools.cycle(generated.split("train")), settings["preset.images"])
    )
    classes = numbered([f"class_{label}" for label in range(settings["preset.classes"])])
    return [Dataset("a stand-in for the preset's data", "generated", classes, {"train": records})]
