"""One checkpoint on disk: Orbax's arrays, the loop's progress, and a checksum of each file.

The checksums are written last, so a checkpoint that has them was written in full. Frozen
weights lie once in the run's `frozen/`, in the same form, and each checkpoint names that folder.

- `arrays/` is a flat tree: `step`, `weights/params/...`, `weights/batch_stats/...`, `average/...`,
  `optimizer/...` and `loss_scale/...`.
- `progress.json` has the step, images seen, elapsed time, best score, skip counts, the curriculum's
  state, and the sums for the next log line.
- `frozen.json` names the folder in `frozen/`, and `checksums.json` has a CRC-32 of each file.
- `threshold.json`, the best F1's, and the empty `keep` are added later, and have no checksum.
"""

import contextlib
import dataclasses
import json
import re
import zlib
from typing import TYPE_CHECKING, Any

import jax
from etils import epath

from trainers.errors import ConfigError
from trainers.runs import storage
from trainers.state import Tensors

if TYPE_CHECKING:
    import orbax.checkpoint as ocp

_ARRAYS, _PROGRESS, _CHECKSUMS = "arrays", "progress.json", "checksums.json"
_FROZEN, _OPERATING_POINT = "frozen.json", "threshold.json"
_KEEP = "keep"
_NAME = re.compile(r"step_(\d+)")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    path: epath.Path

    @classmethod
    def at(cls, directory: epath.Path, step: int) -> "Checkpoint":
        return cls(directory / f"step_{step}")

    @classmethod
    def all_in(cls, directory: epath.Path) -> list["Checkpoint"]:
        """The checkpoints in a directory, whole or not, newest first."""
        paths = directory.iterdir() if directory.exists() else ()
        steps = [int(match[1]) for path in paths if (match := _NAME.fullmatch(path.name))]
        return [cls.at(directory, step) for step in sorted(steps, reverse=True)]

    @property
    def step(self) -> int:
        match = _NAME.fullmatch(self.path.name)
        return int(match[1]) if match else self.progress()["step"]

    @property
    def committed(self) -> bool:
        return (self.path / _CHECKSUMS).exists()

    @property
    def kept(self) -> bool:
        """Whether it is exempt from rotation. A file says so, which outlasts any new settings."""
        return (self.path / _KEEP).exists()

    def write(
        self,
        arrays: Tensors,
        progress: dict[str, Any],
        frozen: str | None = None,
        keep: bool = False,
    ) -> None:
        """`frozen` names the folder in the run's `frozen/` that holds the remaining arrays."""
        try:
            with storage.writing(self.path):
                self.remove()
                self.path.mkdir(parents=True)
                with _checkpointer() as checkpointer:
                    checkpointer.save(self.path / _ARRAYS, arrays)
                (self.path / _PROGRESS).write_text(json.dumps(progress))
                if frozen:
                    (self.path / _FROZEN).write_text(json.dumps(frozen))
                if keep:
                    (self.path / _KEEP).write_text("")
                self._commit()
        except BaseException:
            # On a full disk, give the space back. Writes still in flight may leave some files,
            # which the next start clears away.
            with contextlib.suppress(OSError):
                self.remove()
            raise

    def copy_to(self, directory: epath.Path) -> None:
        if frozen := self._frozen():
            target = Checkpoint(directory.parent / "frozen" / frozen.path.name)
            if target.damage():
                frozen._copy(target)
        self._copy(Checkpoint.at(directory, self.step))

    def _frozen(self) -> "Checkpoint | None":
        if not (self.path / _FROZEN).exists():
            return None
        name = epath.Path(storage.read_json(self.path / _FROZEN)).name
        frozen = Checkpoint(self.path.parent.parent / "frozen" / name)
        if damage := frozen.damage():
            raise ConfigError(
                f"{self.path} needs the frozen weights in {frozen.path}, which are missing or "
                f"damaged ({damage}). Copy that folder from the run, or from one with its backbone."
            )
        return frozen

    def _copy(self, copy: "Checkpoint") -> None:
        with storage.writing(copy.path):
            for name in storage.read_json(self.path / _CHECKSUMS):
                (copy.path / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).copy(copy.path / name, overwrite=True)
            copy._commit()
        if point := self.operating_point():
            copy.set_operating_point(point)

    def remove(self) -> None:
        (self.path / _CHECKSUMS).unlink(missing_ok=True)
        if self.path.exists():
            self.path.rmtree()

    def damage(self) -> str | None:
        """What is wrong with the checkpoint, or None if it is whole."""
        if not self.committed:
            return "it was not written to the end"
        try:
            checksums = dict(json.loads((self.path / _CHECKSUMS).read_bytes()))
        except (ValueError, TypeError):
            return f"{_CHECKSUMS} is unreadable"
        for name in {_PROGRESS, *checksums}:
            file = self.path / name
            if ".." in name or not file.exists() or _checksum(file) != checksums.get(name):
                return f"{name} is missing or has changed"
        return None

    def progress(self) -> dict[str, Any]:
        return storage.read_json(self.path / _PROGRESS)

    def operating_point(self) -> dict[str, float]:
        """The `threshold` of the best validation F1 and the scores there, if it was scored."""
        file = self.path / _OPERATING_POINT
        return storage.read_json(file) if file.exists() else {}

    def set_operating_point(self, point: dict[str, float]) -> None:
        """Its file has no checksum, because a checkpoint is saved before it is scored."""
        if self.committed:
            storage.write_json(self.path / _OPERATING_POINT, point)

    def arrays(self) -> Tensors:
        """The whole state as NumPy arrays, which fit any number of devices."""
        frozen = self._frozen()
        with _checkpointer() as checkpointer:
            return checkpointer.restore(self.path / _ARRAYS) | (frozen.arrays() if frozen else {})

    def require_whole(self) -> "Checkpoint":
        if damage := self.damage():
            raise ConfigError(f"The checkpoint {self.path} is damaged: {damage}. Choose another.")
        return self

    def _commit(self) -> None:
        files = storage.files_under(self.path)
        for file in files:
            storage.flush_to_disk(file)
        checksums = {storage.relative(file, self.path): _checksum(file) for file in files}
        for name in (_CHECKSUMS, _OPERATING_POINT, _KEEP):
            checksums.pop(name, None)
        storage.write_json(self.path / _CHECKSUMS, checksums)


def _checksum(file: epath.Path) -> int:
    value = 0
    with file.open("rb") as stream:
        while chunk := stream.read(2**24):
            value = zlib.crc32(chunk, value)
    return value


def _checkpointer() -> "ocp.Checkpointer":
    """A checkpointer that waits for no other host, since this one holds the whole state."""
    import orbax.checkpoint as ocp  # Takes a second, which refusals need not wait for.

    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    # Weights hardly compress, and trying would take a core from the training.
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
