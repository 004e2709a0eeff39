"""From the points that a person marked, in LabelMe or CVAT, to the keypoints of objects."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from input_pipelines.errors import DataError
from input_pipelines.formats.objects import shapes
from input_pipelines.formats.objects.collector import Collector, NamedPoints
from input_pipelines.formats.objects.shapes import Shape

_NO_CLASS = "object"
# A box that is made for points passes them by this share of their span, and by so many pixels.
_MARGIN, _MIN_MARGIN = 0.1, 8


class Mark(NamedTuple):
    """One named point, or all the points of an object."""

    label: str | None  # The object's class, if the mark tells it.
    place: str  # In its file, for messages.
    points: NamedPoints
    group: Hashable = None

    @classmethod
    def of(
        cls, label: str, place: str, points: np.ndarray, occluded: bool, group: Hashable
    ) -> "Mark":
        """`label` names a single one of `points [P, 2]`, and is the class of several."""
        values = np.column_stack([points, np.full(len(points), 1 if occluded else 2)])
        if len(points) == 1:
            return cls(None, place, NamedPoints((label,), values), group)
        return cls(label, place, NamedPoints.in_order(values), group)


def attached(
    drawn: Sequence[Shape | Mark | None],
    size: tuple[int, int] | None,
    collector: Collector,
    file: Path,
) -> list[Shape]:
    """An image's shapes with their keypoints, and a box for each set of points that has none.

    A mark belongs to the shape of its group, or else to the one shape that it lies in.
    """
    outlined = [x for x in drawn if isinstance(x, Shape)]
    marks = [x for x in drawn if isinstance(x, Mark)]
    owned, alone, lost = _owners(marks, outlined)
    if collector.points != "keypoints":
        collector.skipped_points += len(owned) + len(alone)
        for mark in marks:
            collector.note(file, shapes.NO_AREA, f"{mark.place}: it serves --problem=keypoints.")
        return outlined
    for mark in lost:
        advice = f"{mark.place}: give it the group of its object, which has one of each name."
        collector.note(file, "Skipped points that belong to no single object", advice)
    for index, own in owned.items():
        outlined[index] = outlined[index]._replace(keypoints=_joined(own))
    return outlined + [x for own in alone if (x := _boxed(own, size, file))]


def _owners(
    marks: Sequence[Mark], outlined: Sequence[Shape]
) -> tuple[dict[int, list[Mark]], list[list[Mark]], list[Mark]]:
    """The marks by the index of their shape, those of each object without one, and the rest."""
    owned, alone, lost = dict[int, list[Mark]](), dict[Hashable, list[Mark]](), []
    # Marks with one possible owner go first, since they rule that one out for others of their name.
    possible = [_in_group(mark, outlined) or _around(mark, outlined) for mark in marks]
    for mark, around in sorted(zip(marks, possible, strict=True), key=lambda x: len(x[1])):
        free = [x for x in around if not _names(owned.get(x, ())) & set(mark.points.names)]
        if len(free) == 1:
            owned.setdefault(free[0], []).append(mark)
        elif not around and (mark.label or mark.group is not None or not outlined):
            key = id(mark) if mark.label and mark.group is None else mark.group
            alone.setdefault(key, []).append(mark)
        else:
            lost.append(mark)
    return owned, list(alone.values()), lost


def _names(marks: Sequence[Mark]) -> set[str]:
    return {name for mark in marks for name in mark.points.names}


def _joined(marks: Sequence[Mark]) -> NamedPoints:
    names, values, by_place = zip(*(mark.points for mark in marks), strict=True)
    return NamedPoints(
        tuple(name for own in names for name in own), np.concatenate(values), all(by_place)
    )


def _labelled(points: NamedPoints) -> np.ndarray:
    return points.values[points.values[:, 2] > 0, :2]


def _in_group(mark: Mark, outlined: Sequence[Shape]) -> list[int]:
    """One shape of each object in the mark's group."""
    members = (
        (i, x) for i, x in enumerate(outlined) if mark.group is not None and x.group == mark.group
    )
    return list({index if x.is_whole else x.label: index for index, x in members}.values())


def _around(mark: Mark, outlined: Sequence[Shape]) -> list[int]:
    """The shapes whose boxes hold the mark. One of another class must be about filled by it."""
    if not len(places := _labelled(mark.points)):
        return []
    boxes = np.reshape([shape.box for shape in outlined], (-1, 1, 2, 2))
    sides = np.ptp(boxes, axis=2)
    holds = (np.abs(places - boxes.mean(2)) <= (0.5 + _MARGIN) * sides).all((1, 2))
    fills = 2 * np.ptp(places, axis=0).max() > sides.max((1, 2), initial=0)
    return [
        index
        for index in np.flatnonzero(holds).tolist()
        if (mark.label in (None, outlined[index].label) or fills[index])
        and None in (mark.group, outlined[index].group)
        and outlined[index].label not in (shapes.BACKGROUND, shapes.IGNORED)
    ]


def box_around(places: np.ndarray, size: tuple[int, int] | None) -> list[float]:
    """A box (x0, y0, x1, y1) for `places [P, 2]`, in an image of `size` (width, height)."""
    margin = max(_MARGIN * np.ptp(places, axis=0).max(), _MIN_MARGIN)
    corners = np.array([places.min(0) - margin, places.max(0) + margin])
    return corners.clip(0, size).ravel().tolist()


def _boxed(marks: Sequence[Mark], size: tuple[int, int] | None, file: Path) -> Shape | None:
    points = _joined(marks)
    if len(_names(marks)) < len(points.names):
        message = f"{file}, {marks[0].place}: points of one name lie in no box, and in no group."
        raise DataError(f"{message} Draw a box around each object, or group its points.", file=file)
    if not len(places := _labelled(points)):
        return None
    label = next((mark.label for mark in marks if mark.label), _NO_CLASS)
    return Shape(label, marks[0].place, box_around(places, size), keypoints=points)
