"""The VGG Image Annotator (VIA) 1 and 2: a JSON export or project file for many images."""

import collections
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from input_pipelines.dataset import UNSPLIT, Dataset, split_named_in
from input_pipelines.disk import files
from input_pipelines.errors import DataError
from input_pipelines.formats.objects import outlines, records
from input_pipelines.formats.objects.collector import Collector, ImageAnnotation, ObjectAnnotation
from input_pipelines.formats.objects.table import AnnotationTable

_KEYS = re.compile(rb'"(_via_settings|_via_img_metadata|shape_attributes|file_attributes)"\s*:')
_CLASS_WORDS = re.compile("class|label|categor|type|name|kind|object", re.IGNORECASE)
_DEFAULT_CLASS = "object"
_UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(48) / 48)


def read(path: Path, masks: bool = False) -> Dataset | None:
    root = path.parent if path.is_file() else path
    found = files.find_files(root, [".json", *files.IMAGE_SUFFIXES])
    candidates = (file for file in found if file.suffix.lower() == ".json" and path in (root, file))
    if not (labels := [file for file in candidates if _KEYS.search(files.head(file))]):
        return None
    table = AnnotationTable.cached(path, found, lambda: _collect(root, labels, found))
    return records.dataset_of(path, "VIA", table, masks)


def _collect(root: Path, labels: list[Path], found: list[Path]) -> Collector:
    collector, namesakes = Collector(), collections.defaultdict(list)
    for path in found:
        if path.suffix.lower() != ".json":
            namesakes[path.name].append(path)
    # A project file and its export list the same images. The one with more regions counts.
    entries: dict[Path, tuple[Path, list[Any]]] = {}
    for file in labels:
        with collector.deferring_errors(file):
            for name, regions in _entries(file):
                if (image := _image_of(file, name, namesakes)) is None:
                    collector.note(file, "Skipped labels without an image", f"{name}: add it.")
                elif image not in entries or len(regions) > len(entries[image][1]):
                    entries[image] = file, regions
    attribute = _class_attribute([x for _, regions in entries.values() for x in regions])
    for image, (file, regions) in entries.items():
        folders = (*file.relative_to(root).parent.parts, *image.relative_to(root).parent.parts)
        split = split_named_in(*folders, file.stem if len(labels) > 1 else "") or UNSPLIT
        annotation = ImageAnnotation(image.relative_to(root).as_posix(), image, None, [split])
        with collector.deferring_errors(file):
            for number, region in enumerate(regions, start=1):
                _add_region(collector, annotation, region, attribute, file, number)
        collector.annotations.append(annotation)
    collector.note_unlabelled((x for alike in namesakes.values() for x in alike), "regions for it")
    return collector


def _entries(file: Path) -> Iterator[tuple[str, list[Any]]]:
    """Each image's file name and regions. VIA 1 keeps those in an object, and VIA 2 in a list."""
    document = files.read_json(file)
    try:
        listed = (
            document.get("_via_img_metadata", document) if isinstance(document, dict) else document
        )
        for entry in _values(listed):
            regions = _values(entry.get("regions") or [])
            yield (
                str(entry["filename"]),
                [
                    (dict(x["shape_attributes"]), _answers(x.get("region_attributes") or {}))
                    for x in regions
                    if x
                ],
            )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise DataError(f"{file} has a missing or malformed VIA field: {error}.") from error


def _values(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def _answers(attributes: dict[str, Any]) -> dict[str, str]:
    """The attributes that hold one value. A checkbox does if exactly one option is ticked."""
    answers = {}
    for key, value in attributes.items():
        if isinstance(value, dict):
            ticked = [option for option, on in value.items() if on]
            value = ticked[0] if len(ticked) == 1 else None
        if isinstance(value, str | int) and str(value).strip():
            answers[key] = str(value).strip()
    return answers


def _class_attribute(regions: list[Any]) -> str | None:
    """The attribute that names the classes, among those that most regions have.

    One that is called like a class goes first, then the commonest, and then the one with the
    fewest values, since free text has many.
    """
    values = collections.defaultdict(list)
    for _, answers in regions:
        for key, answer in answers.items():
            values[key].append(answer)

    def rank(key: str) -> tuple[bool, int, int]:
        return not _CLASS_WORDS.search(key), -len(values[key]), len(set(values[key]))

    return min(
        (key for key in values if 2 * len(values[key]) >= len(regions)), key=rank, default=None
    )


def _image_of(file: Path, name: str, namesakes: dict[str, list[Path]]) -> Path | None:
    """`name` may be a path or a URL on the annotator's machine."""
    parts = PurePosixPath(name.replace("\\", "/")).parts
    candidates = namesakes.get(parts[-1], []) if parts else []
    if (beside := file.parent.joinpath(*parts)) in candidates:
        return beside
    closer = [x for x in candidates if x.parts[-2:] == parts[-2:]]
    return files.nearest(file, closer or candidates) if candidates else None


def _add_region(
    collector: Collector,
    annotation: ImageAnnotation,
    region: tuple[dict[str, Any], dict[str, str]],
    attribute: str | None,
    file: Path,
    number: int,
) -> None:
    (shape, answers), place = region, f"{annotation.name}, region {number}"
    try:
        points = _points(shape)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{file}, {place} has a missing or malformed field: {error}.") from error
    if points is None or len(points) < 3:
        advice = f"{place}: draw a polygon, a rectangle, a circle or an ellipse."
        collector.note(file, "Skipped shapes that outline nothing", advice)
        return
    label = answers.get(attribute) if attribute else _DEFAULT_CLASS
    if label is None:
        advice = f"{place}: set its `{attribute}`."
        collector.note(file, "Ignored the areas of regions without a class", advice)
    outline = b"" if shape["name"] == "rect" else outlines.of_polygons([points])
    box = [*points.min(0).tolist(), *points.max(0).tolist()]
    collector.add(annotation, ObjectAnnotation(label, box, outline), file, place)


def _points(shape: dict[str, Any]) -> np.ndarray | None:
    """The corners `[n, 2]` as (x, y), or None for a shape that encloses nothing."""
    kind = shape["name"]
    if kind == "polygon":
        pairs = zip(shape["all_points_x"], shape["all_points_y"], strict=True)
        return np.array(list(pairs), np.float64).reshape(-1, 2)
    if kind == "rect":
        x, y, width, height = (float(shape[key]) for key in ("x", "y", "width", "height"))
        return np.array([(x, y), (x + width, y), (x + width, y + height), (x, y + height)])
    if kind not in ("circle", "ellipse"):
        return None
    across, down = (float(shape["r" if kind == "circle" else key]) for key in ("rx", "ry"))
    turn = np.exp(1j * float(shape.get("theta") or 0))  # In radians, clockwise on screen.
    rim = (across * _UNIT_CIRCLE.real + 1j * down * _UNIT_CIRCLE.imag) * turn
    return np.column_stack([rim.real + float(shape["cx"]), rim.imag + float(shape["cy"])])
