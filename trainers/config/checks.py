"""Refusals of shared settings that cannot work together."""

from trainers.config.settings import Settings
from trainers.distributed.mesh import Hardware
from trainers.errors import ConfigError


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


def check_shared(settings: Settings, hardware: Hardware) -> None:
    _check_other_schedules(settings)
    batch, parts = settings["train.batch_size"], settings["train.accumulate"]
    if batch % (multiple := hardware.devices * parts):
        raise ConfigError(
            f"train.batch_size={batch} does not divide among {hardware.devices} device(s) times "
            f"train.accumulate={parts}. Use a multiple of {multiple}."
        )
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
