"""Label Studio's own exports, JSON and JSON-MIN, whose coordinates are percentages."""

import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from input_pipelines.dataset import UNSPLIT, Dataset
from input_pipelines.disk import files
from input_pipelines.errors import DataError, parsing
from input_pipelines.formats import split_names
from input_pipelines.formats.objects import outlines, records, shapes
from input_pipelines.formats.objects.collector import Collector, ImageAnnotation, Points
from input_pipelines.formats.objects.shapes import Shape
from input_pipelines.formats.objects.table import AnnotationTable
from input_pipelines.formats.pairing import ImageIndex, folder_of

_KEYS = re.compile(rb'"(from_name|original_width|annotation_id|was_cancelled)"\s*:')
_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")


class AnnotatedTask(NamedTuple):
    image: str  # Its path or URL.
    regions: list[dict[str, Any]]  # The values of each result, with its image's size.
    annotations: int  # Of which `regions` are one.


def exports_at(path: Path) -> list[Path]:
    found = files.find_files(path, [".json"]) if path.is_dir() else [path]
    return [x for x in found if x.suffix.lower() == ".json" and _KEYS.search(files.head(x))]


def tasks(file: Path) -> Iterator[AnnotatedTask]:
    """Those that someone has annotated: by their ground truth, or else their last annotation."""
    document = files.read_json(file)
    with parsing(file, "Label Studio"):
        for task in document if isinstance(document, list) else [document]:
            texts = (x for x in task.get("data", task).values() if isinstance(x, str))
            paths = (unquote(text).rpartition("?d=")[2].partition("?")[0] for text in texts)
            image = next((x for x in paths if x.lower().endswith(files.IMAGE_SUFFIXES)), None)
            if image is None:
                raise DataError(f"{file}: task {task.get('id')} names no image.", file=file)
            if "data" not in task:  # JSON-MIN has the regions under their controls' names.
                lists = (x for x in task.values() if isinstance(x, list))
                regions = [x for listed in lists for x in listed if isinstance(x, dict)]
                choice = task.get("choice")
                choices = choice["choices"] if isinstance(choice, dict) else [choice]
                yield AnnotatedTask(image, regions + ([{"choices": choices}] if choice else []), 1)
            elif done := [x for x in task.get("annotations", ()) if not x.get("was_cancelled")]:
                chosen = next((x for x in done if x.get("ground_truth")), done[-1])
                yield AnnotatedTask(image, _regions(chosen["result"]), len(done))


def _regions(results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Results with one id describe one region, such as its rectangle and its label."""
    regions: dict[Any, dict[str, Any]] = {}
    for number, result in enumerate(results):
        sizes = {key: result.get(key) for key in ("original_width", "original_height")}
        values = {"type": result.get("type")} | sizes | result.get("value", {})
        regions.setdefault(result.get("id", number), {}).update(values)
    return list(regions.values())


def read(path: Path, masks: bool = False, points: Points = None) -> Dataset | None:
    root, exports = path.parent if path.is_file() else path, exports_at(path)
    if not any(b"original_width" in files.head(x) + files.tail(x) for x in exports):
        return None
    found = files.find_files(root, files.IMAGE_SUFFIXES)
    table = AnnotationTable.cached(
        path, exports + found, lambda: _collect(root, exports, found, points), points
    )
    return records.dataset_of(path, "Label Studio", table, masks)


def _collect(root: Path, exports: list[Path], found: list[Path], points: Points) -> Collector:
    collector, index, owners = (
        Collector(points),
        ImageIndex(root, found, exports),
        dict[Path, Path](),
    )
    for file in exports:
        for task in tasks(file):
            name = task.image.replace("\\", "/")
            if (image := index.find_listed(file, [PurePosixPath(name).stem], name)) is None:
                continue
            if image in owners:
                message = f"{image} is listed twice, in {owners[image]} and {file}."
                raise DataError(f"{message} Keep one, or give one file as data.path.", file=file)
            owners[image] = file
            if task.annotations > 1:
                advice = f"{name}: its ground truth is used, or else its last annotation."
                collector.note(file, "Skipped the further annotations of tasks", advice)
            sized = next((x for x in task.regions if x.get("original_width")), {})
            size = files.declared_size(sized.get("original_width"), sized.get("original_height"))
            split = split_names.of_labels(root, file) or folder_of(root, image).split or UNSPLIT
            annotation = ImageAnnotation(image.relative_to(root).as_posix(), image, size, [split])
            with collector.deferring_errors(file), parsing(file, "Label Studio"):
                places = (f"{name}, region {n + 1}" for n in range(len(task.regions)))
                drawn = [_shape(x, size, next(places), collector, file) for x in task.regions]
                shapes.add(collector, annotation, list(filter(None, drawn)), file)
            collector.annotations.append(annotation)
    collector.note_unpaired(index, "regions for it")
    return collector


def _shape(
    region: dict[str, Any], size: Any, place: str, collector: Collector, file: Path
) -> Shape | None:
    if "rle" in region:
        message = f"{file}, {place} is a brush mask, which Foveal does not read from this export."
        raise DataError(f"{message} Export it as COCO, or draw polygons.", file=file)
    if not region.keys() & {"height", "points", "radiusX"}:
        kind = shapes.TAGS if "choices" in region else shapes.NO_AREA
        collector.note(file, kind, f"{place}: draw a rectangle, a polygon or an ellipse.")
        return None
    names = next((region[key] for key in _LABEL_KEYS if region.get(key)), ["object"])
    collector.skipped_fields.update(region.keys() & {"choices", "text", "taxonomy"})
    if len(names) > 1:
        collector.note(file, "Skipped the further labels of regions", f"{place}: {names[1]}")
    label, scale = files.class_name(names[0], file), np.array(size) / 100
    if "points" in region:
        return Shape.of(label, place, outlines.of_polygons([np.array(region["points"]) * scale]))
    origin, turn = (region["x"], region["y"]) * scale, math.radians(region.get("rotation") or 0)
    if "radiusX" in region:
        rim = outlines.ellipse(origin, (region["radiusX"], region["radiusY"]) * scale, turn)
        return Shape.of(label, place, outlines.of_polygons([rim]))
    sides = (region["width"], region["height"]) * scale
    if not turn:
        return Shape(label, place, [*origin, *(origin + sides)])
    # A rectangle turns clockwise about its first corner.
    offsets = outlines.corners((0, 0, *sides)).view(complex) * np.exp(1j * turn)
    return Shape.of(label, place, outlines.of_polygons([origin + offsets.view(float)]))
