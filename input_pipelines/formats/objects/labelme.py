"""LabelMe and X-AnyLabeling: a JSON file of shapes per image."""

import base64
import io
import itertools
import json
import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from input_pipelines import instance_masks
from input_pipelines.dataset import UNSPLIT, Dataset
from input_pipelines.disk import files, images
from input_pipelines.errors import DataError, parsing
from input_pipelines.formats import labelled
from input_pipelines.formats.objects import outlines, point_marks, records, shapes
from input_pipelines.formats.objects.collector import Collector, ImageAnnotation, Points
from input_pipelines.formats.objects.point_marks import Mark
from input_pipelines.formats.objects.shapes import Shape
from input_pipelines.formats.objects.table import AnnotationTable
from input_pipelines.formats.pairing import ImageIndex, folder_of

_KEYS = re.compile(rb'"(shapes|imagePath|imageData)"\s*:')
_POLYGONS = ("polygon", "rotation", "oriented_rectangle", "quadrilateral")
_WITHOUT_AREA = ("line", "linestrip", "point", "points", "cuboid")
_OCCLUDED = "occluded"  # The flag of a point that is labelled but not visible.


def read(path: Path, masks: bool = False, points: Points = None) -> Dataset | None:
    root = path.parent if path.is_file() else path
    candidates = (file for file in files.find_files(root, [".json"]) if path in (root, file))
    if not (labels := [file for file in candidates if _KEYS.search(files.head(file))]):
        return None
    found = files.find_files(root, [".json", *files.IMAGE_SUFFIXES])
    table = AnnotationTable.cached(
        path, found, lambda: _collect(root, labels, found, points), points
    )
    return records.dataset_of(path, "LabelMe", table, masks)


def _collect(root: Path, labels: list[Path], found: list[Path], points: Points) -> Collector:
    collector, index = Collector(points), ImageIndex(root, files.images_in(found), labels)
    annotations = {}
    for file in labels:
        with collector.deferring_errors(file), parsing(file, "LabelMe"):
            document = files.read_json(file)
            drawn = [_shape(x, n, collector, file) for n, x in enumerate(document["shapes"], 1)]
            if image := _image_of(file, document, index):
                name = file.relative_to(root).with_suffix(image.suffix)
                size = files.declared_size(document.get("imageWidth"), document.get("imageHeight"))
                split = folder_of(root, file).split or folder_of(root, image).split or UNSPLIT
                annotations[file] = ImageAnnotation(name.as_posix(), image, size, [split])
                outlined = point_marks.attached(drawn, size, collector, file)
                shapes.add(collector, annotations[file], outlined, file)
                if any((document.get("flags") or {}).values()):
                    collector.note(file, shapes.TAGS, "To learn them, use a folder per class.")
    kept = index.one_label_each({file: x.path for file, x in annotations.items()})
    collector.annotations = [x for file, x in annotations.items() if file in kept]
    collector.note_unpaired(index, "shapes for it")
    return collector


def _image_of(file: Path, document: dict[str, Any], index: ImageIndex) -> Path | None:
    given = str(document.get("imagePath") or "").replace("\\", "/")
    named = Path(os.path.normpath(file.parent / given))
    # `imagePath` goes stale when files are renamed, so prefer an image of the same name beside it.
    beside = index.closest(file, file.stem, named.name)
    if [image.parent for image in beside] == [file.parent]:
        return beside[0]
    if named.suffix.lower() in files.IMAGE_SUFFIXES and os.path.exists(named):
        return named
    if document.get("imageData"):
        return file
    return index.find(file, [file.stem, named.stem], given)


def _shape(
    shape: dict[str, Any], number: int, collector: Collector, file: Path
) -> Shape | Mark | None:
    kind, place = (shape.get("shape_type") or "polygon").strip().lower(), f"shape {number}"
    label, group = files.class_name(shape["label"], file), shape.get("group_id")
    difficult = shape.get("difficult") is True  # X-AnyLabeling's.
    flags = [key for key, is_set in (shape.get("flags") or {}).items() if is_set]
    collector.skipped_fields.update(
        set(flags) - {_OCCLUDED}, (x for x in ("description", "attributes") if shape.get(x))
    )
    if kind not in (*_POLYGONS, *_WITHOUT_AREA, "rectangle", "circle", "mask"):
        raise DataError(f"{file}, {place}: LabelMe has no shape_type {kind!r}.", file=file)
    points, outline = np.array(shape["points"], np.float64).reshape(-1, 2), b""
    if kind in ("point", "points") and len(points):
        return Mark.of(label, place, points, _OCCLUDED in flags, group)
    if _OCCLUDED in flags:
        collector.skipped_fields.add(_OCCLUDED)
    if kind == "rectangle" and len(points) > 1:
        box = [*points.min(0).tolist(), *points.max(0).tolist()]
        return Shape(label, place, box, b"", group, difficult)
    if kind == "circle" and len(points) > 1:
        radius = np.hypot(*(points[1] - points[0]))
        outline = outlines.of_polygons([outlines.ellipse(points[0], (radius, radius))])
    elif kind == "mask" and shape.get("mask"):
        values, _ = images.stored_bands(base64.b64decode(shape["mask"]), f"{file}, {place}")
        outline = outlines.of_bitmap(values[..., 0] > 0, *map(int, points.min(0)))
    elif kind in _POLYGONS:
        outline = outlines.of_polygons([points])
    if not outline:
        collector.note(file, shapes.NO_AREA, f"{place}, a {kind}: draw it as a polygon.")
    return Shape.of(label, place, outline, group)._replace(difficult=difficult) if outline else None


class LabelMeWriter(labelled.Writer):
    """Each JSON file lies beside its image. What is no polygon becomes a shape of type `mask`."""

    image_folder, takes_keypoints = "{split}", True

    def add_labels(self, split: str, name: PurePosixPath, labels: labelled.Labels) -> None:
        objects, drawn = labels.objects, []
        for index, (box, outline) in enumerate(zip(objects.boxes, labels.outlines, strict=True)):
            label = self.classes[objects.labels[index]].name
            about: dict[str, Any] = {
                "label": shapes.IGNORED if objects.crowd[index] else label,
                "flags": {},
            }
            parts = _written_shapes(box, outline, labels.size, name)
            if self.skeleton and objects.keypoints is not None:
                parts += _written_points(self.skeleton.names, objects.keypoints[index])
            drawn += [about | x | {"group_id": index if len(parts) > 1 else None} for x in parts]
        self.lose("Crowds became `__ignore__` areas without a class", objects.crowd.sum())
        self.lose("Objects lost their mark as difficult", objects.difficult.sum())
        document: dict[str, Any] = {
            "version": "5.4.1",
            "flags": {},
            "shapes": drawn,
            "imagePath": name.name,
        }
        document |= {"imageData": None, "imageHeight": labels.size[0], "imageWidth": labels.size[1]}
        files.write(self.root / split / name.with_suffix(".json"), json.dumps(document))


def _written_points(names: tuple[str, ...], keypoints: np.ndarray) -> list[dict[str, Any]]:
    return [
        {"label": name, "shape_type": "point", "points": [[x, y]], "flags": {_OCCLUDED: shown == 1}}
        for name, (x, y, shown) in zip(names, keypoints.tolist(), strict=True)
        if shown
    ]


def _written_shapes(
    box: np.ndarray, outline: bytes, size: tuple[int, ...], name: object
) -> list[dict[str, Any]]:
    if not outline:
        return [{"shape_type": "rectangle", "points": box.reshape(2, 2).tolist()}]
    parts = outlines.polygons(outline)
    # In a group, a polygon inside another would be read as a hole.
    if parts and not any(outlines.encloses(*pair) for pair in itertools.permutations(parts, 2)):
        return [{"shape_type": "polygon", "points": part.tolist()} for part in parts]
    (x0, y0, x1, y1), crop = instance_masks.cut(outlines.to_mask(outline, size, name))
    if not crop.size:
        return []
    Image.fromarray(crop).save(png := io.BytesIO(), "PNG")
    mask = base64.b64encode(png.getvalue()).decode()
    return [{"shape_type": "mask", "points": [[x0, y0], [x1 - 1, y1 - 1]], "mask": mask}]
