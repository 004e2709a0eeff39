"""The French Street Name Signs' TFRecords, read by random access and without TensorFlow."""

import collections
import dataclasses
import re
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import empty_pb2, unknown_fields
from google.protobuf.message import DecodeError

from input_pipelines.dataset import UNSPLIT, Dataset, parse_split, split_named_in
from input_pipelines.disk import cache, files, images
from input_pipelines.errors import DataError
from input_pipelines.example import Example
from input_pipelines.formats.text.records import dataset_of, tidy

FORMAT = "FSNS"
_SHARD = re.compile(r"[a-z]+-\d+-of-\d+|.*\.tfrecords?")
# A record is its length, that length's checksum, the data, and their checksum.
_HEADER, _FOOTER = struct.Struct("<QI"), 4


@dataclasses.dataclass(frozen=True, slots=True)
class SignRecord:
    path: Path
    offset: int
    length: int
    text: str

    @property
    def name(self) -> str:
        return f"{self.path.name}@{self.offset}"

    def load(self) -> Example:
        return Example(self.name, images.decode(self.image_file(), self.name), text=self.text)

    def image_file(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return _feature(file.read(self.length), b"image/encoded", self.path)

    def digest(self, max_bytes: int) -> int:
        if max_bytes == files.STAMP:
            return files.file_digest(self.path, max_bytes)
        start = zlib.crc32(self.image_file()) if max_bytes == files.WHOLE else self.length % 2**32
        return zlib.crc32(self.text.encode(), start)


def read(root: Path) -> Dataset | None:
    splits: dict[str, list[SignRecord]] = collections.defaultdict(list)
    for shard in [root] if root.is_file() else sorted([*root.glob("*"), *root.glob("*/*")]):
        if _SHARD.fullmatch(shard.name):
            rows = cache.array("fsns", shard, _index).tolist()
            split = (
                None
                if shard == root
                else parse_split(shard.name)[0] or split_named_in(shard.parent.name)
            )
            splits[split or UNSPLIT] += [SignRecord(shard, int(a), int(n), x) for a, n, x in rows]
    return dataset_of(root, FORMAT, splits) if splits else None


def _index(shard: Path) -> np.ndarray:
    """`[N, 3]` strings: each record's offset, length and text."""
    rows, size = [], shard.stat().st_size
    with shard.open("rb") as file:
        while header := file.read(_HEADER.size):
            length = _HEADER.unpack(header)[0] if len(header) == _HEADER.size else size
            if (offset := file.tell()) + length + _FOOTER > size:
                message = f"{shard} is cut short, or is not an uncompressed TFRecord file."
                raise DataError(message, file=shard)
            text = _feature(file.read(length + _FOOTER)[:length], b"image/text", shard)
            rows.append((offset, length, tidy(text.decode(errors="replace"))))
    return np.array(rows, str).reshape(-1, 3)


def _fields(data: bytes) -> list[Any]:
    """The values in a protocol buffer, in order."""
    parsed = empty_pb2.Empty.FromString(data)
    return [field.data for field in unknown_fields.UnknownFieldSet(parsed)]


def _feature(example: bytes, key: bytes, shard: Path) -> bytes:
    """The first string under `key` in a `tf.train.Example`."""
    try:
        features = dict(map(_fields, _fields(_fields(example)[0])))
        return _fields(_fields(features[key])[0])[0]
    except (DecodeError, LookupError, TypeError, ValueError) as error:
        message = f"{shard} has a record without a readable {key.decode()}."
        raise DataError(message, file=shard) from error
