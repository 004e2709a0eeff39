"""An image file with its text, and a data set of them."""

import dataclasses
import unicodedata
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from input_pipelines.dataset import Dataset, alphabet
from input_pipelines.disk import files, images
from input_pipelines.example import Example


@dataclasses.dataclass(frozen=True, slots=True)
class TextRecord:
    name: str
    path: Path
    text: str

    @property
    def paths(self) -> tuple[Path, ...]:
        return (self.path,)

    def load(self) -> Example:
        return Example(self.name, images.read(self.path), text=self.text)

    def image_file(self) -> bytes:
        return files.read_bytes(self.path)

    def digest(self, max_bytes: int) -> int:
        return zlib.crc32(self.text.encode(), files.file_digest(self.path, max_bytes))


def tidy(text: str) -> str:
    """Normalises text to Unicode NFC, and collapses each run of white space to one space."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def dataset_of(source: Path, kind: str, splits: Mapping[str, Sequence[Any]]) -> Dataset:
    texts = (record.text for records in splits.values() for record in records)
    return Dataset(str(source), kind, alphabet("".join(texts)), dict(splits))
