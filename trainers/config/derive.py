"""Defaults for the settings that no task has an opinion on, and times converted to steps."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

from trainers.config.settings import Settings
from trainers.config.values import Values, flatten, nest
from trainers.distributed.mesh import Hardware
from trainers.errors import ConfigError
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
    """Fills what the task left open, for a training set of `examples` in curriculum `levels`."""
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
        _suggest_early_evaluation(settings, steps)
        interval = min(5000, max(100, _round_interval(steps / 3)))
        settings.suggest("eval.every", settings["train.steps_per_epoch"] or interval)
    settings.suggest("eval.batch_size", min(batch // settings["train.accumulate"], 64) or 1)
    if settings["train.precision"] == "float16":
        settings.suggest("train.loss_scale", "dynamic")
    if settings["data.workers"] is None:  # Follows the machine, so it is not kept on resume.
        settings.values["data.workers"] = settings.derived["data.workers"] = hardware.workers
    _fill_options(settings, "optimizer", OPTIMIZERS)
    _fill_options(settings, "schedule", SCHEDULES)
    settings.suggest("schedule.steps", settings["train.steps"])
    _restart_if_extended(settings)
    _complete_curriculum(settings, levels)


def _restart_if_extended(settings: Settings) -> None:
    """Steps that are added past the end of a decay would otherwise train at its last rate."""
    saved, span, steps = settings.saved, settings["schedule.steps"], settings["train.steps"]
    restarts = saved.get("schedule.restarts") or ()
    if settings["schedule.restarts"] not in (None, restarts):
        return
    phases, end = settings["schedule.phases"], max(saved.get("train.steps", steps), span)
    decays = settings["schedule.name"] in ("cosine", "polynomial") or (
        phases and not phases[-1]["rate"]
    )
    if decays and steps > end and "schedule.steps" not in settings.overrides:
        restarts = (*restarts, end)
    if restarts := tuple(step for step in restarts if span <= step < steps):
        settings.derived["schedule.restarts"] = restarts
    settings.values["schedule.restarts"] = restarts or None


def _suggest_early_evaluation(settings: Settings, steps: int) -> None:
    """An evaluation runs the frozen layers too, so a short run on kept features has only two."""
    keys = ("eval.every", "eval.at_epochs", "eval.patience", "train.steps_per_epoch")
    untouched = not any(settings[key] for key in keys) and settings.recipe["train.steps"] is None
    if (settings["train.view_repeats"] or 1) > 1 and 100 <= steps <= 3000 and untouched:
        settings.suggest("eval.every", steps)
        settings.suggest("eval.at_steps", (steps // 5,))


def _round_interval(steps: float) -> int:
    """The next of 1, 2, 5, 10, 20, ... so that the intervals tend to divide one another."""
    return next(m * 10**e for e in range(12) for m in (1, 2, 5) if m * 10**e >= steps)


def _steps(values: Mapping[str, Any], examples: int, batch: int) -> int | None:
    if (epochs := values["train.epochs"]) is None:
        return values["train.steps"]
    return math.ceil(round(epochs * _epoch(values, examples, batch), 6))


def _epoch(values: Mapping[str, Any], examples: int, batch: int) -> float:
    """The length of an epoch in steps."""
    return values["train.steps_per_epoch"] or examples / batch


def _fill_options(
    settings: Settings, section: str, kinds: Mapping[str, Callable[..., Any]]
) -> None:
    """Gives the chosen optimizer's or schedule's options their defaults, and clears the others'."""
    choice, name = f"{section}.name", settings[f"{section}.name"]
    for key in (key for key in settings.keys.values() if key.applies):
        if key.applies[0].key == choice and (reason := key.applies[0].violation(settings.values)):
            settings.refuse((key.name,), reason, choice)
            settings.values[key.name] = None
    for option in inspect.signature(kinds[name]).parameters.values():
        if option.kind == option.KEYWORD_ONLY and settings[f"{section}.{option.name}"] is None:
            if option.default is option.empty:
                raise ConfigError(f"{choice}={name} needs {section}.{option.name}.")
            settings.values[f"{section}.{option.name}"] = option.default


def schedule_in_steps(settings: Settings, examples: int, span: int) -> Values:
    """The values with every time in steps. The recipe's own times stretch to a run of `span`."""
    values, batch = dict(settings.values), settings["train.batch_size"]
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
    return values | {key: tuple(other | converted(other, key) for other in values[key])}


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
