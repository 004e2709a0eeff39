"""Filling and cross-checking the settings that no task has an opinion on."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

from trainers.config.settings import Settings
from trainers.config.values import flatten, nest
from trainers.errors import ConfigError
from trainers.machines.devices import Hardware
from trainers.optim.optimizers import OPTIMIZERS
from trainers.optim.schedules import SCHEDULES


def suggest_steps(settings: Settings, steps: int, examples: int) -> int:
    """Sets the run's length unless the config gives one, in steps or epochs, and returns it."""
    if settings["train.epochs"] is not None:
        settings.values["train.steps"] = _steps(
            settings.values, examples, settings["train.batch_size"]
        )
    return settings.suggest("train.steps", steps)


def complete(settings: Settings, examples: int, levels: int, hardware: Hardware) -> None:
    """Fills what the task left open, for a training set of `examples`."""
    settings.suggest("train.precision", hardware.precision)
    batch = settings.suggest("train.batch_size", 8 * hardware.devices)
    steps = suggest_steps(settings, 1000, examples)
    settings.suggest("optimizer.learning_rate", 1e-3)
    settings.suggest("optimizer.average_decay", 0.0)
    settings.suggest("optimizer.freeze", ())
    settings.suggest("model.pretrained", False)
    settings.suggest("log.every", min(100, _round_interval(steps / 20)))
    settings.suggest("checkpoint.every", min(2000, _round_interval(steps / 4)))
    if settings["eval.enabled"]:
        interval = min(5000, max(100, _round_interval(steps / 3)))
        settings.suggest("eval.every", settings["train.steps_per_epoch"] or interval)
    settings.suggest("eval.batch_size", min(batch // settings["train.accumulate"], 64) or 1)
    if settings["train.precision"] == "float16":
        settings.suggest("train.loss_scale", "dynamic")
    if settings["data.workers"] is None:  # Follows the machine, so it is not kept on resume.
        settings.values["data.workers"] = settings.derived["data.workers"] = hardware.workers
    _drop_unused(settings, "optimizer", OPTIMIZERS)
    _drop_unused(settings, "schedule", SCHEDULES)
    _schedule_in_steps(settings, examples)
    _complete_curriculum(settings, levels)
    _check_other_schedules(settings)
    _cross_check(settings, hardware)


def _round_interval(steps: float) -> int:
    """The next of 1, 2, 5, 10, 20, ... so that the intervals tend to divide one another."""
    return next(m * 10**e for e in range(12) for m in (1, 2, 5) if m * 10**e >= steps)


def _steps(values: Mapping[str, Any], examples: int, batch: int) -> int | None:
    if (epochs := values["train.epochs"]) is None:
        return values["train.steps"]
    return math.ceil(round(epochs * _epoch(values, examples, batch), 6))


def _epoch(values: Mapping[str, Any], examples: int, batch: int) -> float:
    """In steps."""
    return values["train.steps_per_epoch"] or examples / batch


def _drop_unused(settings: Settings, section: str, kinds: Mapping[str, Callable[..., Any]]) -> None:
    """Refuses options that belong to another optimizer or schedule than the chosen one."""

    def options(kind: Callable[..., Any]) -> dict[str, inspect.Parameter]:
        parameters = inspect.signature(kind).parameters.values()
        return {f"{section}.{p.name}": p for p in parameters if p.kind == p.KEYWORD_ONLY}

    name = settings[f"{section}.name"]
    own = options(kinds[name])
    for key in {key for kind in kinds.values() for key in options(kind)} - own.keys():
        replaced_by_user = f"{section}.name" in settings.overrides and key not in settings.overrides
        if settings[key] is not None and not replaced_by_user:
            raise ConfigError(f"{key} would have no effect, because {section}.name is {name}.")
        settings.values[key] = None
    for key, parameter in own.items():
        if settings[key] is None:
            if parameter.default is parameter.empty:
                raise ConfigError(f"{section}.name={name} needs {key}.")
            settings.values[key] = parameter.default


def _schedule_in_steps(settings: Settings, examples: int) -> None:
    """Rewrites the schedule's times as steps; the recipe's own stretch with the run's length."""
    values, batch = settings.values, settings["train.batch_size"]
    span = settings.suggest("schedule.steps", values["train.steps"])
    as_written = settings.recipe | {"train.steps_per_epoch": values["train.steps_per_epoch"]}
    stretch = span / (_steps(as_written, examples, batch) or span)

    def in_steps(key: str, time: float, unit: str) -> int:
        steps = time * (_epoch(values, examples, batch) if unit == "epochs" else 1)
        return round(steps * (1 if key in settings.overrides else stretch))

    for unit in ("steps", "epochs"):
        if (warmup := values[key := f"schedule.warmup_{unit}"]) is not None:
            values["schedule.warmup_epochs"] = None
            values["schedule.warmup_steps"] = in_steps(key, warmup, unit)
        if (times := values[key := f"eval.at_{unit}"]) is not None:
            values["eval.at_epochs"] = None
            values["eval.at_steps"] = tuple(max(1, in_steps(key, time, unit)) for time in times)
    if values["schedule.warmup_steps"] is None:
        values["schedule.warmup_steps"] = min(span // 20, 1000)
    unit, values["schedule.unit"] = values["schedule.unit"], "steps"

    def converted(schedule: Mapping[str, Any], key: str | None = None) -> dict[str, Any]:
        """The times of a schedule. `key` is the config's, if it is not the rate's own."""

        def steps(part: str, time: float) -> int:
            return max(1, in_steps(key or f"schedule.{part}", time, unit))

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

    values |= flatten(converted(nest(values)["schedule"]), "schedule.")
    key = "schedule.others"
    values[key] = tuple(other | converted(other, key) for other in values[key])


def _complete_curriculum(settings: Settings, levels: int) -> None:
    judged = settings["eval.enabled"]
    if levels > 1:
        settings.suggest("curriculum.stop_when_settled", judged)
        # Or a level that never settles would keep the run from the real data.
        settings.suggest("curriculum.steps", max(1, settings["train.steps"] // levels))
    else:
        settings.refuse(("curriculum.steps", "curriculum.share"), "the data have only one level")
    if judged and (levels > 1 or settings["curriculum.stop_when_settled"]):
        settings.suggest(
            "eval.fast_every", min(1000, _round_interval(settings["train.steps"] / 50))
        )
    else:
        keys = ("window", "tolerance", "min_score", *("stop_when_settled",) * (not judged))
        settings.refuse(tuple(f"curriculum.{key}" for key in keys), "nothing waits to settle")
    if settings["eval.fast_every"]:
        settings.suggest("eval.fast_batches", 8)
    else:
        settings.refuse(("eval.fast_batches",), "eval.fast_every is not set")


def _check_other_schedules(settings: Settings) -> None:
    names = [other["setting"] for other in settings["schedule.others"]]
    for name, other in zip(names, settings["schedule.others"], strict=True):
        key = "optimizer." + ("betas" if name.startswith("beta") else name)
        if settings[key] is None or (name == "average_decay" and not settings[key]):
            raise ConfigError(f"schedule.others changes {name}, but {key} is not in use.")
        if settings[key] == 0 and "factor" in other:
            raise ConfigError(f"schedule.others multiplies {name}, but {key} is 0.")
        grows = other.get("factor", 0) > 1 or any(x["rate"] >= 1 for x in other.get("phases", ()))
        if grows and name in ("momentum", "beta1", "beta2", "average_decay"):
            raise ConfigError(f"schedule.others must keep {name} under 1. To raise it, use phases.")
        if names.count(name) > 1:
            raise ConfigError(f"schedule.others lists {name} twice.")


def _cross_check(settings: Settings, hardware: Hardware) -> None:
    batch, parts = settings["train.batch_size"], settings["train.accumulate"]
    if batch % (multiple := hardware.devices * parts):
        raise ConfigError(
            f"train.batch_size={batch} does not divide among {hardware.devices} device(s) times "
            f"train.accumulate={parts}. Use a multiple of {multiple}."
        )
    if settings["train.precision"] != "float16":
        settings.refuse(("train.loss_scale",), "train.precision is not float16")
    if not settings["eval.enabled"]:
        settings.refuse(("eval.every", "data.val_split"), "eval.enabled is False", "eval.enabled")
        unused = ("max_batches", "at_steps", "at_epochs", "fast_every", "patience")
        settings.refuse(tuple(f"eval.{key}" for key in unused), "eval.enabled is False")
    if not settings["checkpoint.enabled"]:
        keys = ("checkpoint.every", "checkpoint.every_minutes", "checkpoint.keep")
        settings.refuse(keys, "checkpoint.enabled is False")
    if not settings["model.init_from"]:
        settings.refuse(("model.init_only",), "model.init_from is not set", "model.init_from")
    if hardware.platform != "gpu":
        settings.refuse(("train.all_reduce_mb",), "the run has no GPU")
    if not any(settings[f"schedule.{key}"] for key in ("milestones", "every", "phases", "others")):
        settings.refuse(("schedule.unit",), "this schedule has no times; see warmup_epochs")
    window, steps = settings["log.profile"], settings["train.steps"]
    if window and not window[0] <= window[1] <= steps:
        raise ConfigError(f"log.profile={window} must lie within the run's {steps} steps.")
    if (group := settings["train.group_size"]) and batch // parts % min(group, batch // parts):
        raise ConfigError(
            f"train.group_size={group} does not divide the {batch // parts} images of a pass."
        )
