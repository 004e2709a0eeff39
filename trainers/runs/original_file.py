"""A weights file of an original program, such as GG-CNN's or ChainerCV's. Nothing is unpickled."""

import dataclasses
import zipfile
import zlib
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from models.errors import ModelError
from trainers.errors import ConfigError
from trainers.methods import originals
from trainers.runs.folder import RunRecord
from trainers.state import Tensors

_ZIP = b"PK\x03\x04"
_PICKLES = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
TO_SAFETENSORS = (
    'python -c "import sys, torch, safetensors.torch as s; '
    "s.save_file(torch.load(sys.argv[1], 'cpu', weights_only=True), sys.argv[2])\" "
    "FILE model.safetensors"
)


@dataclasses.dataclass(frozen=True)
class OriginalFile:
    """It offers what inference needs of a `Checkpoint`."""

    path: Path
    original: originals.Original
    step = 0  # These files do not record it.

    @classmethod
    def open(cls, path: Path) -> "OriginalFile":
        """`path` is a safetensors or an `.npz` file."""
        tensors = _read_npz(path) if is_archive(path) else _read_safetensors(path)
        try:
            return cls(path, originals.convert(tensors))
        except ModelError as error:
            raise ConfigError(f"{path} cannot be used: {error}") from error

    @property
    def record(self) -> RunRecord:
        sources = dict.fromkeys(self.original.values, "recipe")
        return RunRecord(self.original.values, self.original.classes, {"sources": sources})

    @property
    def introduction(self) -> str:
        return f"{self.path} is {self.original.summary}."

    def operating_point(self) -> dict[str, float]:
        return {}

    def arrays(self) -> Tensors:
        def part(name: str) -> str:
            return "batch_stats" if name.endswith(("/mean", "/var")) else "params"

        tensors = self.original.tensors.items()
        return {f"weights/{part(name)}/{name}": np.ascontiguousarray(x) for name, x in tensors}


def is_archive(path: Path) -> bool:
    """Whether the file is a ZIP archive, as an `.npz` is. Raises for a pickle, as PyTorch saves."""
    with path.open("rb") as file:
        start = file.read(9)
    if start[8:] == b"{":  # The header of safetensors, whose length may look like anything.
        return False
    if start.startswith(_PICKLES) or (start.startswith(_ZIP) and _holds_pickle(path)):
        raise ConfigError(
            f"{path} is a pickle, such as PyTorch saves. Opening one can run its code, so Foveal "
            f"never does. Turn a state dict into safetensors first: {TO_SAFETENSORS}"
        )
    return start.startswith(_ZIP)


def _holds_pickle(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(".pkl") for name in archive.namelist())
    except zipfile.BadZipFile as error:
        raise ConfigError(f"{path} is a damaged or unfinished archive ({error}).") from error


def _read_npz(path: Path) -> Tensors:
    try:
        with np.load(path, allow_pickle=False) as archive:
            tensors = dict(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise ConfigError(f"{path} is not an .npz file of plain arrays ({error}).") from error
    if others := [name for name, x in tensors.items() if not isinstance(x, np.ndarray)]:
        raise ConfigError(f"{path} is not an .npz file of plain arrays: it holds {others[0]}.")
    return tensors


def _read_safetensors(path: Path) -> Tensors:
    try:
        return safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError) as error:
        raise ConfigError(f"{path} is not a readable safetensors file ({error}).") from error
