"""COCO JSON, as the COCO release, CVAT and Roboflow lay it out."""

import collections
import json
import math
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from input_pipelines import instance_masks
from input_pipelines.dataset import UNSPLIT, Category, Dataset, parse_split
from input_pipelines.disk import files
from input_pipelines.errors import CLIPPED, MALFORMED, DataError, parsing
from input_pipelines.formats import labelled
from input_pipelines.formats.objects import coco_files, outlines, point_marks, records, tracing
from input_pipelines.formats.objects.collector import (
    Collector,
    ImageAnnotation,
    NamedPoints,
    ObjectAnnotation,
    Points,
)
from input_pipelines.formats.objects.table import AnnotationTable
from input_pipelines.formats.pairing import ImageIndex
from input_pipelines.skeleton import Skeleton

# The COCO release and CVAT put these beside the instances, for the same images.
_OTHER_TASKS = re.compile(
    r"(captions|person_keypoints|image_info|stuff|labels)_(train|val|test|unlabeled|default)", re.I
)


def read(path: Path, masks: bool = False, points: Points = None) -> Dataset | None:
    nearby = coco_files.near(path)
    found = [x for x in nearby if coco_files.is_coco(x) and not coco_files.is_panoptic(x)]
    if points == "keypoints" and any("keypoints" in x.name for x in found):
        others = [x for x in found if x.name.startswith("instances_") or _OTHER_TASKS.match(x.name)]
        found = [x for x in found if "keypoints" in x.name or x not in others]
    elif any(x.name.startswith("instances_") for x in found):
        found = [x for x in found if not _OTHER_TASKS.match(x.name)]
    if not found:
        return None

    def table_of(outline_rotated: bool) -> AnnotationTable:
        keys = (points, outline_rotated, *coco_files.images_of(path)[1])
        return AnnotationTable.cached(
            path, nearby, lambda: _collect(path, found, nearby, points, outline_rotated), *keys
        )

    table = table_of(False)
    if masks and table.about()["rotated"]:
        table = table_of(True)
    about = table.about()
    is_coco = about["classes"] or about["splits"]
    return records.dataset_of(path, "COCO", table, masks) if is_coco else None


def _collect(
    path: Path, found: list[Path], nearby: list[Path], points: Points, outline_rotated: bool
) -> Collector:
    collector, index, used = Collector(points), coco_files.image_index(path, found), []
    for file in found:
        document = files.read_json(file, object_hook=_compact)
        is_coco = isinstance(document, dict) and {"images", "annotations"} <= document.keys()
        if is_coco and ("categories" in document or not _OTHER_TASKS.match(file.name)):
            with parsing(file, "COCO"):
                split = coco_files.split_of(path, file) or UNSPLIT
                _add(collector, file, document, split, index, outline_rotated)
            used.append(file)
        else:
            files.forget(file)
    for file in (x for x in nearby if x not in used):
        if not files.head(file).strip():
            collector.note(file, "Skipped label files that are empty", "Export it again.")
        elif coco_files.is_coco(file) or parse_split(file.stem)[0]:
            collector.note(file, "Skipped JSON files without COCO's objects", "Nothing is read.")
    _require_plausible(collector, used)
    if path.is_dir():
        collector.note_unpaired(index, "annotations for it")
    return collector


def _require_plausible(collector: Collector, found: list[Path]) -> None:
    named = " or ".join(map(str, found))
    uses = collections.Counter((x.path, *x.splits) for x in collector.annotations)
    if twice := next((key[0] for key, count in uses.items() if count > 1), None):
        raise DataError(f"{twice} is listed twice, in {named}. Give one file as data.path.")
    boxes = [item.box for annotation in collector.annotations for item in annotation.items]
    if boxes and all(max(box) <= 1.01 for box in boxes):
        raise DataError(f"The boxes in {named} are shares of the image, and COCO's are pixels.")
    if sum(problem.kind == CLIPPED for problem in collector.problems) > max(10, 0.4 * len(boxes)):
        raise DataError(f"Most boxes in {named} leave their image. Are they [x, y, width, height]?")


def _compact(item: dict[str, Any]) -> dict[str, Any]:
    """A JSON hook that packs polygons into bytes; as Python floats they would take gigabytes."""
    if "segmentation" in item:
        try:
            item["segmentation"] = outlines.of_coco(item["segmentation"])
        except outlines.ShortRunsError:
            item["segmentation"] = None
        except MALFORMED as error:
            item["segmentation"] = str(error)
    return item


def _add(
    collector: Collector,
    file: Path,
    document: dict[str, Any],
    split: str,
    index: ImageIndex,
    outline_rotated: bool,
) -> None:
    names = _add_classes(collector, file, document)
    point_names = (
        _add_skeletons(collector, file, document) if collector.points == "keypoints" else None
    )
    images = sorted(document["images"], key=lambda x: (isinstance(x["id"], str), x["id"]))
    given = [image["file_name"].replace("\\", "/") for image in images]
    annotations = {}
    paths = coco_files.image_paths(file, given, index)
    for image, name, path in zip(images, given, paths, strict=True):
        size = files.declared_size(image.get("width"), image.get("height"))
        annotations[image["id"]] = ImageAnnotation(name, path, size, [split], image["id"])
    if len(annotations) < len(images):
        message = f"{file} gives several images the same id, so their labels are ambiguous."
        raise DataError(message, file=file)
    single = {item["category_id"] for item in document["annotations"] if not _is_crowd(item)}
    mostly_crowds = 2 * sum(map(_is_crowd, document["annotations"])) > len(document["annotations"])
    outlined = outline_rotated or any(item.get("segmentation") for item in document["annotations"])
    for item in document["annotations"]:
        place = f"annotation {item.get('id')}"
        with collector.deferring_errors(file):
            for key, known in (("image_id", annotations), ("category_id", names)):
                if item[key] not in known:
                    message = f"{file}, {place}: the file lists no {key} {item[key]!r}."
                    raise DataError(message, file=file)
            name, attributes = names[item["category_id"]], _attributes(item)
            if item.get("segmentation", b"") is None:
                collector.damaged.add(name)
                advice = f"{place}: its runs do not fill its size. Export it again."
                collector.note(file, "Skipped masks with damaged run lengths", advice)
                if not any(item.get("bbox") or ()):
                    continue
            collector.skipped_fields.update(
                key for key, x in attributes.items() if x and key not in ("rotation", "is_crowd")
            )
            keypoints = None
            if point_names is not None:
                keypoints = _keypoints(item, point_names[item["category_id"]], file, place)
            if not all((item.get("bbox") or [0] * 4)[2:]) and (
                box := _box_of_points(item, annotations[item["image_id"]])
            ):
                item["bbox"] = box
            found = _item(item, name, outlined, file, place)._replace(keypoints=keypoints)
            # CVAT, which writes `occluded`, and others mark every painted mask as a crowd.
            painted = "occluded" in attributes or mostly_crowds or item["category_id"] not in single
            if found.crowd and painted and attributes.get("is_crowd") not in (True, "true"):
                found = found._replace(crowd=False)
                advice = f"{place}: nothing to do."
                collector.note(
                    file, "Painted masks marked as crowds, and taken for objects", advice
                )
            if item.get("ignore") in (1, "1"):
                found = found._replace(crowd=True)
            collector.add(annotations[item["image_id"]], found, file, place)
    count = sum(any(item.get("keypoints") or ()) for item in document["annotations"])
    if count and point_names is None:
        collector.skipped_points += count
        advice = f"{count:,} objects have some, which serve --problem=keypoints."
        collector.note(file, "Skipped the keypoints in label files", advice)
    collector.annotations += annotations.values()


def _add_classes(collector: Collector, file: Path, document: dict[str, Any]) -> dict[Any, str]:
    """Adds a file's categories by name, as ids may differ between files. Returns id to name."""
    try:
        used = {item["category_id"] for item in document["annotations"]}
        categories = sorted(document["categories"], key=lambda category: int(category["id"]))
        first_ids = dict[str, int]()
        for category in categories:
            name, id = files.class_name(category["name"], file), int(category["id"])
            category["name"], unused = name, category["id"] not in used
            # Roboflow adds an unused parent category, which may share a real one's name.
            if unused and id == 0 and category.get("supercategory") == "none":
                continue
            if first_ids.setdefault(name, id) != id:
                if unused:
                    continue
                advice = f"The ids {first_ids[name]} and {id} are both {name!r}, so the second is"
                name = category["name"] = f"{name}_{id}"
                collector.note(file, "Classes that share a name", f"{advice} {name!r}.")
            if name not in collector.classes:
                taken = collector.classes.values()
                collector.classes[name] = max(taken) + 1 if id in taken else id
    except DataError:
        raise
    except MALFORMED as error:
        needed = "`categories` with ids and names, and a `category_id` per annotation"
        raise DataError(f"{file} needs {needed}.", file=file) from error
    names = {category["id"]: category["name"] for category in categories}
    if any(names[category["id"]] != category["name"] for category in categories):
        message = f"{file} gives several categories the same id, so labels are ambiguous."
        raise DataError(message, file=file)
    return names


def _add_skeletons(
    collector: Collector, file: Path, document: dict[str, Any]
) -> dict[Any, tuple[str, ...]]:
    """Adds what the categories say of their keypoints. Returns those points' names by id."""
    by_id = {}
    for category in document["categories"]:
        names = tuple(files.class_name(name, file) for name in category.get("keypoints") or ())
        pairs = np.array(category.get("skeleton") or (), int).reshape(-1, 2)
        pairs -= pairs.min(initial=1)  # COCO counts from 1, and some tools from 0.
        collector.edges += [(names[a], names[b]) for a, b in pairs if max(a, b) < len(names)]
        collector.name_points(names, file)
        by_id[category["id"]] = names
    return by_id


def _keypoints(
    item: dict[str, Any], names: tuple[str, ...], file: Path, place: str
) -> NamedPoints | None:
    if not (values := np.array(item.get("keypoints") or (), np.float64)).size:
        return None
    count = len(names) or values.size // 3
    if values.size != 3 * count:
        message = f"{file}, {place}: `keypoints` has {values.size} numbers, and needs x, y and"
        raise DataError(f"{message} a visibility for each of {count} points.", file=file)
    values = values.reshape(-1, 3)
    return NamedPoints(names, values) if names else NamedPoints.in_order(values)


def _box_of_points(item: dict[str, Any], image: ImageAnnotation) -> list[float] | None:
    """A `bbox` for an object that has only keypoints."""
    values = np.array(item.get("keypoints") or (), np.float64).reshape(-1, 3)
    if item.get("segmentation") or not len(places := values[values[:, 2] > 0, :2]):
        return None
    x0, y0, x1, y1 = point_marks.box_around(places, image.size)
    return [x0, y0, x1 - x0, y1 - y0]


def _item(
    item: dict[str, Any], name: str, outlined: bool, file: Path, place: str
) -> ObjectAnnotation:
    """Among `outlined` objects, a rotated box is an outline too."""
    outline, corners = item.get("segmentation") or b"", None
    if isinstance(outline, str):
        message = f"{file}, {place}: `segmentation` must be polygons or RLE ({outline})."
        raise DataError(message, file=file)
    try:
        if outline and not any(item.get("bbox") or ()):
            box = outlines.bounds(outline)
        else:
            x, y, width, height = map(float, item["bbox"])
            box = x, y, x + width, y + height
            if not outline and (degrees := float(_attributes(item).get("rotation") or 0)):
                corners = outlines.corners(box, math.radians(degrees))  # CVAT's rotated box.
                box = (*corners.min(0).tolist(), *corners.max(0).tolist())
                outline = outlines.of_polygons([corners] if outlined else [])
        area = float(item.get("area") or 0)
    except MALFORMED as error:
        message = f"{file}, {place}: `bbox` must be [x, y, width, height]."
        raise DataError(message, file=file) from error
    stated = area if area > 0 else None
    return ObjectAnnotation(name, box, outline, stated, _is_crowd(item), corners=corners)


def _is_crowd(item: dict[str, Any]) -> bool:
    return item.get("iscrowd") in (1, "1")


def _attributes(item: dict[str, Any]) -> dict[str, Any]:
    return found if isinstance(found := item.get("attributes"), dict) else {}


class CocoWriter(labelled.Writer):
    """One JSON file per split. Objects are polygons, as Label Studio needs, and crowds are RLE."""

    takes_keypoints = True

    def __init__(
        self, root: Path, classes: Sequence[Category], skeleton: Skeleton | None = None
    ) -> None:
        # CVAT takes the id 0 for no label.
        shift = int(any(category.id == 0 for category in classes))
        super().__init__(root, [Category(name, id + shift) for name, id in classes], skeleton)
        if shift:
            self.remarks.append(
                "COCO's category ids count from 1, so each is its class's id plus 1."
            )
        self._documents: dict[str, dict[str, list[Any]]] = {}

    def add_labels(self, split: str, name: PurePosixPath, labels: labelled.Labels) -> None:
        document = self._documents.setdefault(split, {"images": [], "annotations": []})
        id, objects, (height, width) = len(document["images"]) + 1, labels.objects, labels.size
        image = {"id": id, "file_name": str(name), "width": width, "height": height}
        document["images"].append(image)
        for index, (x0, y0, x1, y1) in enumerate(objects.boxes.tolist()):
            outline, is_crowd = labels.outlines[index], bool(objects.crowd[index])
            segmentation, area = _segmentation(outline, is_crowd, labels.size, name)
            item = {
                "id": len(document["annotations"]) + 1,
                "image_id": id,
                "category_id": self.classes[objects.labels[index]].id,
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "area": area or (x1 - x0) * (y1 - y0),
                "iscrowd": int(objects.crowd[index]),
                "segmentation": segmentation,
            }
            if self.skeleton and objects.keypoints is not None:
                item["area"] = float(objects.areas[index])  # OKS depends on it.
                item["keypoints"] = [
                    x for *xy, v in objects.keypoints[index].tolist() for x in (*xy, int(v))
                ]
                item["num_keypoints"] = int(np.count_nonzero(objects.keypoints[index, :, 2]))
            if objects.crowd[index]:  # Or a file with many would be read as painted objects.
                item["attributes"] = {"is_crowd": True}
            if isinstance(segmentation, dict):
                self.lose("Crowds stay run lengths, which Label Studio cannot import", 1)
            if labels.scores is not None:
                item["score"] = round(float(labels.scores[index]), 5)
            document["annotations"].append(item)
        self.lose("Objects lost their mark as difficult", objects.difficult.sum())

    def finish(self) -> None:
        categories = [{"id": id, "name": name, "supercategory": ""} for name, id in self.classes]
        kind = "person_keypoints" if self.skeleton else "instances"  # Importers go by these names.
        if self.skeleton:
            names, flip_idx, edges = self.skeleton
            points = {"keypoints": names, "skeleton": [(a + 1, b + 1) for a, b in edges]}
            categories = [category | points for category in categories]
            if flip_idx != Skeleton.of(names).flip_idx:
                self.remarks.append(
                    f"COCO has no flip_idx, so train with data.flip_idx={flip_idx}."
                )
        for split, document in self._documents.items():
            file = self.root / "annotations" / f"{kind}_{split}.json"
            files.write(
                file, json.dumps({"info": {}, "licenses": [], "categories": categories, **document})
            )


def _segmentation(
    outline: bytes, is_crowd: bool, size: tuple[int, ...], name: object
) -> tuple[Any, int]:
    """An object's `segmentation`, and its area in pixels, which is 0 for a bare box."""
    if not outline:
        return [], 0
    mask = outlines.to_mask(outline, size, name)
    parts = outlines.polygons(outline)
    if is_crowd and not parts:
        return instance_masks.to_rle(*instance_masks.cut(mask), size), int(mask.sum())
    return [part.ravel().tolist() for part in parts or tracing.polygons_of(mask)], int(mask.sum())
