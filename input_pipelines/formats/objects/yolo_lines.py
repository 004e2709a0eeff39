"""The lines of a YOLO label file: boxes or polygons, perhaps with a confidence or keypoints."""

import contextlib
import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from input_pipelines.disk import files
from input_pipelines.errors import DataError
from input_pipelines.formats.objects import outlines
from input_pipelines.formats.objects.collector import (
    Collector,
    ImageAnnotation,
    NamedPoints,
    ObjectAnnotation,
)
from input_pipelines.formats.objects.yolo_config import Pose

# A coordinate may pass 1 a little where an object leaves the image. Much more means pixels.
_MAX_COORDINATE = 2
_SAMPLED_FILES = 200


def pose_of_triples(labels: Iterable[Path]) -> Pose | None:
    """If a sample's lines are all a box and equally many triples of x, y and visibility."""
    texts = (files.head(label) for label in itertools.islice(labels, _SAMPLED_FILES))
    rows = [line.split() for text in texts for line in text.splitlines()[:20] if line.strip()]
    widths = set(map(len, rows))
    flags = {word.rstrip(b"0").rstrip(b".") for row in rows for word in row[7::3]}
    fits = len(widths) == 1 and min(widths) % 3 == 2 and {b"", b"0", b"1", b"2"} >= flags > set()
    return Pose((min(widths) - 5) // 3, 3) if fits else None


def pose_of_landmarks(labels: Iterable[Path], was_asked_for: bool) -> Pose | None:
    """If the lines make more sense as a box with keypoints than as a polygon.

    That is a guess, so it is refused unless reading keypoints `was_asked_for`.
    """
    rows, first = [], None
    for label in itertools.islice(labels, _SAMPLED_FILES):
        for line in files.head(label).splitlines()[:20]:
            with contextlib.suppress(ValueError):
                if len(values := list(map(float, line.split()))) > 6:
                    rows.append(values[1:])
                    first = first or label
    if len(set(map(len, rows))) != 1:
        return None
    numbers = np.array(rows)
    for stride in (2, 3):
        count, spare = divmod(numbers.shape[1] - 4, stride)
        if not spare and _are_landmarks(
            numbers[:, :4], numbers[:, 4:].reshape(len(rows), count, stride)[..., :2]
        ):
            if was_asked_for:
                return Pose(count, stride)
            error = DataError(
                f"The lines of {first} look like a box and {count} keypoints, not like a polygon. "
                f"If so, add `kpt_shape: [{count}, {stride}]` to data.yaml.",
                file=first,
            )
            error.problem = "keypoints"
            raise error
    return None


def _are_landmarks(boxes: np.ndarray, points: np.ndarray) -> bool:
    """`boxes` `[N, 4]` are centres and sizes, and `points` `[N, P, 2]` are absent at 0 or below."""
    centres, sizes, absent = boxes[:, None, :2], boxes[:, None, 2:], (points <= 0).all(-1)
    inside = (np.abs(points - centres) <= 0.6 * sizes).all(-1) | absent
    # A polygon's first two corners lie on its rim, beside the others.
    size_is_far = (np.abs(sizes - centres) > 0.6 * sizes).any(-1)
    middle, spread = points.mean(1, keepdims=True), np.ptp(points, axis=1, keepdims=True)
    centre_is_amid = (np.abs(centres - middle) < 0.3 * spread).all(-1)
    return bool(inside.all(1).mean() >= 0.9 and (size_is_far | centre_is_amid).mean() > 0.5)


def add(
    collector: Collector,
    annotation: ImageAnnotation,
    label: Path,
    names: Mapping[int, str],
    pose: Pose | None,
) -> None:
    """Adds the objects in the file `label`. `names` are the classes by index, if known."""
    dropped = None
    for number, line in enumerate(files.read_lines(label) if annotation.size else (), start=1):
        if not line or line.startswith("#"):
            continue
        words, place = line.split(), f"line {number}"
        with collector.deferring_errors(label):
            rest: list[str] = []
            if pose and len(words) > 5:
                words, rest = words[:5], words[5:]
            elif len(words) > 5 and len(words) % 2 == 0:
                _require_confidence(words.pop(), f"{label}, {place}")
                dropped = "Skipped the last column of label files, as a model's confidence"
            index, item = _item(words, names, annotation.size or (), f"{label}, {place}")
            if pose and rest and collector.points == "keypoints":
                keypoints = _keypoints(
                    rest, pose, index, annotation.size or (), f"{label}, {place}"
                )
                item = item._replace(keypoints=keypoints)
            elif rest:
                collector.skipped_points += 1
                dropped = "Skipped the keypoints in label files"
            collector.classes.setdefault(item.name or "", index)
            collector.add(annotation, item, label, place)
    if dropped:
        collector.note(label, dropped, "Every line is taken as a label.")


def _keypoints(
    words: list[str], pose: Pose, index: int, size: tuple[int, ...], place: str
) -> NamedPoints:
    try:
        values = np.array(words, np.float64).reshape(pose.points, pose.values)
    except ValueError as error:
        message = f"{place}: expected {pose.points} keypoints of {pose.values} numbers each"
        raise DataError(f"{message} after the box, and found {len(words)} words.") from error
    places, visibility = values[:, :2], values[:, 2] if pose.values == 3 else 2
    # Tools write (0, 0) or (-1, -1) for a point that is absent.
    visibility = np.where((places <= 0).all(1), 0, visibility)
    if places[visibility > 0].max(initial=0) > _MAX_COORDINATE:
        raise DataError(f"{place}: YOLO's keypoints run from 0 to 1, and these look like pixels.")
    return NamedPoints(pose.names_for(index), np.column_stack([places * size, visibility]))


def _require_confidence(word: str, place: str) -> None:
    try:
        if 0 <= float(word) <= 1:
            return
    except ValueError:
        pass
    raise DataError(
        f"{place}: expected a confidence from 0 to 1 in the extra last column, and found "
        f"{word[:20]!r}. If it is a track's id, remove it. If it is an angle, export four corners."
    )


def _item(
    words: list[str], names: Mapping[int, str], size: tuple[int, ...], place: str
) -> tuple[int, ObjectAnnotation]:
    try:
        index, *values = map(float, words)
    except ValueError:
        index, values = 0.0, []
    if len(values) < 4 or len(values) % 2 or not index.is_integer() or index < 0:
        raise DataError(
            f"{place}: expected `class x y width height`, or a class and a polygon's points, "
            f"and found {' '.join(words)[:60]!r}."
        )
    if names and index not in names and index < max(names):
        raise DataError(f"{place}: class {index:.0f} has no name. Is its line in the list blank?")
    if names and index not in names:
        message = f"{place}: there is no class {index:.0f}, only {min(names)} to {max(names)}."
        raise DataError(message)
    if max(map(abs, values)) > _MAX_COORDINATE:
        message = f"{place}: YOLO's coordinates run from 0 to 1, and these look like pixels."
        raise DataError(message)
    if len(words) == 7 and words[-1] in ("1", "2") and all("." in word for word in words[1:-1]):
        raise DataError(f"{place} seems to end with a confidence and a track's id. Remove the id.")
    name = names.get(int(index), f"class_{index:.0f}")
    if len(values) == 4:
        x, y, width, height = (value * side for value, side in zip(values, size * 2, strict=True))
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        return int(index), ObjectAnnotation(name, box)
    points = np.reshape(values, (-1, 2)) * size
    box = [*points.min(0).tolist(), *points.max(0).tolist()]
    return int(index), ObjectAnnotation(name, box, outlines.of_polygons([points]))
