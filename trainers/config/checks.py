"""Refusals of shared settings that cannot work together."""

from trainers.config.config import Config
from trainers.config.measurement import TrainingSet
from trainers.errors import ConfigError

_NEEDED = {
    "multistep": "schedule.milestones",
    "exponential": "schedule.every",
    "phases": "schedule.phases",
}


def _check_other_schedules(config: Config) -> None:
    names = [other["setting"] for other in config["schedule.others"]]
    for name, other in zip(names, config["schedule.others"], strict=True):
        key = "optimizer." + ("betas" if name.startswith("beta") else name)
        is_off = config[key] is None or config.declared[key].unmet(config)
        if is_off or (name == "average_decay" and not config[key]):
            raise ConfigError(f"schedule.others changes {name}, but {key} is not in use.")
        if config[key] == 0 and "factor" in other:
            raise ConfigError(f"schedule.others multiplies {name}, but {key} is 0.")
        grows = other.get("factor", 0) > 1 or any(x["rate"] >= 1 for x in other.get("phases", ()))
        if grows and name in ("momentum", "beta1", "beta2", "average_decay"):
            raise ConfigError(f"schedule.others must keep {name} under 1. To raise it, use phases.")
        if names.count(name) > 1:
            raise ConfigError(f"schedule.others lists {name} twice.")


def _check_curriculum(config: Config, levels: int) -> None:
    if levels == 1:
        config.refuse(("curriculum.steps", "curriculum.share"), "the data have only one level")
    if not (config["eval.enabled"] and (levels > 1 or config["curriculum.stop_when_settled"])):
        keys = ("curriculum.window", "curriculum.tolerance", "curriculum.min_score")
        config.refuse(keys, "there is no curriculum and no plateau stopping")


def check_shared(config: Config, data: TrainingSet) -> None:
    hardware, schedule = data.hardware, config["schedule.name"]
    _check_other_schedules(config)
    _check_curriculum(config, data.levels)
    if (needed := _NEEDED.get(schedule)) and config[needed] is None:
        raise ConfigError(f"schedule.name={schedule} needs {needed}.")
    batch, parts = config["train.batch_size"], config["train.accumulate"]
    if batch % (multiple := hardware.devices * parts):
        raise ConfigError(
            f"train.batch_size={batch} does not divide among {hardware.devices} device(s) times "
            f"train.accumulate={parts}. Use a multiple of {multiple}."
        )
    if hardware.platform != "gpu":
        config.refuse(("train.all_reduce_mb",), "the run has no GPU")
    window, steps = config["log.profile"], config["train.steps"]
    if window and not window[0] <= window[1] <= steps:
        raise ConfigError(f"log.profile={window} must lie within the run's {steps} steps.")
    if (group := config["train.group_size"]) and batch // parts % min(group, batch // parts):
        raise ConfigError(
            f"train.group_size={group} does not divide the {batch // parts} images of a pass."
        )
