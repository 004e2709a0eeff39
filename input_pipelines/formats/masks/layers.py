"""Several black and white masks for each image: one per class, or one per object."""

import collections
import dataclasses
import itertools
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from input_pipelines import instance_masks
from input_pipelines.dataset import UNSPLIT, Dataset, numbered, parse_split
from input_pipelines.disk import files, images
from input_pipelines.errors import DataError
from input_pipelines.example import Example, Objects, Record
from input_pipelines.formats.masks import contents, records
from input_pipelines.formats.masks.mask_files import Match
from input_pipelines.formats.pairing import MASK_WORD, folder_of

_SAME_IOU, _SAMPLE = 0.5, 16
_NO_CLASS = re.compile(
    r"(?i)class|obj(ect)?|inst(ance)?|seg(m|mented|mentation)?|masks?|labels?|gt|\d+"
)
_FURTHER_MASK = re.compile(r"(?i)[_. -]mask([_ -]?\d+)?")


@dataclasses.dataclass(frozen=True)
class LayeredRecord:
    name: str
    path: Path
    layers: Sequence[tuple[int, Path]]  # Each mask with its label.
    as_objects: bool

    @property
    def paths(self) -> tuple[Path, ...]:
        return (self.path, *(path for _, path in self.layers))

    def load(self) -> Example:
        """Where classes overlap, the smaller covers the larger."""
        first = self.layers[0][1]
        image = records.image_under(self.path, first, _foreground(first))
        cut = []
        for label, path in self.layers:
            painted = _foreground(path)
            records.require_same_size(self.path, image.shape[1::-1], path, painted.shape[::-1])
            if painted.any():
                cut.append((label, *instance_masks.cut(painted)))
        if self.as_objects:
            crops = [crop.copy() for _, _, crop in cut]
            labels, boxes = [x[0] for x in cut], [x[1] for x in cut]
            objects = Objects.of(boxes, labels, [crop.sum() for crop in crops])
            return Example(self.name, image, objects, instances=crops)
        mask = np.zeros(image.shape[:2], np.uint8)
        for label, (x0, y0, x1, y1), crop in sorted(cut, key=lambda x: -x[2].sum()):
            mask[y0:y1, x0:x1][crop] = label
        return Example(self.name, image, mask=mask)

    def image_file(self) -> bytes:
        size = _foreground(self.layers[0][1]).shape[::-1]
        return images.as_file(files.read_bytes(self.path), self.path, size)

    def digest(self, max_bytes: int) -> int:
        digests = collections.Counter[int]()
        for label, path in self.layers:
            digests[label] += files.file_digest(path, max_bytes)
        return zlib.crc32(repr(dict(digests)).encode(), files.file_digest(self.path, max_bytes))


def _foreground(path: Path) -> np.ndarray:
    values = records.read_values(path)
    if values.max() >= records.COLOUR:
        values = np.maximum.reduce([values >> shift & 255 for shift in (0, 8, 16)])
    return values > values.max() / 2


class Layers(NamedTuple):
    by_image: Mapping[Path, Sequence[tuple[str, Path]]]  # Each mask with its class, or with "".
    are_objects: bool


def find(root: Path, matches: Mapping[Path, Match]) -> Layers | None:
    """None unless the masks' folders or names tell classes or objects, and all are two-valued."""
    by_image = collections.defaultdict(list)
    for mask, match in matches.items():
        by_image[match.image].append((_class_of(root, mask, match), mask))
    names = {name for masks in by_image.values() for name, _ in masks}
    several = any(len(masks) > 1 for masks in by_image.values())
    rests = [match.rest for match in matches.values()]
    are_objects = several and all(x is None or re.search(r"\d+\W*$", x) for x in rests)
    # With a mask each, `batch1` and `batch2` are no classes, nor is a folder for each of images.
    by_folder = collections.defaultdict[Path, set[str]](set)
    for image, masks in by_image.items():
        by_folder[image.parent].update(re.sub(r"\d+", "", name) for name, _ in masks)
    kinds = names if several else max(by_folder.values(), key=len, default=set())
    repeats = any(len(dict(masks)) < len(masks) for masks in by_image.values())
    are_classes = "" not in names and len(kinds) > 1 and not repeats
    are_parts = repeats and all(_FURTHER_MASK.fullmatch(x or "") for x in rests)
    if not (are_objects or are_classes or are_parts):
        return None
    for found in contents.of_masks(root, list(matches)):
        areas = zip(found.pixels, found.inner, strict=True)
        if sum(inner > 0.5 * pixels for pixels, inner in areas) > 2:
            return None
    if "" in names or len(names) < 2 or not (are_classes or max(map(len, by_folder.values())) > 1):
        by_image = {image: [("", x) for _, x in masks] for image, masks in by_image.items()}  # type: ignore[assignment]
    return Layers(by_image, are_objects)


def _class_of(root: Path, mask: Path, match: Match) -> str:
    """What a mask's folders and name say that its image's do not."""
    shared = {
        part.lower() for part in (*match.image.relative_to(root).parent.parts, match.image.stem)
    }
    own = (x for x in mask.relative_to(root).parent.parts if x.lower() not in shared)
    words = [MASK_WORD.sub("", part).strip("_- ") for part in own]
    words = [word for word in words if (word and parse_split(word)[1:] != ((),)) or word.isdigit()]
    ending = re.sub(r"\d+\W*$", "", match.rest or "")
    words.append("_".join(x for x in re.findall(r"[^_. -]+", ending) if not _NO_CLASS.fullmatch(x)))
    name = "/".join(filter(None, words))
    return name and files.class_name(name, mask)


def dataset_of(root: Path, layers: Layers, class_name: str | None = None) -> Dataset:
    """Class masks, or with a `class_name` for masks that name none, an object for each file."""
    as_objects = class_name is not None
    found = sorted({name for masks in layers.by_image.values() for name, _ in masks})
    if not layers.are_objects and found != [""]:
        _require_distinct(layers)
    unnamed = class_name or "foreground"
    names = [name or unnamed for name in found]
    names = names if as_objects else ["background", *(x for x in names if x != "background")]
    splits: dict[str, list[Record]] = collections.defaultdict(list)
    for image, masks in sorted(layers.by_image.items()):
        split = folder_of(root, image).split or folder_of(root, masks[0][1]).split
        labelled = [(names.index(name or unnamed), path) for name, path in masks]
        record = LayeredRecord(image.relative_to(root).as_posix(), image, labelled, as_objects)
        splits[split or UNSPLIT].append(record)
    each = "object" if layers.are_objects else "class"
    classes = ", ".join(name or unnamed for name in found)
    note = f"Each mask file is read as one {each}: {classes}. The rest is background."
    return Dataset(str(root), f"a mask file per {each}", numbered(names), dict(splits), (note,))


def _require_distinct(layers: Layers) -> None:
    """Refuses classes that show the same things, as the masks of two annotators do."""
    overlaps, files_of = collections.defaultdict(list), {}
    for listed in itertools.islice((x for x in layers.by_image.values() if len(x) > 1), _SAMPLE):
        masks = dict(listed)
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
