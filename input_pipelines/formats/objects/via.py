"""The VGG Image Annotator (VIA) 1 and 2: a JSON export or project file for many images."""

import collections
import itertools
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from input_pipelines.dataset import UNSPLIT, Dataset
from input_pipelines.disk import files
from input_pipelines.errors import DataError
from input_pipelines.formats import split_names
from input_pipelines.formats.objects import outlines, records, shapes
from input_pipelines.formats.objects.collector import Collector, ImageAnnotation
from input_pipelines.formats.objects.table import AnnotationTable
from input_pipelines.formats.pairing import ImageIndex, folder_of

_KEYS = re.compile(rb'"(_via_settings|_via_img_metadata|shape_attributes|file_attributes)"\s*:')
_CLASS_WORDS = re.compile("class|label|categor|type|name|kind|object", re.IGNORECASE)
_DEFAULT_CLASS = "object"
_YES, _NO = ("1", "true", "yes", "y", "x"), ("0", "false", "no", "n")


def read(path: Path, masks: bool = False) -> Dataset | None:
    root = path.parent if path.is_file() else path
    candidates = (file for file in files.find_files(root, [".json"]) if path in (root, file))
    if not (labels := [file for file in candidates if _KEYS.search(files.head(file))]):
        return None
    found = files.find_files(root, [".json", *files.IMAGE_SUFFIXES])
    table = AnnotationTable.cached(path, found, lambda: _collect(root, labels, found))
    return records.dataset_of(path, "VIA", table, masks)


def _collect(root: Path, labels: list[Path], found: list[Path]) -> Collector:
    collector, index = Collector(), ImageIndex(root, files.images_in(found), labels)
    # A project file and its export list the same images. The one with more regions counts.
    entries: dict[Path, tuple[Path, list[Any]]] = {}
    for file in labels:
        with collector.deferring_errors(file):
            for name, regions in _entries(file):
                name = name.replace("\\", "/")  # It may be a path or a URL on another machine.
                if image := index.find_listed(file, [PurePosixPath(name).stem], name):
                    rivals = [entries.get(image, (file, regions)), (file, regions)]
                    entries[image], other = sorted(rivals, key=lambda x: -len(x[1]))
                    if other[1] != entries[image][1]:
                        advice = f"{name} takes those in {entries[image][0]}, which has no fewer."
                        collector.note(other[0], "Skipped a second set of regions", advice)
    every = [x for _, regions in entries.values() for x in regions]
    _name_flags_as_classes(every)
    attribute = _class_attribute(every)
    if others := sorted({key for _, answers in every for key in answers if key != attribute}):
        source = f"`{attribute}`" if attribute else "none, as too few regions have one"
        kind = f"Took the classes from {source}, and skipped the attributes {', '.join(others)}"
        collector.note(labels[0], kind, "To choose one, call it `class` and set it everywhere.")
    for image, (file, regions) in entries.items():
        split = folder_of(root, file).split or folder_of(root, image).split
        split = split or (len(labels) > 1 and split_names.of_file(file)) or UNSPLIT
        annotation = ImageAnnotation(image.relative_to(root).as_posix(), image, None, [split])
        with collector.deferring_errors(file):
            places = (f"{annotation.name}, region {n}" for n in itertools.count(1))
            drawn = [_shape(collector, x, attribute, file, next(places)) for x in regions]
            shapes.add(collector, annotation, list(filter(None, drawn)), file)
        collector.annotations.append(annotation)
    collector.note_unpaired(index, "regions for it")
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
            answers[key] = files.tidy_name(str(value))
    return answers


def _name_flags_as_classes(regions: list[Any]) -> None:
    """Where each class is an attribute that is set to 1, gives each region a `class` instead."""
    ticked = [[key for key, x in answers.items() if x.lower() in _YES] for _, answers in regions]
    only_flags = all(x.lower() in (*_YES, *_NO) for _, answers in regions for x in answers.values())
    names = {key for keys in ticked for key in keys}
    most_have_one = 2 * sum(len(keys) == 1 for keys in ticked) > len(regions)
    if only_flags and most_have_one and not any(_CLASS_WORDS.fullmatch(key) for key in names):
        for (_, answers), keys in zip(regions, ticked, strict=True):
            answers.clear()
            if len(keys) == 1:
                answers["class"] = files.tidy_name(keys[0])


def _class_attribute(regions: list[Any]) -> str | None:
    """The attribute that names the classes, among those that most regions have.

    One that is called like a class goes first, then one that varies, then the commonest, and then
    the one with the fewest values, since free text has many.
    """
    values = collections.defaultdict(list)
    for _, answers in regions:
        for key, answer in answers.items():
            values[key].append(answer)

    def rank(key: str) -> tuple[int, ...]:
        distinct, named = len(set(values[key])), _CLASS_WORDS.search(key)
        free_text = distinct > 2 and 2 * distinct > len(values[key])
        return key != "class", not named, distinct == 1 or free_text, -len(values[key]), distinct

    return min(
        (key for key in values if 2 * len(values[key]) >= len(regions)), key=rank, default=None
    )


def _shape(
    collector: Collector,
    region: tuple[dict[str, Any], dict[str, str]],
    attribute: str | None,
    file: Path,
    place: str,
) -> shapes.Shape | None:
    shape, answers = region
    try:
        points = _points(shape)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{file}, {place} has a missing or malformed field: {error}.") from error
    if points is None or len(points) < 3:
        advice = f"{place}: draw a polygon, a rectangle, a circle or an ellipse."
        collector.note(file, shapes.NO_AREA, advice)
        return None
    label = answers.get(attribute) if attribute else _DEFAULT_CLASS
    if label is None:
        advice = f"{place}: set its `{attribute}`."
        collector.note(file, "Ignored the areas of regions without a class", advice)
    outline = b"" if shape["name"] == "rect" else outlines.of_polygons([points])
    box = [*points.min(0).tolist(), *points.max(0).tolist()]
    return shapes.Shape(label, place, box, outline)


def _points(shape: dict[str, Any]) -> np.ndarray | None:
    """The corners `[n, 2]` as (x, y), or None for a shape that encloses nothing."""
    kind = shape["name"]
    if kind == "polygon":
        pairs = zip(shape["all_points_x"], shape["all_points_y"], strict=True)
        return np.array(list(pairs), np.float64).reshape(-1, 2)
    if kind == "rect":
        x, y, width, height = (float(shape[key]) for key in ("x", "y", "width", "height"))
        return outlines.corners((x, y, x + width, y + height))
    if kind not in ("circle", "ellipse"):
        return None
    radii = [float(shape["r" if kind == "circle" else key]) for key in ("rx", "ry")]
    centre = float(shape["cx"]), float(shape["cy"])
    return outlines.ellipse(centre, radii, float(shape.get("theta") or 0))
