"""Validation of every format's objects, on their way into an `AnnotationTable`."""

import collections
import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from input_pipelines.disk import limits
from input_pipelines.errors import CLIPPED, DataError, DataIssue
from input_pipelines.formats.objects import quadrilaterals
from input_pipelines.formats.pairing import ImageIndex
from input_pipelines.skeleton import numbered_points

# A box may pass its image's edge by this many pixels, as rounding often makes it.
_SLACK = 1
_MAX_ERRORS, _MAX_NAMED_FIELDS = 1000, 20

#: What to read of each object besides its box and outline, as the field of `Objects` is called.
Points = Literal["keypoints", "corners"] | None


class NamedPoints(NamedTuple):
    names: tuple[str, ...]
    values: np.ndarray  # [P, 3] as (x, y, visibility).
    by_place: bool = False  # Whether only their order tells which they are.

    @classmethod
    def in_order(cls, values: np.ndarray) -> "NamedPoints":
        return cls(numbered_points(len(values)), values, True)


class ObjectAnnotation(NamedTuple):
    """One labelled object, as a reader parsed it."""

    name: str | None  # Its class. None marks an area to ignore.
    box: Sequence[float]  # (x0, y0, x1, y1) in pixels.
    outline: bytes = b""
    area: float | None = None
    crowd: bool = False
    difficult: bool = False
    corners: np.ndarray | None = None  # [4, 2] of a rotated box, around which `box` is upright.
    keypoints: NamedPoints | None = None


@dataclasses.dataclass
class ImageAnnotation:
    """One image with its labelled objects."""

    name: str
    path: Path
    size: tuple[int, int] | None  # (width, height), as its labels say.
    splits: Sequence[str]
    image_id: int | str | None = None
    items: list[ObjectAnnotation] = dataclasses.field(default_factory=list)


class Collector:
    """Gathers annotations. It fixes or drops faulty objects, with a `DataIssue` for each."""

    def __init__(self, points: Points = None) -> None:
        self.points = points
        self.annotations: list[ImageAnnotation] = []
        self.classes: dict[str, int] = {}  # Name to id. If empty, sorted names are numbered.
        self.problems: list[DataIssue] = []
        self.refusals: list[DataError] = []
        #: Whether a rectangle was drawn as an object's shape, and is not just the box of one.
        self.rectangles_are_shapes = False
        #: The classes that have lost an outline to damage, so that their boxes are no shapes.
        self.damaged: set[str] = set()
        #: By file, for each rotated box, whether it has an outline that keeps its angle.
        self.rotated: dict[str, list[bool]] = collections.defaultdict(list)
        #: The attributes and columns that hold something, and that nothing reads.
        self.skipped_fields: set[str] = set()
        self.remarks: list[str] = []  # On how the labels were read.
        #: Counts of the outlines that are no rectangles, and of objects with skipped keypoints.
        self.shaped, self.skipped_points = 0, 0
        #: By their names: the keypoints in order, what a file says mirrors each, and joined pairs.
        self.point_names: dict[str, None] = {}
        self.mirrors: dict[str, str] = {}
        self.edges: list[Sequence[str]] = []
        self._point_counts: dict[str | None, int] = {}  # By class, where points have no names.

    def notes(self) -> list[str]:
        skipped = ", ".join(sorted(self.skipped_fields)[:_MAX_NAMED_FIELDS])
        return self.remarks + (
            [f"Fields of the labels that are not used: {skipped}."] if skipped else []
        )

    @contextlib.contextmanager
    def deferring_errors(self, file: Path) -> Iterator[None]:
        """Collects a `DataError` instead of raising it, so that all are reported together."""
        try:
            yield
        except DataError as error:
            error.file = error.file or str(file)
            self.refusals.append(error)
            if len(self.refusals) >= _MAX_ERRORS:
                raise DataError.of(self.refusals) from error

    def note_unpaired(self, index: ImageIndex, labels: str) -> None:
        """Notes the label files without an image, and the images without an annotation."""
        advice = f"To train on it as background, save empty {labels}."
        self.problems += index.issues + index.unused((x.path for x in self.annotations), advice)

    def note(self, file: Path, kind: str, detail: str) -> None:
        self.problems.append(DataIssue(str(file), kind, detail))

    def add(
        self, annotation: ImageAnnotation, item: ObjectAnnotation, file: Path, place: str
    ) -> None:
        """Validates `item` and adds it to `annotation`. `place` is its line or id in `file`."""
        x0, y0, x1, y1 = given = item.box
        if not math.isfinite(x0 + y0 + x1 + y1) or x0 == x1 or y0 == y1:
            self.note(file, "Skipped boxes that have no size", f"{place}: redraw or delete it.")
            return
        if x1 < x0 or y1 < y0:
            self.note(file, "Mended boxes with swapped corners", f"{place}: nothing to do.")
            (x0, x1), (y0, y1) = sorted((x0, x1)), sorted((y0, y1))
        width, height = annotation.size or (math.inf, math.inf)
        if min(x1, y1, width - x0, height - y0) <= 0:
            advice = f"{place}: check {list(given)} against the image's size."
            self.note(file, "Skipped boxes that lie outside their image", advice)
            return
        if min(x0, y0, width - x1, height - y1) < -_SLACK:
            self.note(file, CLIPPED, f"{place}: nothing to do.")
            x0, y0, x1, y1 = max(x0, 0), max(y0, 0), min(x1, width), min(y1, height)
        if len(annotation.items) == limits.OBJECTS:
            message = f"{file}: {annotation.name} is past the limit of {limits.OBJECTS:,} objects."
            raise DataError(message, file=file)
        is_rectangular, is_turned = quadrilaterals.judge(item.outline)
        if is_turned or item.corners is not None:
            self.rotated[str(file)].append(bool(item.outline))
        elif item.outline and not is_rectangular:
            self.shaped += 1
        if self.points == "corners":
            item = item._replace(corners=self._corners(annotation, item, file, place))
        item = item._replace(box=(x0, y0, x1, y1))
        if item.keypoints:
            item = item._replace(keypoints=self._checked_points(annotation, item, file, place))
        annotation.items.append(item)

    def name_points(self, names: Sequence[str], file: Path) -> None:
        """Adds an object's or a class's kinds of keypoint."""
        if len(set(names)) < len(names):
            raise DataError(f"{file} gives two of an object's keypoints one name.", file=file)
        self.point_names.update(dict.fromkeys(names))
        if len(self.point_names) > limits.KEYPOINTS:
            message = f"{file} is past the limit of {limits.KEYPOINTS:,} kinds of keypoint."
            raise DataError(message, file=file)

    def _corners(
        self, annotation: ImageAnnotation, item: ObjectAnnotation, file: Path, place: str
    ) -> np.ndarray:
        if item.corners is not None:
            return item.corners
        if quadrilaterals.is_crossed(item.outline):
            self.note(file, "Mended quadrilaterals whose sides cross", f"{place}: nothing to do.")
        return quadrilaterals.corners_of(item.outline, item.box, annotation.size, file)

    def _checked_points(
        self, annotation: ImageAnnotation, item: ObjectAnnotation, file: Path, place: str
    ) -> NamedPoints:
        assert item.keypoints is not None
        names, values, by_place = item.keypoints
        if by_place:
            usual = self._point_counts.setdefault(item.name, len(names))
            if len(names) != usual:
                message = f"{file}, {place} has {len(names)} keypoints, and others have {usual}."
                raise DataError(message, file=file)
        self.name_points(names, file)
        places, box = values[:, :2], np.reshape(item.box, (2, 2))
        labelled, size = values[:, 2] > 0, np.array(annotation.size or (math.inf, math.inf))
        inside = ((places >= -_SLACK) & (places <= size + _SLACK)).all(1)
        near = (np.abs(places - box.mean(0)) <= 1.5 * np.ptp(box, axis=0).max()).all(1)
        for kept, where in ((inside, "outside their image"), (near, "far from their box")):
            if (lost := labelled & ~kept).any():
                advice = f"{place}: check {names[lost.argmax()]} at {places[lost][0].tolist()}."
                self.note(file, f"Skipped keypoints that lie {where}", advice)
                labelled &= kept
        visibility = np.where(values[:, 2] == 1, 1, 2)
        values = np.column_stack([places.clip(0, size), visibility])
        return NamedPoints(names, np.where(labelled[:, None], values, 0))
