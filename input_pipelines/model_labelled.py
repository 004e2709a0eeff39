"""Images without labels, from a folder or a video, and the labels that a model gives them."""

import dataclasses
import io
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from input_pipelines import instance_masks
from input_pipelines.disk import cache, files, images, listing, videos
from input_pipelines.errors import DataError
from input_pipelines.example import Example, Objects, Record, RecordWrapper

_JPEG_QUALITY = 95


@dataclasses.dataclass(frozen=True)
class ImageRecord:
    """A `Record` of a bare image."""

    name: str
    path: Path

    def load(self) -> Example:
        return Example(self.name, images.read(self.path))

    def image_file(self) -> bytes:
        return files.read_bytes(self.path)

    def digest(self, max_bytes: int) -> int:
        return files.file_digest(self.path, max_bytes)


def images_at(path: Path, frames_per_second: float) -> list[Record]:
    """The images in a folder and the frames of its videos, or those of one video."""
    if not path.exists():
        raise DataError(f"{path} does not exist.", file=path)
    root, found = path.parent, [path]
    if path.is_dir():
        root, found = path, files.find_files(path, (*files.IMAGE_SUFFIXES, *videos.SUFFIXES))
        own = {file for paths in listing.own_outputs(path) for file in paths}
        found = [file for file in found if file not in own]
    records: list[Record] = []
    for file in found:
        name = file.relative_to(root).as_posix()
        if videos.is_video(file):
            frames = _frames(file, frames_per_second)
            records += [ImageRecord(f"{name}/{frame.name}", frame) for frame in frames]
        else:
            records.append(ImageRecord(name, file))
    if not records:
        raise DataError(f"{path} holds no images or videos.", file=path)
    return records


def _frames(video: Path, per_second: float) -> list[Path]:
    """Frames as JPEG files in the cache, since training reads them in any order."""
    folder = cache.place("frames", [cache.stamp(video.absolute()), repr(per_second)])
    if not (done := folder / "done").exists():
        taken = -1
        for number, (pixels, seconds) in enumerate(videos.VideoReader(video)):
            if (slot := int(seconds * per_second + 1e-6)) > taken:
                Image.fromarray(pixels).save(jpeg := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY)
                _keep(folder / f"frame_{number:07}.jpg", jpeg.getvalue())
                taken = slot
        _keep(done, b"")
    return sorted(folder.glob("*.jpg"))


def _keep(path: Path, content: bytes) -> None:
    if not cache.write(path, lambda file: file.write(content)):
        raise DataError(f"A video's frames cannot be written to {path.parent}. Set XDG_CACHE_HOME.")


def packed_labels(example: Example) -> bytes:
    """The example's objects, masks or class, for a `ModelLabelled` record."""
    arrays = {"mask": example.mask, "label": example.label, **example.objects.arrays()}
    if example.instances is not None:
        arrays["instances"] = instance_masks.to_bytes(example.instances)
    present: dict[str, Any] = {name: x for name, x in arrays.items() if x is not None}
    np.savez_compressed(buffer := io.BytesIO(), **present)
    return buffer.getvalue()


@dataclasses.dataclass(frozen=True)
class ModelLabelled(RecordWrapper):
    """A record's image under other labels, from `packed_labels`."""

    labels: bytes

    @property
    def name(self) -> str:
        return f"model-labelled/{self.record.name}"

    def load(self) -> Example:
        arrays = np.load(io.BytesIO(self.labels))
        objects = Objects(**{x.name: arrays.get(x.name) for x in dataclasses.fields(Objects)})
        instances = None
        if "instances" in arrays:
            instances = instance_masks.from_bytes(arrays["instances"], objects.boxes)
        label = int(arrays["label"]) if "label" in arrays else None
        image = self.record.load().image
        return Example(self.name, image, objects, arrays.get("mask"), instances, label=label)

    def digest(self, max_bytes: int) -> int:
        return zlib.crc32(self.labels, self.record.digest(max_bytes) % 2**32)
