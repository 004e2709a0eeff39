"""Turning a device's out-of-memory error into the remedies that apply to the run."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import jax

from trainers.errors import ConfigError, RunError

if TYPE_CHECKING:
    from trainers.experiment import Experiment

_SIGNS = ("memoryerror", "resource_exhausted", "out of memory")


def is_out_of_memory(error: BaseException) -> bool:
    known = isinstance(error, jax.errors.JaxRuntimeError | MemoryError | ValueError)
    return known and any(sign in repr(error).lower() for sign in _SIGNS)


@contextlib.contextmanager
def advising(remedies: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise RunError(f"The device ran out of memory. {remedies()}") from error


def for_scoring(batch_size: int, devices: int) -> str:
    if batch_size > devices:
        return f"Try --config.eval.batch_size={max(batch_size // 2, devices)}."
    return "It was scoring one image at a time, so try a smaller test.window or fewer test.scales."


def for_training(experiment: "Experiment", begun: bool) -> str:
    """A run that has `begun` resumes over some changes only, and must restart for the others."""
    train, devices = experiment.config.train, experiment.mesh.size
    share, resumed = train.batch_size // devices, []
    most = min(share, train.batch_size // 2)  # Batch norm needs two images at a time.
    fitting = (n for n in range(2 * train.accumulate, most + 1) if share % n == 0)
    group = train.group_size or 1
    if parts := next((n for n in fitting if train.batch_size // n % group == 0), 0):
        resumed.append(f"--config.train.accumulate={parts} (the same batch, in parts)")
    if not train.remat and _takes_remat(experiment):
        resumed.append("--config.train.remat=True")
    if devices > 1 and not train.shard_state:
        resumed.append("--config.train.shard_state=True")
    smaller = math.ceil(share / train.accumulate / 2) * devices * train.accumulate
    afresh = ["a smaller data.image_size"]
    if 1 < smaller < train.batch_size:
        afresh.insert(0, f"--config.train.batch_size={smaller}")
    if not begun:
        return f"Try {', or '.join(resumed + afresh)}."
    first = f"It resumes with {', or '.join(resumed)}. " if resumed else ""
    return f"{first}With --restart, it can have {', or '.join(afresh)}."


def _takes_remat(experiment: "Experiment") -> bool:
    config = experiment.config.replace({"train.remat": True})
    config.given = {"train.remat": True}
    config.recipe_values = {}
    try:
        type(experiment.task).check(config)
    except ConfigError:
        return False
    return True
