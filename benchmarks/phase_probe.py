"""Imported into a training process, keeps the phase that it is in written in `$PHASE_FILE`.

It wraps methods, since reading other threads' stacks can corrupt Python 3.11's frames.
"""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

from trainers.device_loader import DeviceLoader
from trainers.evaluation import Validator
from trainers.feature_cache import FeatureCache
from trainers.loop import Loop
from trainers.programs import Programs
from trainers.run_setup import RunSetup
from trainers.runs.checkpoint import Checkpoint

#: Saving goes on beside the steps, so the first of these that is under way counts.
_PHASES = ("saving", "scoring", "features", "start-up", "steps")
_file, _lock = os.open(os.environ["PHASE_FILE"], os.O_WRONLY), threading.Lock()
_under_way = dict.fromkeys(_PHASES, 0)


def _count(phase: str, change: int) -> None:
    with _lock:
        _under_way[phase] += change
        current = next((x for x in _PHASES if _under_way[x]), "start-up")
        os.pwrite(_file, current.ljust(10).encode(), 0)


@contextlib.contextmanager
def _during(phase: str) -> Iterator[None]:
    _count(phase, 1)
    try:
        yield
    finally:
        _count(phase, -1)


def _batches(*arguments: Any, original: Any = FeatureCache.batches) -> Iterator[Any]:
    batches = original(*arguments)
    return iter(_during("features")(lambda: next(batches, None)), None)


setattr(FeatureCache, "batches", _batches)  # noqa: B010
for owner, method, phase in (
    (Checkpoint, "write", "saving"),
    (RunSetup, "summarise", "saving"),
    (Validator, "__call__", "scoring"),
    (Programs, "train_step", "start-up"),
    (DeviceLoader, "follow", "start-up"),
    (Loop, "run", "steps"),
):
    setattr(owner, method, _during(phase)(getattr(owner, method)))
