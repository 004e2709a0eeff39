"""What Foveal derives from a user's files and keeps, outside their folder."""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

from input_pipelines.disk import files
from input_pipelines.errors import DataError

# Raise it whenever a reader comes to make something else of the same files.
_VERSION = 1


def folder() -> Path:
    """It may not exist yet, or be writable."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "foveal"


def stamp(file: Path) -> str:
    """Changes with the file."""
    try:
        status = file.stat()
    except OSError:
        return f"{file} missing"
    return f"{file} {status.st_size} {status.st_mtime_ns}"


def place(kind: str, keys: Iterable[str]) -> Path:
    text = "\n".join([str(_VERSION), *keys])
    return folder() / kind / hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def write(path: Path, fill: Callable[[IO[bytes]], object]) -> bool:
    """Whole or not at all. Without a cache things are only slower, so a failure is no error."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            with Path(scratch, "partial").open("wb") as partial:
                fill(partial)
            Path(partial.name).replace(path)
    except OSError:
        return False
    return True


def array(kind: str, source: Path, make: Callable[[Path], np.ndarray]) -> np.ndarray:
    """What `make` derives from a file, kept until that changes."""
    cached = place(kind, [stamp(source.absolute())])
    with contextlib.suppress(DataError):
        return files.decode_array(files.read_bytes(cached), cached)
    made = make(source)
    write(cached, lambda file: np.save(file, made))
    return made


class Memo:
    """Small results by key, for one data set."""

    def __init__(self, kind: str, *keys: str) -> None:
        self._path, self._known = place(kind, keys), dict[str, Any]()
        with contextlib.suppress(OSError, ValueError):
            self._known = json.loads(self._path.read_bytes())
        self._saved = len(self._known)

    def __call__(self, key: str, make: Callable[[], Any]) -> Any:
        """`make` must give what JSON can hold."""
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def save(self) -> None:
        if len(self._known) > self._saved:
            write(self._path, lambda file: file.write(json.dumps(self._known).encode()))
