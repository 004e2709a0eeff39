"""Atomic file writes, on disks and in buckets: a crash leaves the old content or the new."""

import contextlib
import json
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from etils import epath

from input_pipelines.disk import outputs
from input_pipelines.errors import DataError
from trainers.errors import ConfigError, RunError


class WriteError(RunError):
    """A file could not be written."""


def is_local(path: epath.Path) -> bool:
    return "://" not in str(path)


def absolute(path: str | os.PathLike[str]) -> epath.Path:
    text = os.fspath(path)
    return epath.Path(text if "://" in text else os.path.abspath(os.path.expanduser(text)))


def files_under(folder: epath.Path) -> list[epath.Path]:
    found = []
    for child in sorted(folder.iterdir(), key=str):
        found += files_under(child) if child.is_dir() else [child]
    return found


def relative(file: epath.Path, folder: epath.Path) -> str:
    return str(file).removeprefix(f"{folder}/")


@contextlib.contextmanager
def writing(path: epath.Path) -> Iterator[None]:
    """Turns a failed write into a `WriteError`. TensorStore's are `ValueError`s."""
    try:
        yield
    except (ConfigError, DataError, RunError):
        raise
    except outputs.ForeignFileError as error:
        raise ConfigError(str(error)) from None
    except Exception as error:
        if is_local(path) and not isinstance(error, OSError | ValueError):
            raise
        text = str(error) or type(error).__name__
        full = any(sign in text for sign in ("No space left", "quota", "File too large"))
        cause = "the disk is full, or a quota is used up" if full else text.splitlines()[0][:300]
        raise WriteError(f"Could not write {path}: {cause}.") from error


@contextlib.contextmanager
def reading(path: epath.Path) -> Iterator[None]:
    """Turns a failure to reach `path` into a `ConfigError`. A bucket's client raises many kinds."""
    try:
        yield
    except (ConfigError, RunError):
        raise
    except Exception as error:
        if is_local(path) and not isinstance(error, OSError):
            raise
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:300]
        advice = "" if is_local(path) else " Check the name, the credentials and their permissions."
        raise ConfigError(f"Cannot reach {path}: {cause}.{advice}") from error


def flush_to_disk(path: epath.Path) -> None:
    if is_local(path):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write(path: epath.Path, content: str | bytes) -> None:
    """Writes one of a run folder's own files."""
    _write(path, content, outputs.atomic)


def write_output(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Writes a command's output. Raises `ConfigError` if that would replace a user's file."""
    if not is_local(target := absolute(path)):
        require_free(path)
    _write(target, content, outputs.replacing)


def require_free(*paths: str | os.PathLike[str]) -> None:
    """Raises what `write_output` would for these paths, before the work is done."""
    for path in map(absolute, paths):
        with writing(path):
            if is_local(path):
                outputs.require_free(Path(path))
            elif path.exists() and not outputs.may_overwrite():  # A bucket has no manifest.
                raise ConfigError(f"{path} exists. Choose another name, or pass --overwrite.")


def _write(
    path: epath.Path,
    content: str | bytes,
    drafting: Callable[[Path], contextlib.AbstractContextManager[Path]],
) -> None:
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with writing(path):
        if is_local(path):
            with drafting(Path(path)) as draft:
                draft.write_bytes(data)
        else:  # An object in a bucket appears whole or not at all.
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which a number that is not finite becomes null."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: finite(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [finite(inner) for inner in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(value), indent=indent, ensure_ascii=False) + "\n"


def write_json(path: epath.Path, value: Any, indent: int | None = 2) -> None:
    write(path, to_json(value, indent))


def read_json(path: epath.Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read {path}: {error}.") from error
