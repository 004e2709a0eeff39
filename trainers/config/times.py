"""A run's length and its schedules' times, converted to steps."""

import math
from collections.abc import Mapping
from typing import Any

from trainers.config.config import DEFAULT, RECIPE, Config
from trainers.config.values import Values


def length_in_steps(config: Config, values: Mapping[str, Any], images: int) -> int | None:
    """The length that `values` state, if any, for a training set of so many `images`."""
    if (epochs := values.get("train.epochs")) is not None:
        return math.ceil(round(epochs * steps_per_epoch(config, images), 6))
    steps = values.get("train.steps")
    return steps if isinstance(steps, int) else None


def steps_per_epoch(config: Config, images: int) -> float:
    """Epochs run into one another, so this need not be a whole number."""
    return config["train.steps_per_epoch"] or images / config["train.batch_size"]


def schedule_in_steps(config: Config, images: int, span: int) -> Values:
    """The warm-up, the schedules' times and those of evaluations, for a schedule of `span` steps.

    A time stretches with the run, from the length that was stated beside it.
    """

    def in_steps(key: str, time: float, unit: str) -> int:
        if key in config.kept:
            return round(time * span / config.saved["schedule.steps"])
        beside: Values = {}
        if key in config.given and key not in config.flags:
            beside = config.in_file
        elif config.sources[key] == RECIPE:
            beside = config.recipe_values
        steps = time * steps_per_epoch(config, images) if unit == "epochs" else time
        return round(steps * span / (length_in_steps(config, beside, images) or span))

    def converted(schedule: Mapping[str, Any], key: str | None = None) -> dict[str, Any]:
        """The times of a schedule. `key` is the config's, if it is not the rate's own."""
        unit = config.given.get("schedule.unit") or config.recipe_values.get("schedule.unit")

        def steps(part: str, time: float) -> int:
            return max(1, in_steps(key or f"schedule.{part}", time, unit or "steps"))

        times: dict[str, Any] = {}
        if schedule.get("milestones"):
            times["milestones"] = tuple(steps("milestones", x) for x in schedule["milestones"])
        if schedule.get("every"):
            times["every"] = steps("every", schedule["every"])
        if schedule.get("phases"):
            times["phases"] = tuple(
                phase | {n: steps("phases", phase[n]) for n in ("length", "every") if phase.get(n)}
                for phase in schedule["phases"]
            )
        return times

    values = {f"schedule.{name}": x for name, x in converted(config.schedule).items()}
    for unit in ("steps", "epochs"):
        if (warmup := config[key := f"schedule.warmup_{unit}"]) is not None:
            values["schedule.warmup_steps"] = in_steps(key, warmup, unit)
        if (times := config[key := f"eval.at_{unit}"]) is not None:
            values["eval.at_steps"] = tuple(max(1, in_steps(key, time, unit)) for time in times)
    key = "schedule.others"
    values[key] = tuple(other | converted(other, key) for other in config[key])
    in_epochs = {"schedule.warmup_epochs": None, "eval.at_epochs": None}
    return values | in_epochs | {"schedule.unit": "steps"}


def restart_if_extended(config: Config) -> None:
    """Steps that are added past the end of a decay would otherwise train at its last rate."""
    span, steps = config["schedule.steps"], config["train.steps"]
    restarts = config.saved.get("schedule.restarts") or ()
    if config["schedule.restarts"] not in (None, restarts):
        return
    phases, end = config["schedule.phases"], max(config.saved.get("train.steps", steps), span)
    ends_at_zero = phases and not phases[-1]["rate"]
    decays = config["schedule.name"] in ("cosine", "polynomial") or ends_at_zero
    if decays and steps > end and "schedule.steps" not in config.flags:
        restarts = (*restarts, end)
    restarts = tuple(step for step in restarts if span <= step < steps)
    config.set_value("schedule.restarts", restarts or None, DEFAULT)
