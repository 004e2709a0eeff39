"""LabelMe: a JSON file of shapes per image."""

import collections
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from input_pipelines.dataset import UNSPLIT, Dataset, split_named_in
from input_pipelines.disk import files
from input_pipelines.errors import DataError, parsing
from input_pipelines.formats.objects import outlines, records
from input_pipelines.formats.objects.collector import Collector, ImageAnnotation, ObjectAnnotation
from input_pipelines.formats.objects.table import AnnotationTable

_KEYS = re.compile(rb'"(shapes|imagePath|imageData)"\s*:')
_KINDS = ("polygon", "rectangle", "circle", "line", "linestrip", "point", "points", "mask")
_CIRCLE = np.exp(2j * np.pi * np.arange(48) / 48).view(float).reshape(-1, 2)


def read(path: Path, masks: bool = False) -> Dataset | None:
    root = path.parent if path.is_file() else path
    found = files.find_files(root, [".json", *files.IMAGE_SUFFIXES])
    candidates = (file for file in found if file.suffix.lower() == ".json" and path in (root, file))
    if not (labels := [file for file in candidates if _KEYS.search(files.head(file))]):
        return None
    table = AnnotationTable.cached(path, found, lambda: _collect(root, labels, found))
    return records.dataset_of(path, "LabelMe", table, masks)


def _collect(root: Path, labels: list[Path], found: list[Path]) -> Collector:
    collector, by_stem = Collector(), collections.defaultdict(list)
    for path in found:
        if path.suffix.lower() != ".json":
            by_stem[path.stem].append(path)
    for file in labels:
        with collector.deferring_errors(file), parsing(file, "LabelMe"):
            _add_file(collector, root, file, by_stem)
    collector.note_unlabelled((x for alike in by_stem.values() for x in alike), "shapes for it")
    return collector


def _add_file(collector: Collector, root: Path, file: Path, by_stem: dict[str, list[Path]]) -> None:
    document = files.read_json(file)
    if (image := _image_of(file, document, by_stem)) is None:
        collector.note(file, "Skipped labels without an image", "Fix its `imagePath`.")
        return
    name = file.relative_to(root)
    size = files.declared_size(document.get("imageWidth"), document.get("imageHeight"))
    split = split_named_in(*name.parent.parts) or UNSPLIT
    annotation = ImageAnnotation(name.with_suffix(image.suffix).as_posix(), image, size, [split])
    _add_shapes(collector, annotation, document["shapes"], file)
    collector.annotations.append(annotation)


def _image_of(file: Path, document: dict[str, Any], by_stem: dict[str, list[Path]]) -> Path | None:
    # `imagePath` goes stale when files are renamed, so prefer an image of the same name beside it.
    if beside := [x for x in by_stem.get(file.stem, ()) if x.parent == file.parent]:
        return beside[0]
    given = str(document.get("imagePath") or "").replace("\\", "/")
    named = Path(os.path.normpath(file.parent / given))
    if named.suffix.lower() in files.IMAGE_SUFFIXES and os.path.exists(named):
        return named
    if document.get("imageData"):
        return file
    candidates = by_stem.get(file.stem) or by_stem.get(named.stem)
    return files.nearest(file, candidates) if candidates else None


def _add_shapes(
    collector: Collector, annotation: ImageAnnotation, shapes: list[Any], file: Path
) -> None:
    """Shapes with one label and one `group_id` are the parts of one object."""
    groups = collections.defaultdict(list)
    for number, shape in enumerate(shapes, start=1):
        kind = (shape.get("shape_type") or "polygon").strip().lower()
        label = files.class_name(shape["label"], file)
        if kind not in _KINDS:
            message = f"{file}, shape {number}: LabelMe has no shape_type {kind!r}."
            raise DataError(message, file=file)
        points = np.array(shape["points"], np.float64).reshape(-1, 2)
        if kind not in _KINDS[:3] or len(points) < 2:
            advice = f"shape {number}: draw a polygon, a rectangle or a circle."
            collector.note(file, "Skipped shapes that outline nothing", advice)
        else:
            if kind == "circle":
                points = points[0] + np.hypot(*(points[1] - points[0])) * _CIRCLE
            group = shape.get("group_id")
            groups[label, group, number if group is None else 0].append((number, kind, points))
    for (label, _, _), parts in groups.items():
        corners = np.concatenate([points for _, _, points in parts])
        outline = outlines.of_polygons(points for _, kind, points in parts if kind != "rectangle")
        box = [*corners.min(0).tolist(), *corners.max(0).tolist()]
        name = None if label in ("__ignore__", "_background_") else label
        item = ObjectAnnotation(name, box, outline)
        collector.add(annotation, item, file, f"shape {parts[0][0]}")
