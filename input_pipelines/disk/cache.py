"""The on-disk cache of results derived from a user's files, in `~/.cache/foveal`."""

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

# Part of every cache key. Increase it when a reader's output changes for the same files.
_VERSION = 6


def folder() -> Path:
    """The cache's root folder, which may be missing or read-only."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "foveal"


def stamp(file: Path) -> str:
    """A cache key that changes with the file: its path, size and times of change."""
    try:
        return f"{file} {files.stamp(file)}"
    except OSError:
        return f"{file} missing"


def place(kind: str, keys: Iterable[str]) -> Path:
    text = "\n".join([str(_VERSION), *keys])
    return folder() / kind / hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def write(path: Path, fill: Callable[[IO[bytes]], object]) -> bool:
    """Writes a cache file atomically. Returns False on failure, since the cache is optional."""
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
    """Returns `make(source)`, from the cache unless `source` has changed."""
    cached = place(kind, [stamp(source.absolute())])
    with contextlib.suppress(DataError):
        return files.decode_array(files.read_bytes(cached), cached)
    made = make(source)
    write(cached, lambda file: np.save(file, made))
    return made


class Memo:
    """A cached JSON dictionary of small results for one data set."""

    def __init__(self, kind: str, *keys: str) -> None:
        self._path, self._known = place(kind, keys), dict[str, Any]()
        with contextlib.suppress(OSError, ValueError):
            self._known = json.loads(self._path.read_bytes())
        self._saved = len(self._known)

    def __call__(self, key: str, make: Callable[[], Any]) -> Any:
        """Returns the result for `key`, from `make()` if it is new. It must be JSON data."""
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def __contains__(self, key: str) -> bool:
        return key in self._known

    def setdefault(self, key: str, result: Any) -> Any:
        return self._known.setdefault(key, result)

    def save(self, keep: Iterable[str]) -> None:
        """Writes the results under the keys to `keep`, if any result is new."""
        if len(self._known) > self._saved:
            kept = {key: self._known[key] for key in keep if key in self._known}
            write(self._path, lambda file: file.write(json.dumps(kept).encode()))
