"""The `describe` and `fetch` commands, which plan a run without starting it."""

import contextlib
import itertools
from typing import Any

from input_pipelines.dataset import Dataset, numbered
from trainers import start
from trainers.config.loading import Recipe
from trainers.config.settings import Settings
from trainers.config.values import Values, nest
from trainers.errors import ConfigError
from trainers.machines import backend
from trainers.plan import Plan, read_settings, training_data
from trainers.reporting import console, overview
from trainers.tasks import find_task


def describe(recipe: Recipe, overrides: Values) -> dict[str, Any]:
    plan = plan_without_running(recipe, overrides)
    params = plan.state_shapes.weights.params
    console.say("\n".join(f"{key} = {value!r}" for key, value in plan.settings.values.items()))
    console.say(f"\n{overview.parameter_table(plan)}\n{overview.introduction(plan)}")
    flops, memory = overview.forward_flops(plan), overview.step_memory(plan)
    console.say(f"Compute:  {flops / 1e9:.2f} GFLOPs per image, forward")
    console.say(f"Memory:   {memory / 2**20:,.0f} MiB per device for a train step")
    return {
        "config": nest(plan.settings.values),
        "classes": plan.task.class_names,
        "parameters": overview.count(params),
        "trainable_parameters": overview.count(plan.step.trainable(params)),
        "flops": flops,
        "memory_bytes": memory,
    }


def fetch(recipe: Recipe, overrides: Values) -> None:
    """Fetches what a run on real data would need, whether or not those data are here."""
    overrides = {k: x for k, x in overrides.items() if k.startswith("model.") and "init_" not in k}
    plan = plan_without_running(recipe, overrides)
    if "model.pretrained" in plan.settings.derived:
        with contextlib.suppress(ConfigError):  # This network has no weights.
            plan = plan_without_running(recipe, overrides | {"model.pretrained": True})
    if plan.config.model.pretrained:
        console.say(f"{len(plan.task.pretrained())} pretrained tensors are cached for offline use.")
    else:
        console.say("This config trains from scratch, so there is nothing to fetch.")


def plan_without_running(recipe: Recipe, overrides: Values) -> Plan:
    settings = read_settings(recipe, overrides)
    backend.prepare(settings.values)
    if settings["model.init_from"]:
        settings.resume(start.network_settings(settings["model.init_from"], settings["task"]))
    if settings["preset.data"] and settings["data.path"] is None:
        return Plan.make(settings, _stand_in_data(settings))
    return Plan.make(settings, training_data(settings))


def _stand_in_data(settings: Settings) -> list[Dataset]:
    """Generated images, with as many classes and examples as the preset's real data have."""
    generated = find_task(settings["task"]).open_data(settings)
    records = list(
        itertools.islice(itertools.cycle(generated.split("train")), settings["preset.images"])
    )
    classes = numbered([f"class_{label}" for label in range(settings["preset.classes"])])
    return [Dataset("a stand-in for the preset's data", "generated", classes, {"train": records})]
