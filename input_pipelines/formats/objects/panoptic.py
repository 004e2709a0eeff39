"""COCO panoptic: a PNG per image whose colours are segment ids, and JSON with their classes."""

import collections
import dataclasses
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from input_pipelines import instance_masks
from input_pipelines.dataset import UNSPLIT, Category, Dataset
from input_pipelines.disk import files, images
from input_pipelines.errors import DataError, parsing, summary
from input_pipelines.example import IGNORE, Example, Objects
from input_pipelines.formats.masks import records
from input_pipelines.formats.objects import coco_files
from input_pipelines.formats.pairing import ImageIndex, is_for_masks


@dataclasses.dataclass(frozen=True, slots=True)
class PanopticRecord:
    name: str
    path: Path
    ids_path: Path
    image_id: int | str
    segments: Mapping[int, tuple[int, bool]]  # By id: the label or -1, and whether it is a crowd.
    as_objects: bool

    @property
    def paths(self) -> tuple[Path, ...]:
        return self.path, self.ids_path

    def load(self) -> Example:
        ids = self._ids()
        image = records.image_under(self.path, self.ids_path, ids)
        present, places = np.unique(ids, return_inverse=True)
        if unknown := set(present.tolist()) - {0, *self.segments}:
            message = f"{self.ids_path} holds the segment {min(unknown)}, which its JSON lacks."
            raise DataError(message, file=self.ids_path)
        if not self.as_objects:
            labels = [self.segments.get(id, (IGNORE,))[0] for id in present.tolist()]
            mask = np.array(labels, np.uint8)[places].reshape(ids.shape)
            return Example(self.name, image, mask=mask, image_id=self.image_id)
        things = [(id, *self.segments[id]) for id in present.tolist() if id in self.segments]
        things = [thing for thing in things if thing[1] >= 0]
        cut = [instance_masks.cut(ids == id) for id, _, _ in things]
        boxes, masks = [box for box, _ in cut], [mask for _, mask in cut]
        labels, crowd = [x[1] for x in things], [x[2] for x in things]
        objects = Objects.of(boxes, labels, [mask.sum() for mask in masks], crowd)
        return Example(self.name, image, objects, instances=masks, image_id=self.image_id)

    def _ids(self) -> np.ndarray:
        rgb = images.read(self.ids_path).astype(np.int32)
        return rgb[..., 0] | rgb[..., 1] << 8 | rgb[..., 2] << 16

    def size(self) -> tuple[int, int]:
        return images.size(self.ids_path)

    def image_file(self) -> bytes:
        return images.as_file(files.read_bytes(self.path), self.path, self.size())

    def digest(self, max_bytes: int) -> int:
        digests = [files.file_digest(path, max_bytes) for path in (self.path, self.ids_path)]
        return zlib.crc32(repr((digests, self.segments)).encode())


def read(path: Path, as_objects: bool) -> Dataset | None:
    """Reads the things as objects, or else things and stuff as class masks."""
    found = [
        x for x in coco_files.near(path) if coco_files.is_coco(x) and coco_files.is_panoptic(x)
    ]
    if not found:
        return None
    documents, categories = {file: files.read_json(file) for file in found}, dict[str, int]()
    for file, document in documents.items():
        with parsing(file, "COCO panoptic"):
            for category in document["categories"]:
                if not as_objects or category.get("isthing", 1):
                    name = files.class_name(category["name"], file)
                    categories.setdefault(name, int(category["id"]))
    classes = tuple(sorted((Category(*x) for x in categories.items()), key=lambda x: x.id))
    if not classes:
        return None
    if len(classes) > IGNORE and not as_objects:
        raise DataError(f"{path} has more than the {IGNORE} classes that a mask holds.")
    # The PNGs are named as their images are, and must not be taken for them.
    folders = {file: _folder_of_ids(file, document) for file, document in documents.items()}
    index = coco_files.image_index(path, found, folders.values())
    splits: dict[str, list[PanopticRecord]] = collections.defaultdict(list)
    for file, document in documents.items():
        with parsing(file, "COCO panoptic"):
            listed = _records(file, document, folders[file], classes, index, as_objects)
        splits[coco_files.split_of(path, file) or UNSPLIT] += listed
    used = (record.path for split in splits.values() for record in split)
    problems = tuple(index.unused(used, "Give it segments."))
    notes = summary(problems)
    if as_objects:
        notes = ("Classes of stuff, which has no objects, count as background.", *notes)
    return Dataset(str(path), "COCO panoptic", classes, dict(splits), notes, problems=problems)


def _folder_of_ids(file: Path, document: dict[str, Any]) -> Path:
    """The PNGs' folder: beside the file and named as it is or like masks, or else one level up."""
    with parsing(file, "COCO panoptic"):
        names = [Path(x["file_name"]) for x in document["annotations"][:1]]
    first, home = next(iter(names), Path()), file.absolute().parent
    named = [x for x in home.iterdir() if "panoptic" in x.name.lower() or is_for_masks(x.name)]
    for folders in ([home / file.stem], named, [home.parent / file.stem]):
        if len(holding := [x for x in folders if (x / first).is_file()]) == 1:
            return holding[0]
    raise DataError(f"{file} needs its PNGs in the folder {file.with_suffix('')}.", file=file)


def _records(
    file: Path,
    document: dict[str, Any],
    folder: Path,
    classes: tuple[Category, ...],
    index: ImageIndex,
    as_objects: bool,
) -> list[PanopticRecord]:
    labels = {category.name: label for label, category in enumerate(classes)}
    by_id = {
        x["id"]: labels.get(files.tidy_name(str(x["name"])), -1) for x in document["categories"]
    }
    names = {x["id"]: x["file_name"].replace("\\", "/") for x in document["images"]}
    annotations = document["annotations"]
    given = [names[x["image_id"]] for x in annotations]
    return [
        PanopticRecord(
            name,
            image,
            folder / x["file_name"],
            x["image_id"],
            {
                int(s["id"]): (by_id[s["category_id"]], bool(s.get("iscrowd")))
                for s in x["segments_info"]
            },
            as_objects,
        )
        for x, name, image in zip(
            annotations, given, coco_files.image_paths(file, given, index, [folder]), strict=True
        )
    ]
