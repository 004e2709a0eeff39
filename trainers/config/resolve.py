"""Completing a config once the data and the machine are known: the recipe, then measurements."""

import math

from trainers.config import checks, times
from trainers.config.config import DATA, DEFAULT, Config
from trainers.config.measurement import TrainingSet
from trainers.methods import find_task
from trainers.reporting import console


def resolve(config: Config, data: TrainingSet) -> list[str]:
    """Gives every key its value, and checks them together.

    It returns the keys that differ from a saved run's only because `schedule.steps` does.
    """
    task, hardware = find_task(config["task"]), data.hardware
    if config["recipe"] is None:
        config.set_value("recipe", config.recipes.pick(config, hardware.accelerated), DEFAULT)
    config.use_recipe(config.recipes.by_name.get(config["recipe"], config.recipe_values))
    config.measure(data)
    task.suggest(config, data.dataset, hardware)
    is_open = "train.batch_size" not in (*config.given, *config.kept)
    if is_open and config["recipe"] not in config.recipes.presets:
        shares = math.ceil(config["train.batch_size"] / hardware.devices)
        config.set_value("train.batch_size", shares * hardware.devices)
    if config["train.epochs"] is not None:
        steps = times.length_in_steps(config, config, data.images)
        config.set_value("train.steps", steps, config.sources["train.epochs"])
    config.drop_inapplicable()
    config.measure(None)
    checks.check_shared(config, data)
    times.restart_if_extended(config)
    span, saved = config["schedule.steps"], config.saved
    before = times.schedule_in_steps(config, data.images, saved.get("schedule.steps") or span)
    for name, value in times.schedule_in_steps(config, data.images, span).items():
        config.set_value(name, value)
    task.check(config)
    if (warmup := config["schedule.warmup_steps"]) >= (steps := config["train.steps"]):
        console.warn(
            f"The warm-up takes {warmup:,} steps and the run {steps:,}, so it never trains at "
            "optimizer.learning_rate. Lower schedule.warmup_steps."
        )
    if config["eval.enabled"] and config["data.path"] and not data.dataset.splits["val"]:
        console.warn(
            f"No image in {data.dataset.source} is apart from training, so none is scored."
        )
        config.set_value("eval.enabled", False, DATA)
    return [name for name, value in before.items() if value == saved.get(name)]
