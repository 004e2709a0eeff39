"""Validation of every format's objects, on their way into an `AnnotationTable`."""

import collections
import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from input_pipelines.disk import limits
from input_pipelines.errors import CLIPPED, DataError, DataIssue
from input_pipelines.formats.objects import outlines
from input_pipelines.formats.pairing import ImageIndex

# A box may pass its image's edge by this many pixels, as rounding often makes it.
_SLACK = 1
_MAX_ERRORS, _MAX_NAMED_FIELDS = 1000, 20


class ObjectAnnotation(NamedTuple):
    """One labelled object, as a reader parsed it."""

    name: str | None  # Its class. None marks an area to ignore.
    box: Sequence[float]  # (x0, y0, x1, y1) in pixels.
    outline: bytes = b""
    area: float | None = None
    crowd: bool = False
    difficult: bool = False
    rotated: bool = False  # Whether `box` is the upright one around a rotated box.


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

    def __init__(self) -> None:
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
        if item.rotated or outlines.is_rotated_box(item.outline):
            self.rotated[str(file)].append(bool(item.outline))
        annotation.items.append(ObjectAnnotation(item.name, (x0, y0, x1, y1), *item[2:]))
