"""A folder of black and white masks for each class."""

import collections
import dataclasses
import itertools
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from input_pipelines.dataset import UNSPLIT, Dataset, numbered, split_named_in
from input_pipelines.disk import files, images
from input_pipelines.errors import DataError, DataIssue, summary
from input_pipelines.example import Example, Record
from input_pipelines.formats.masks import contents, records
from input_pipelines.formats.pairing import MASK_WORD, folder_of

_SAME_IOU, _SAMPLE = 0.5, 16


@dataclasses.dataclass(frozen=True)
class LayeredRecord:
    name: str
    path: Path
    layers: Mapping[int, Path]  # The mask of each label that the image has.

    def load(self) -> Example:
        """Where classes overlap, the smaller covers the larger."""
        painted = {label: _foreground(path) for label, path in self.layers.items()}
        first = next(iter(self.layers))
        image = records.image_under(self.path, self.layers[first], painted[first])
        mask = np.zeros(image.shape[:2], np.uint8)
        for label in sorted(painted, key=lambda label: -painted[label].sum()):
            size, layer_size = mask.shape[::-1], painted[label].shape[::-1]
            records.require_same_size(self.path, size, self.layers[label], layer_size)
            mask[painted[label]] = label
        return Example(self.name, image, mask=mask)

    def image_file(self) -> bytes:
        size = _foreground(next(iter(self.layers.values()))).shape[::-1]
        return images.as_file(files.read_bytes(self.path), self.path, size)

    def digest(self, max_bytes: int) -> int:
        digests = {x: files.file_digest(path, max_bytes) for x, path in self.layers.items()}
        return zlib.crc32(repr(digests).encode(), files.file_digest(self.path, max_bytes))


def _foreground(path: Path) -> np.ndarray:
    values = records.read_values(path)
    if values.max() >= records.COLOUR:
        values = np.maximum.reduce([values >> shift & 255 for shift in (0, 8, 16)])
    return values > values.max() / 2


def layers_of(root: Path, images_of: Mapping[Path, Path]) -> dict[Path, dict[str, Path]] | None:
    """Each image's masks by class, given each mask's image. None if folders name no classes."""
    layers: dict[Path, dict[str, Path]] = collections.defaultdict(dict)
    for mask, image in images_of.items():
        shared = {part.lower() for part in image.relative_to(root).parent.parts}
        own = (x for x in mask.relative_to(root).parent.parts if x.lower() not in shared)
        words = (MASK_WORD.sub("", part).strip("_- ") for part in own)
        name = "/".join(word for word in words if word and not split_named_in(word))
        if not name or name in layers[image]:
            return None
        layers[image][name] = mask
    names = {name for masks in layers.values() for name in masks}
    apart = all(len(masks) == 1 for masks in layers.values())
    if len(names) < 2 or (apart and len({re.sub(r"\d+", "", name) for name in names}) == 1):
        return None  # Such as `batch1` and `batch2`.
    for found in contents.of_masks(root, list(images_of)):
        areas = zip(found.pixels, found.inner, strict=True)
        if sum(inner > 0.5 * pixels for pixels, inner in areas) > 2:
            return None
    return layers


def dataset_of(
    root: Path, layers: Mapping[Path, Mapping[str, Path]], problems: Sequence[DataIssue]
) -> Dataset:
    _require_distinct(layers)
    found = sorted({name for masks in layers.values() for name in masks})
    names = ["background", *(name for name in found if name != "background")]
    splits: dict[str, list[Record]] = collections.defaultdict(list)
    for image, masks in sorted(layers.items()):
        split = folder_of(root, image).split or folder_of(root, min(masks.values())).split
        by_label = {names.index(name): path for name, path in masks.items()}
        record = LayeredRecord(image.relative_to(root).as_posix(), image, by_label)
        splits[split or UNSPLIT].append(record)
    note = f"Each folder of masks is a class: {', '.join(found)}. The rest is background."
    notes, layout = (*summary(problems), note), "a mask folder per class"
    return Dataset(str(root), layout, numbered(names), dict(splits), notes, problems=(*problems,))


def _require_distinct(layers: Mapping[Path, Mapping[str, Path]]) -> None:
    """Refuses folders that show the same things, as those of two annotators do."""
    overlaps, files_of = collections.defaultdict(list), {}
    for masks in itertools.islice((x for x in layers.values() if len(x) > 1), _SAMPLE):
        painted = {name: _foreground(path) for name, path in sorted(masks.items())}
        for (first, a), (second, b) in itertools.combinations(painted.items(), 2):
            if a.shape == b.shape and (union := (a | b).sum()):
                overlaps[first, second].append((a & b).sum() / union)
                files_of[first, second] = masks[first], masks[second]
    for pair, ious in overlaps.items():
        if np.mean(ious) > _SAME_IOU:
            raise DataError(
                f"{files_of[pair][0]} and {files_of[pair][1]} look like two versions of one mask, "
                "and not like two classes. Remove one folder, or use a list file.",
                file=files_of[pair][0],
            )
