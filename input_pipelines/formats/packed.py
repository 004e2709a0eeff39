"""Foveal's own format for file systems that dislike small files: ArrayRecord shards and an index.

`pack.json` has the classes and, per split, its shards' names and a row for each example. A record
is an `.npz` of the image's file and of whichever other arrays the examples have.
"""

import dataclasses
import io
import itertools
import json
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from input_pipelines import instance_masks
from input_pipelines.dataset import Category, Dataset
from input_pipelines.disk import files, images
from input_pipelines.errors import DataError
from input_pipelines.example import Example, Objects, Record, no_colour
from input_pipelines.formats import shards
from input_pipelines.skeleton import Skeleton

INDEX, FORMAT_VERSION = "pack.json", 1
_SHARD_BYTES = 2**29


class _Codec(NamedTuple):
    encode: Callable[[Any], np.ndarray]
    decode: Callable[[np.ndarray], Any]


def _as_file(suffix: str, *options: int) -> _Codec:
    return _Codec(
        lambda pixels: cv2.imencode(suffix, pixels, options)[1],
        lambda file: cv2.imdecode(file, cv2.IMREAD_UNCHANGED),
    )


# For the optional fields of an `Example`.
_CODECS = {
    "mask": _as_file(".png"),
    "depth": _as_file(".tiff", cv2.IMWRITE_TIFF_COMPRESSION, cv2.IMWRITE_TIFF_COMPRESSION_LZW),
    "label": _Codec(np.asarray, int),
    "grasps": _Codec(np.asarray, np.asarray),
    "instances": _Codec(instance_masks.to_bytes, np.asarray),
}


@dataclasses.dataclass(frozen=True)
class PackedRecord:
    name: str
    place: shards.Place
    checksum: int
    objects: Objects
    image_id: int | str | None
    extent: tuple[int, int]
    text: str | None

    def size(self) -> tuple[int, int]:
        return self.extent

    def load(self) -> Example:
        with np.load(io.BytesIO(self.place.read()), allow_pickle=False) as arrays:
            fields = {k: codec.decode(arrays[k]) for k, codec in _CODECS.items() if k in arrays}
            file = arrays["image"].tobytes()
        if "instances" in fields:
            fields["instances"] = instance_masks.from_bytes(fields["instances"], self.objects.boxes)
        place = f"{self.name} in {self.place.path}"
        image = images.decode(file, place) if file else no_colour(fields["depth"])
        fields |= {"image_id": self.image_id, "text": self.text}
        return Example(self.name, image, self.objects, **fields)

    def image_file(self) -> bytes:
        with np.load(io.BytesIO(self.place.read()), allow_pickle=False) as arrays:
            return arrays["image"].tobytes()

    def digest(self, max_bytes: int) -> int:
        return zlib.crc32(self.objects.to_bytes() + (self.text or "").encode(), self.checksum)


def read(root: Path, needs: Collection[str] = ("objects",)) -> Dataset | None:
    """Reads a packed data set. `needs` are the `Example` fields that the task requires."""
    if not (root / INDEX).is_file():
        return None
    try:
        index = json.loads(files.read_bytes(root / INDEX))
        version, holds = index["format_version"], set(index["holds"])
        if version <= FORMAT_VERSION:
            splits = {name: list(_records(root, split)) for name, split in index["splits"].items()}
            classes = tuple(Category(*category) for category in index["classes"])
            skeleton = Skeleton.of_json(index["skeleton"]) if index.get("skeleton") else None
    except DataError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        message = f"{root / INDEX} is damaged ({error!r}). Pack the data again."
        raise DataError(message, file=root / INDEX) from error
    if version > FORMAT_VERSION:
        raise DataError(f"{root} was packed by a newer Foveal. Upgrade to read it.")
    if lacking := sorted(set(needs) - holds):
        raise DataError(
            f"{root} was packed for another task, without {' or '.join(lacking)}. "
            "Pack it again with this config."
        )
    return Dataset(str(root), "packed", classes, dict(splits), skeleton=skeleton)


def _records(root: Path, split: dict[str, Any]) -> Iterator[PackedRecord]:
    paths = [str(root.absolute() / name) for name in split["shards"]]
    places = (shards.Place(path, index) for path in paths for index in range(shards.count(path)))
    for place, row in zip(places, split["examples"], strict=True):
        name, objects, size = row["name"], Objects.of(**row["objects"]), tuple(row["size"])
        yield PackedRecord(name, place, row["checksum"], objects, row["id"], size, row["text"])


def write(dataset: Dataset, root: Path) -> None:
    """Packs `dataset` into `root`. The index comes last, so a partial pack is never read."""
    root.mkdir(parents=True, exist_ok=True)
    splits = {name: _write_split(root, name, records) for name, records in dataset.splits.items()}
    first = next(record for records in dataset.splits.values() for record in records)
    arrays = _arrays(first, first.load())
    holds = [name for name, values in arrays.items() if name != "image" or values.size]
    listed = [row["objects"] for split in splits.values() for row in split["examples"]]
    if any(objects["labels"] for objects in listed):
        holds.append("objects")
    holds += [name for name in ("keypoints", "corners") if any(name in x for x in listed)]
    if first.load().text is not None:
        holds.append("text")
    header = {"format_version": FORMAT_VERSION, "holds": holds, "classes": dataset.classes}
    (root / INDEX).write_text(json.dumps(header | {"skeleton": dataset.skeleton, "splits": splits}))


def _write_split(root: Path, split: str, records: Sequence[Record]) -> dict[str, Any]:
    from array_record.python.array_record_module import ArrayRecordWriter

    names, rows, written = [], [], 0

    def shard_of(packed: tuple[bytes, Any]) -> int:
        nonlocal written
        written += len(packed[0])
        return written // _SHARD_BYTES

    for number, group in itertools.groupby(map(_pack, records), shard_of):
        names.append(f"{split}-{number:05}.array_record")
        # One record per chunk, so that any one can be read alone. Images are compressed already.
        writer = ArrayRecordWriter(str(root / names[-1]), "group_size:1,uncompressed")
        for data, row in group:
            writer.write(data)
            rows.append(row)
        writer.close()
    return {"shards": names, "examples": rows}


def _arrays(record: Record, example: Example) -> dict[str, Any]:
    fields = {name: x for name, x in vars(example).items() if name in _CODECS and x is not None}
    encoded = {name: _CODECS[name].encode(x) for name, x in fields.items()}
    return {"image": np.frombuffer(record.image_file(), np.uint8)} | encoded


def _pack(record: Record) -> tuple[bytes, dict[str, Any]]:
    example = record.load()
    arrays = _arrays(record, example)
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    checksum = zlib.crc32(b"".join(array.tobytes() for array in arrays.values()))
    objects = {field: values.tolist() for field, values in example.objects.arrays().items()}
    row = {"name": record.name, "id": example.image_id, "size": example.image.shape[1::-1]}
    return buffer.getvalue(), row | {"text": example.text, "checksum": checksum, "objects": objects}
