"""The defaults of shared keys that are computed from other keys or from the machine."""

import math

from trainers.config.config import Config
from trainers.config.measurement import TrainingSet
from trainers.distributed import hosts


def log_every(config: Config, data: TrainingSet) -> int:
    return min(100, _round_interval(config["train.steps"] / 20))


def checkpoint_every(config: Config, data: TrainingSet) -> int | None:
    if config["checkpoint.every_epochs"]:
        return None
    return min(2000, _round_interval(config["train.steps"] / 4))


def eval_every(config: Config, data: TrainingSet) -> int:
    steps = config["train.steps"]
    usual = steps if _scores_seldom(config) else min(5000, max(100, _round_interval(steps / 3)))
    return config["train.steps_per_epoch"] or usual


def eval_at_steps(config: Config, data: TrainingSet) -> tuple[int] | None:
    steps = config["train.steps"]
    is_due = _scores_seldom(config) and steps > 1000 and config["eval.every"] == steps
    return (steps // 5,) if is_due else None


def _scores_seldom(config: Config) -> bool:
    """An evaluation runs the frozen layers too, so a short run on the cache has one or two."""
    is_short = (config["train.view_repeats"] or 1) > 1 and config["train.steps"] <= 3000
    return is_short and not (config["eval.at_epochs"] or config["eval.patience"])


def eval_batch_size(config: Config, data: TrainingSet) -> int:
    return min(config["train.batch_size"] // config["train.accumulate"], 64) or 1


def eval_fast_every(config: Config, data: TrainingSet) -> int | None:
    if data.levels == 1 and not config["curriculum.stop_when_settled"]:
        return None
    return min(1000, _round_interval(config["train.steps"] / 50))


def warmup_steps(config: Config, data: TrainingSet) -> int | None:
    if config["schedule.warmup_epochs"] is not None:
        return None
    return min(config["schedule.steps"] // 20, 1000)


def level_steps(config: Config, data: TrainingSet) -> int | None:
    """Without a limit, a level whose loss never plateaus would keep the run from the real data."""
    return max(1, config["train.steps"] // data.levels) if data.levels > 1 else None


def stop_when_settled(config: Config, data: TrainingSet) -> bool | None:
    return config["eval.enabled"] if data.levels > 1 else None


def matmul_precision(config: Config, data: TrainingSet) -> str:
    """The fastest on this machine, unless the activations are in another type than its usual."""
    precision, hardware = config["train.precision"], data.hardware
    return hardware.matmul_precision if precision == hardware.precision else precision


def pixels(config: Config, data: TrainingSet) -> int | None:
    return config["data.pixel_range"] and round(math.prod(config["data.pixel_range"]) ** 0.5)


def compute_budget(config: Config, data: TrainingSet) -> float | None:
    if data.hardware.accelerated or not config["train.minutes"]:
        return None
    from trainers.distributed import backend  # It imports JAX, which reading a config does not.

    teraflops = 60 * config["train.minutes"] * hosts.on_primary(backend.matmul_rate) / 1e12
    return float(f"{teraflops:.2g}")


def _round_interval(steps: float) -> int:
    """The next of 1, 2, 5, 10, 20, ... so that the intervals tend to divide one another."""
    return next(m * 10**e for e in range(12) for m in (1, 2, 5) if m * 10**e >= steps)
