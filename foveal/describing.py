"""The `describe` and `fetch` commands, which plan a run without starting it."""

from typing import Any

from trainers import backend
from trainers.config.loading import Recipe
from trainers.config.values import Values, nest
from trainers.plan import Plan, read_settings, training_data
from trainers.reporting import console, overview


def describe(recipe: Recipe, overrides: Values) -> dict[str, Any]:
    plan = _plan(recipe, overrides)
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
    if "model.pretrained" not in overrides and recipe.values.get("model.pretrained") is None:
        overrides = overrides | {"model.pretrained": True}
    plan = _plan(recipe, overrides)
    if plan.config.model.pretrained:
        console.say(f"{len(plan.task.pretrained())} pretrained tensors are cached for offline use.")
    else:
        console.say("This config trains from scratch, so there is nothing to fetch.")


def _plan(recipe: Recipe, overrides: Values) -> Plan:
    settings = read_settings(recipe, overrides)
    backend.prepare(settings.values)
    return Plan.make(settings, training_data(settings))
