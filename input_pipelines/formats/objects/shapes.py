"""From the shapes that a person drew, in LabelMe, CVAT or VIA, to objects."""

import collections
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from input_pipelines.boxes import box_intersections, box_iou
from input_pipelines.formats.objects import outlines
from input_pipelines.formats.objects.collector import (
    Collector,
    ImageAnnotation,
    NamedPoints,
    ObjectAnnotation,
)

NO_AREA = "Skipped shapes that outline nothing"
TAGS = "Skipped tags of whole images"
#: LabelMe's labels for a hole, and for an area to ignore.
BACKGROUND, IGNORED = "_background_", "__ignore__"
_SAME_BOX_IOU = 0.8


class Shape(NamedTuple):
    label: str | None  # None marks an area to ignore.
    place: str  # In its file, for messages.
    box: Sequence[float]  # (x0, y0, x1, y1) in pixels.
    outline: bytes = b""  # Empty for an upright rectangle.
    group: Hashable = None  # Shapes of one label and one group are the parts of one object.
    difficult: bool = False
    keypoints: NamedPoints | None = None
    is_whole: bool = False  # An object of its own, whose group only tells its keypoints.

    @classmethod
    def of(cls, label: str | None, place: str, outline: bytes, group: Hashable = None) -> "Shape":
        return cls(
            label, place, outlines.bounds(outline) if outline else (0, 0, 0, 0), outline, group
        )

    @property
    def filled(self) -> bytes:
        return self.outline or outlines.of_polygons([outlines.corners(self.box)])


def add(
    collector: Collector, annotation: ImageAnnotation, shapes: Sequence[Shape], file: Path
) -> None:
    """Adds the objects that `shapes` make, which are in the order of their drawing."""
    collector.rectangles_are_shapes = True
    groups = collections.defaultdict(list)
    for index, shape in enumerate(shapes):
        is_part = shape.group is not None and not shape.is_whole
        groups[shape.label, shape.group, -1 if is_part else index].append(index)
    erasers = [index for index, shape in enumerate(shapes) if shape.label == BACKGROUND]
    outlined = [shape for shape in shapes if shape.outline]
    for (label, _, _), members in groups.items():
        parts = [shapes[index] for index in members]
        if label == BACKGROUND:
            continue
        first, box = parts[0], _hull([part.box for part in parts])
        is_rectangle = len(parts) == 1 and not first.outline
        if is_rectangle and _boxes_one_of(box, [x for x in outlined if x.label == label]):
            advice = f"{first.place}: nothing to do."
            collector.note(file, "Skipped rectangles that only box an outlined object", advice)
            continue
        if len(parts) > 1 and not any(part.outline for part in parts):
            advice = f"{first.place}: if they are separate objects, clear their group."
            collector.note(file, "Joined rectangles of one label and group into one object", advice)
        holes = [shapes[x] for x in erasers if _erases(shapes[x].box, box, x > members[0])]
        item = ObjectAnnotation(None if label == IGNORED else label, box, _outline(parts, holes))
        keypoints = next((part.keypoints for part in parts if part.keypoints), None)
        item = item._replace(difficult=any(x.difficult for x in parts), keypoints=keypoints)
        collector.add(annotation, item, file, first.place)


def _outline(parts: Sequence[Shape], holes: Sequence[Shape]) -> bytes:
    if len(parts) == 1 and not holes:
        return parts[0].outline
    drawn = [part for part in parts if part.outline]
    # A rectangle around the other parts is their box, and a polygon inside another is a hole.
    kept = [x for x in parts if x.outline or not any(_within(y.box, x.box, 2) for y in drawn)]
    inner = [x for x in kept if any(_is_inside(x, other) for other in drawn)]
    # What lies in a hole, or was drawn around one, is filled in again.
    islands = [x for x in inner if sum(_is_inside(x, other) for other in drawn) % 2 == 0]
    outer = [x.filled for x in kept if x not in inner]
    whole = outlines.union(outer, [x.filled for x in inner if x not in islands])
    whole = outlines.union([whole, *(x.filled for x in islands)])
    return outlines.union([whole], [hole.filled for hole in holes])


def _is_inside(inner: Shape, outer: Shape) -> bool:
    if inner is outer or not _within(inner.box, outer.box):
        return False
    ours, theirs = outlines.polygons(inner.filled), outlines.polygons(outer.outline)
    return bool(ours and theirs and outlines.encloses(theirs[0], ours[0]))


def _erases(hole: Sequence[float], box: Sequence[float], drawn_later: bool) -> bool:
    """Whether background cuts into an object. One that is wholly on background stays."""
    if _within(box, hole):
        return False
    if drawn_later:
        return box_intersections(np.array([hole]), np.array([box])).item() > 0
    return _within(hole, box)


def _hull(boxes: Sequence[Sequence[float]]) -> list[float]:
    points = np.reshape(boxes, (-1, 2)).astype(np.float64)
    return [*points.min(0).tolist(), *points.max(0).tolist()]


def _within(inner: Sequence[float], outer: Sequence[float], slack: float = 0) -> bool:
    margins = inner[0] - outer[0], inner[1] - outer[1], outer[2] - inner[2], outer[3] - inner[3]
    return min(margins) >= -slack


def _boxes_one_of(box: Sequence[float], shapes: Sequence[Shape]) -> bool:
    others = np.reshape([shape.box for shape in shapes], (-1, 4))
    return bool(shapes) and box_iou(np.array([box]), others).max() > _SAME_BOX_IOU
