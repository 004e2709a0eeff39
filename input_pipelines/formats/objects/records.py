"""A row of an `AnnotationTable` as an example with boxes, instance masks or a class mask."""

import base64
import dataclasses
import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from input_pipelines import instance_masks
from input_pipelines.boxes import box_areas
from input_pipelines.dataset import Category, Dataset
from input_pipelines.disk import files, images
from input_pipelines.errors import DataError, DataIssue, UnreadableError, summary
from input_pipelines.example import IGNORE, Example, Objects, RecordWrapper
from input_pipelines.formats.objects import outlines
from input_pipelines.formats.objects.table import AnnotationTable
from input_pipelines.skeleton import Skeleton

_NO_OUTLINE = "Images with objects that have no outline, and are neither trained on nor scored"


@dataclasses.dataclass(frozen=True, slots=True)
class BoxRecord:
    table: AnnotationTable
    row: int

    @property
    def name(self) -> str:
        return self.table.image(self.row)[0]

    @property
    def objects(self) -> Objects:
        return self.table.objects(self.row)

    @property
    def outlines(self) -> list[bytes]:
        return self.table.outlines(self.row)

    @property
    def image_id(self) -> int | str | None:
        return self.table.image(self.row)[3]

    @property
    def paths(self) -> tuple[str]:
        return (self.table.image(self.row)[1],)

    def _file(self) -> tuple[Path, tuple[int, int] | None]:
        _, path, size, _ = self.table.image(self.row)
        return Path(path), size and tuple(size)

    def size(self) -> tuple[int, int]:
        path, declared = self._file()
        return declared or images.header(_image_bytes(path), path).size

    def image_file(self) -> bytes:
        path, declared = self._file()
        return images.as_file(_image_bytes(path), path, declared)

    def load(self) -> Example:
        path, declared = self._file()
        image = images.decode(_image_bytes(path), path, declared)
        return Example(self.name, image, self.objects, image_id=self.image_id)

    def digest(self, max_bytes: int) -> int:
        _, path, size, _ = self.table.image(self.row)
        declared = repr(size and tuple(size)).encode()
        labels = [self.objects.to_bytes(), declared, *self.table.outlines(self.row)]
        return zlib.crc32(b"".join(labels), files.file_digest(path, max_bytes))


@dataclasses.dataclass(frozen=True, slots=True)
class InstanceRecord(BoxRecord):
    filled: frozenset[int]  # The labels whose bare boxes are rectangles in shape.

    @property
    def outlines(self) -> list[bytes]:
        objects = self.objects
        rows = zip(self.table.outlines(self.row), objects.boxes, objects.labels, strict=True)
        return [x or (_rectangle(box) if label in self.filled else b"") for x, box, label in rows]

    def load(self) -> Example:
        """Loads the example with masks. An object without an outline becomes a box-shaped crowd."""
        example, drawn = BoxRecord.load(self), self.outlines
        objects, size, cut = example.objects, example.image.shape[:2], []
        for outline, box in zip(drawn, objects.boxes, strict=True):
            outline = outline or _rectangle(box)
            cut.append(_crop(outline, size, self._file()[0]))
        boxes = np.array([box for box, _ in cut], np.float64).reshape(-1, 4)
        crowd = objects.crowd | np.array([not outline for outline in drawn], bool)
        # Only COCO's files state an outline's area, and some of them give the box's instead.
        unstated = np.isclose(objects.areas, box_areas(objects.boxes))
        areas = np.where(unstated, [mask.sum() for _, mask in cut], objects.areas)
        objects = dataclasses.replace(objects, boxes=boxes, areas=areas, crowd=crowd)
        objects = objects.select(np.array([mask.size > 0 for _, mask in cut], bool))
        masks = [mask for _, mask in cut if mask.size]
        return dataclasses.replace(example, objects=objects, instances=masks)


def _crop(outline: bytes, size: tuple[int, ...], name: object) -> instance_masks.Crop:
    """A polygon too thin to cover any pixel's centre, such as a crack's, is drawn as a line."""
    mask = outlines.to_mask(outline, size, name)
    if not (found := instance_masks.cut(mask))[1].size and (parts := outlines.polygons(outline)):
        corners = [np.floor(part).clip(-1, max(size)).astype(np.int32) for part in parts]
        return instance_masks.cut(cv2.polylines(np.zeros(size, np.uint8), corners, True, 1) > 0)
    return found


def _rectangle(box: np.ndarray) -> bytes:
    return outlines.of_polygons([outlines.corners(box.tolist())])


class _Painted(RecordWrapper):
    """Paints instances into a class mask, smaller over larger. Crowds become ignored pixels."""

    def __getattr__(self, name: str) -> Any:
        if name not in ("paths", "table"):
            raise AttributeError(name)
        return getattr(self.record, name)

    def load(self) -> Example:
        example = self.record.load()
        objects, mask = example.objects, np.zeros(example.image.shape[:2], np.uint8)
        sizes = np.array([np.count_nonzero(instance) for instance in example.instances or ()])
        for index in np.argsort(-sizes, kind="stable").tolist():
            x0, y0, x1, y1 = objects.boxes[index].astype(int)
            label = IGNORE if objects.crowd[index] else objects.labels[index] + 1
            mask[y0:y1, x0:x1][(example.instances or ())[index]] = label
        return Example(example.name, example.image, mask=mask, image_id=example.image_id)


def as_class_masks(dataset: Dataset | None) -> Dataset | None:
    """Turns an instance data set into a semantic one, with the background as class 0."""
    if dataset is None:
        return None
    if len(dataset.classes) >= IGNORE:
        message = f"{dataset.source} has more than the {IGNORE - 1} classes that a mask holds."
        raise DataError(message)
    # Masks are written in the user's ids, so those move up only if the background needs their 0.
    shift = int(any(category.id == 0 for category in dataset.classes))
    name = "_background_" if "background" in dict(dataset.classes) else "background"
    classes = (Category(name, 0), *(Category(c.name, c.id + shift) for c in dataset.classes))
    splits = {name: [_Painted(record) for record in x] for name, x in dataset.splits.items()}
    return dataclasses.replace(dataset, classes=classes, splits=dict(splits))


def about_labels(dataset: Dataset | None) -> dict[str, Any]:
    """`AnnotationTable.about` for a set as a reader made it. Empty for a set without a table."""
    first = next((x for split in dataset.splits.values() for x in split), None) if dataset else None
    return first.table.about() if isinstance(first, BoxRecord) else {}


def dataset_of(source: Path, kind: str, table: AnnotationTable, masks: bool) -> Dataset:
    """Builds a `Dataset` from a table, with instance masks if `masks`, or else only boxes."""
    about = table.about()
    files.record(about["files"])
    problems = tuple(DataIssue(*problem) for problem in about["problems"])
    reasons = " ".join([*summary(problems), *(problem.detail for problem in problems[:1])])
    if not about["splits"]:
        raise DataError(f"{source} has {kind} labels, but no image for them. {reasons}")
    if masks and not about["objects"]:
        raise DataError(f"{source} has {kind} labels, but no outlines in them. {reasons}".strip())
    if masks and about["without_outline"] == about["objects"]:
        raise DataError(f"{source} has boxes but no outlines, which suits only detection.")
    skeleton = Skeleton.of_json(about["skeleton"]) if about["points"] == "keypoints" else None
    if skeleton and not skeleton.names:
        raise DataError(f"{source} has {kind} labels, but no keypoints in them. {reasons}".strip())
    make: Callable[[AnnotationTable, int], BoxRecord] = BoxRecord
    notes: tuple[str, ...] = ()
    if masks:
        make = functools.partial(InstanceRecord, filled=frozenset(about["filled"]))
        problems += tuple(
            DataIssue(name, _NO_OUTLINE, f"{count} of its objects need one.")
            for name, count in about["unknown"].items()
        )
        if count := about["without_outline"] - sum(about["unknown"].values()):
            notes = (f"Rectangles that are filled as their objects' shapes: {count:,}.",)
    elif about["points"] == "corners":
        if count := about["shaped"]:
            notes = (f"Outlines that are read as the rotated boxes around them: {count:,}.",)
    elif count := about["objects"] - about["without_outline"]:
        notes = (f"Outlines that are read as their boxes: {count:,}.",)
    for file, count, with_outline in about["rotated"] if about["points"] != "corners" else ():
        if lost := count - with_outline if masks else count:
            detail = f"{lost:,} became the upright boxes around them."
            problems += (
                DataIssue(file, "Label files with rotated boxes that lose their angles", detail),
            )
    notes = (*summary(problems), *notes, *about["remarks"])
    splits = {name: [make(table, row) for row in rows] for name, rows in about["splits"].items()}
    classes = tuple(Category(*category) for category in about["classes"])
    return Dataset(
        str(source), kind, classes, dict(splits), notes, problems=problems, skeleton=skeleton
    )


def _image_bytes(path: Path) -> bytes:
    if path.suffix.lower() != ".json":
        return files.read_bytes(path)
    try:  # LabelMe can keep the image inside its file.
        return base64.b64decode(files.read_json(path)["imageData"])
    except (KeyError, TypeError, ValueError) as error:
        raise UnreadableError(f"{path} has damaged `imageData`.", file=path) from error
