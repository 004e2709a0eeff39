"""Writing files atomically, and telling Foveal's outputs from the user's files.

An output may replace only an earlier output that nobody has changed since. Each folder that
receives outputs lists them, with their sizes and checksums, in a hidden manifest.
"""

import contextlib
import contextvars
import dataclasses
import json
import os
import zlib
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

MANIFEST = ".foveal-outputs"
#: The endings of what `predict` draws, and of its class masks.
PICTURE_ENDING, MASK_ENDING = "_prediction", "_classes.png"
_DRAWN = (f"{PICTURE_ENDING}.jpg", f"{PICTURE_ENDING}.mp4")
_SIGNS_OF_A_RUN = ("config.json", "data.json", "parameters.txt")
_RUN_ENTRIES = (
    *_SIGNS_OF_A_RUN,
    *("summary.json", "metrics.jsonl", "seen.safetensors", "loss.png", "report.html"),
    *("review.html", "train_step.mlir", "pictures", "checkpoints", "best", "frozen", "plugins"),
    "source",
)
_RUN_PREFIXES = ("source_from_step_", "events.out.tfevents.", "leave_level_")


class ForeignFileError(FileExistsError):
    """An output's path holds something that Foveal did not write, or that was changed since."""


class Manifest:
    """The outputs in one folder. Lines are only appended, so a crash loses no earlier one."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / MANIFEST
        #: Each version of each file, as its size and CRC-32.
        self.files: dict[str, set[tuple[int, int]]] = {}
        #: The files and folders that `predict --labels` wrote.
        self.prelabels: set[str] = set()
        lines = self._path.read_bytes().splitlines() if self._path.is_file() else []
        for line in lines:
            with contextlib.suppress(ValueError, TypeError, KeyError):  # A crash cut it short.
                entry = json.loads(line)
                if "prelabels" in entry:
                    self.prelabels.update(entry["prelabels"])
                else:
                    version = entry["bytes"], entry["crc32"]
                    self.files.setdefault(entry["file"], set()).add(version)

    def add_file(self, name: str, version: tuple[int, int]) -> None:
        if version not in self.files.setdefault(name, set()):
            self._append({"file": name, "bytes": version[0], "crc32": version[1]})
            self.files[name].add(version)

    def add_prelabels(self, names: Iterable[str]) -> None:
        self.prelabels.update(names)
        self._append({"prelabels": sorted(self.prelabels)})

    def _append(self, entry: dict[str, object]) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a") as file:
            file.write(f"\n{json.dumps(entry)}")


@dataclasses.dataclass
class _Command:
    overwrite: bool = False
    manifests: dict[Path, Manifest] = dataclasses.field(default_factory=dict)


_command = contextvars.ContextVar[_Command | None]("command", default=None)


@contextlib.contextmanager
def command(overwrite: bool) -> Iterator[None]:
    """The scope of one command's outputs. With `overwrite` they may replace any file."""
    token = _command.set(_Command(overwrite))
    try:
        yield
    finally:
        _command.reset(token)


def may_overwrite() -> bool:
    return (_command.get() or _Command()).overwrite


def _manifest(folder: Path) -> Manifest:
    manifests = (_command.get() or _Command()).manifests
    if folder not in manifests:
        manifests[folder] = Manifest(folder)
    return manifests[folder]


def crc32(path: Path | str, max_bytes: int, start: int = 0) -> int:
    """The CRC-32 of a file's first `max_bytes`, continued from `start`."""
    with open(path, "rb", buffering=0) as file:
        while max_bytes and (chunk := file.read(min(max_bytes, 2**20))):
            start, max_bytes = zlib.crc32(chunk, start), max_bytes - len(chunk)
    return start


def _version(path: Path) -> tuple[int, int]:
    size = path.stat().st_size
    return size, crc32(path, size)


def require_free(path: Path) -> None:
    """Raises `ForeignFileError` unless an output may be written to `path`."""
    if not os.path.lexists(path):
        return
    if not path.is_file():
        raise ForeignFileError(f"{path} exists, and is not a file. Choose another name.")
    versions = _manifest(path.parent).files.get(path.name)
    if may_overwrite() or (versions and _version(path) in versions):
        return
    cause = "has changed since Foveal wrote it" if versions else "is not an output of Foveal's"
    raise ForeignFileError(
        f"{path} exists, and {cause}. Choose another name, remove it, or pass --overwrite."
    )


@contextlib.contextmanager
def atomic(path: Path, flush: bool = True) -> Iterator[Path]:
    """Yields a hidden draft to fill, which replaces `path` once the block ends without an error.

    With `flush`, which takes milliseconds, the file also survives a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    # The same name each time, so that the next write clears away the draft of a killed one.
    draft = path.with_name(f".draft-{zlib.crc32(os.fsencode(path.name)):08x}{path.suffix}")
    try:
        yield draft
        if flush:
            with draft.open("rb") as file:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """As `atomic`, for a command's output: it replaces no file of the user's."""
    require_free(path)
    with atomic(path) as draft:
        yield draft
        _manifest(path.parent).add_file(path.name, _version(draft))


def among(folder: Path, names: Collection[str]) -> tuple[set[str], set[str]]:
    """Which of a folder's entries Foveal wrote: its results and runs, and its pre-labels."""
    results = {name for name in names if name.endswith(_DRAWN)}
    masks = (name.rpartition(PICTURE_ENDING)[0] + MASK_ENDING for name in results)
    results |= {name for name in masks if name in names}
    if all(name in names for name in _SIGNS_OF_A_RUN):
        results |= {x for x in names if x in _RUN_ENTRIES or x.startswith(_RUN_PREFIXES)}
    if MANIFEST not in names:
        return results, set()
    manifest = Manifest(folder)
    for name, versions in manifest.files.items():
        with contextlib.suppress(OSError):
            if os.path.getsize(folder / name) in (size for size, _ in versions):
                results.add(name)
    return results, {name for name in manifest.prelabels if name in names}
