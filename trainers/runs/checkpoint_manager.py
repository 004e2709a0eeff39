"""Saving, rotating and finding a run's checkpoints.

Orbax writes the arrays, but its `CheckpointManager` (0.12.13) does not fit. It removes old steps
as part of a save, whereas we keep them until the new state has trained on. It restores changed
bytes of our uncompressed arrays without an error. In our layout it takes a half-written step for
the latest, and its `BestN` policy does not see the scores of stored runs.
"""

import collections
import functools
import math
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from trainers.distributed import hosts
from trainers.errors import ConfigError
from trainers.reporting import console
from trainers.runs import storage
from trainers.runs.checkpoint import Checkpoint
from trainers.runs.folder import RunFolder
from trainers.state import Tensors, Weights

# Each waiting save holds a copy of the state in memory.
_MAX_WAITING = 5


class CheckpointManager:
    """Writes in the background and in order, on the primary host. `keep=0` keeps them all."""

    def __init__(self, folder: RunFolder, keep: int, frozen: Collection[str] = ()) -> None:
        """The arrays named in `frozen` never change, and are written once."""
        self._frozen_names = frozen
        self._frozen: Checkpoint | None = None
        self._folder = folder
        self._keep = keep
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="checkpoints")
        self._jobs: collections.deque[Future[None]] = collections.deque()
        self._failed = False

    def save(self, arrays: Tensors, progress: dict[str, Any], keep: bool = False) -> None:
        """With `keep`, no rotation removes this checkpoint."""
        checkpoint = Checkpoint.at(self._folder.checkpoints, progress["step"])
        self._submit(lambda: self._write(checkpoint, arrays, progress, keep))

    def save_best(self, arrays: Tensors, progress: dict[str, Any]) -> None:
        directory = self._folder.best
        best = Checkpoint.at(directory, progress["step"])
        self._submit(lambda: self._write(best, arrays, progress))
        # After a resume, the previous best may be of a later step than this one.
        self._submit(lambda: _remove([old for old in Checkpoint.all_in(directory) if old != best]))

    def save_operating_point(self, step: int, point: dict[str, float]) -> None:
        """Adds the operating point to the checkpoints of `step`, once they are written."""
        for directory in (self._folder.best, self._folder.checkpoints):
            self._submit(
                functools.partial(Checkpoint.at(directory, step).set_operating_point, point)
            )

    def _write(
        self, checkpoint: Checkpoint, arrays: Tensors, progress: dict[str, Any], keep: bool = False
    ) -> None:
        frozen = {name: arrays[name] for name in self._frozen_names}
        if frozen and self._frozen is None:
            self._frozen = Checkpoint(self._folder.frozen / Weights(frozen, {}).sha256()[:16])
            if self._frozen.damage():
                self._frozen.write(frozen, {})
        changing = {name: x for name, x in arrays.items() if name not in frozen}
        checkpoint.write(changing, progress, self._frozen.path.name if self._frozen else None, keep)

    def discard(self, step: int) -> None:
        self._submit(lambda: _remove([Checkpoint.at(self._folder.checkpoints, step)]))

    def rotate(self) -> None:
        if self._keep:
            self._submit(self._remove_old)

    def _remove_old(self) -> None:
        old = Checkpoint.all_in(self._folder.checkpoints)[self._keep :]
        _remove([checkpoint for checkpoint in old if not checkpoint.kept])

    def check(self) -> None:
        """Raises the error of a write that has failed."""
        while self._jobs and self._jobs[0].done():
            self._jobs.popleft().result()

    def wait(self) -> None:
        while self._jobs:
            self._jobs.popleft().result()

    def close(self) -> None:
        self._writer.shutdown()

    def _submit(self, job: Callable[[], None]) -> None:
        def unless_one_failed() -> None:
            # After a failed save, a rotation would remove what it was meant to replace.
            if not self._failed:
                self._failed = True
                job()
                self._failed = False

        if hosts.is_primary():
            while len(self._jobs) > _MAX_WAITING:
                self._jobs.popleft().result()
            self._jobs.append(self._writer.submit(unless_one_failed))


def _remove(checkpoints: list[Checkpoint]) -> None:
    for checkpoint in checkpoints:
        with storage.writing(checkpoint.path):
            checkpoint.remove()


def recover(candidates: list[Checkpoint]) -> Checkpoint | None:
    """The first whole checkpoint. Earlier ones that are not are cleared away, with a warning."""
    for checkpoint in candidates:
        if not (damage := checkpoint.damage()):
            return checkpoint
        path = checkpoint.path
        console.warn(f"Passing over the checkpoint {path}: {damage}.")
        with storage.writing(path.parent):
            if checkpoint.committed:  # Its owner may still want to salvage it.
                path.rename(path.parent / f"{path.name}.damaged-{time.time_ns()}")
            else:
                checkpoint.remove()
    return None


def best_first(folder: RunFolder) -> list[Checkpoint]:
    """The checkpoints in best/, highest score first.

    After a crash, best/ may hold two checkpoints, and the better one may be of the earlier step.
    """

    def score(checkpoint: Checkpoint) -> float:
        if checkpoint.damage():
            return math.inf  # A damaged one comes first, so that the caller reports it.
        return next(x for key, x in checkpoint.progress()["best"].items() if key != "step")

    found = Checkpoint.all_in(folder.best)
    return sorted(found, key=score, reverse=True) if len(found) > 1 else found


def recover_best(folder: RunFolder) -> Checkpoint | None:
    """The whole checkpoint in best/ with the highest score. Removes the others."""
    best = recover(best_first(folder))
    _remove([checkpoint for checkpoint in Checkpoint.all_in(folder.best) if checkpoint != best])
    return best


def locate(path: str, which: str | int | None = None) -> tuple[RunFolder, Checkpoint]:
    """A whole checkpoint and its run, without changing either.

    Args:
        path: A run folder, its `best` or `checkpoints` folder, or one checkpoint.
        which: `best`, `last` or a step. By default the best, or the last if none was scored.
    """
    with storage.reading(place := storage.absolute(path)):
        exists = place.exists()
    if not exists:
        raise ConfigError(f"{path} does not exist.")
    if Checkpoint(place).committed or (
        place.name.startswith("step_") and place.parent.name in ("best", "checkpoints")
    ):
        if which is not None:
            raise ConfigError(f"{path} is one checkpoint, so --checkpoint={which} has no say.")
        return RunFolder(place.parent.parent), Checkpoint(place).require_whole()
    folder = RunFolder(path)
    if not folder.config.exists() and place.name in ("best", "checkpoints"):
        folder, which = (
            RunFolder(place.parent),
            which or ("best" if place.name == "best" else "last"),
        )
    if not folder.config.exists():
        raise ConfigError(f"{path} is not a run folder: it has no config.json.")
    best, recent = best_first(folder), Checkpoint.all_in(folder.checkpoints)
    if which in (None, "best"):
        candidates = best + recent
    elif which == "last":
        candidates = recent
    else:
        candidates = [c for c in recent + best if str(c.step) == str(which)]
    for checkpoint in candidates:
        if not (damage := checkpoint.damage()):
            return folder, checkpoint
        console.warn(f"Passing over the checkpoint {checkpoint.path}: {damage}.")
    steps = ", ".join(str(step) for step in sorted({c.step for c in recent + best}))
    raise ConfigError(
        f"{folder} has no whole checkpoint {which or 'yet'}."
        + (f" Choose best, last or one of the steps {steps}." if steps else "")
    )
