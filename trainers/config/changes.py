"""Which changes of config a run can be resumed over."""

import fnmatch

from trainers.config.values import Values
from trainers.errors import ConfigError

# These leave the stream of batches and the meaning of an update alone. A moved data set is
# harmless because its content is compared too.
_HARMLESS = (
    "description",
    "data.path",
    "data.format",
    "curriculum.paths",
    "data.workers",
    "log.*",
    "checkpoint.*",
    "eval.every",
    "eval.at_steps",
    "eval.batch_size",
    "train.epochs",
    "train.devices",
    "train.shard_state",
    "train.remat",
    "train.steps_per_dispatch",
    "train.all_reduce_mb",
    "train.deterministic",
    "train.max_nonfinite",
    "train.max_minutes",
    "train.compile_cache",
)


def differences(saved: Values, now: Values) -> dict[str, str]:
    """A line for each key that both have, with another value."""
    keys = sorted(saved.keys() & now.keys())
    return {key: f"{key}: {saved[key]!r} -> {now[key]!r}" for key in keys if saved[key] != now[key]}


def require_harmless(saved: Values, now: Values, workdir: str) -> None:
    allowed = list(_HARMLESS)
    if now["train.steps"] > saved["train.steps"]:
        allowed.append("train.steps")
    if now["schedule.steps"] != saved["schedule.steps"]:
        allowed.append("schedule.*")
    # What a run has decided so far rests on these.
    if now["eval.patience"]:
        allowed = [key for key in allowed if key not in ("eval.every", "eval.at_steps")]
    if now["eval.fast_every"] or now["eval.max_batches"]:
        allowed.remove("eval.batch_size")
    refused = [
        line
        for key, line in differences(saved, now).items()
        if not any(fnmatch.fnmatchcase(key, pattern) for pattern in allowed)
    ]
    if refused:
        raise ConfigError(
            f"The run in {workdir} cannot be resumed with these changes:\n  "
            + "\n  ".join(refused)
            + "\nUndo them, or start afresh with another --workdir or --restart. To go on from "
            "this run with them, use a new --workdir and --resume_from or --config.model.init_from."
        )
