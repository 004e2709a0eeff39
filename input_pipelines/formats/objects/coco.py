"""COCO JSON, as the COCO release, CVAT and Roboflow lay it out."""

import collections
import os
import re
from pathlib import Path
from typing import Any

from input_pipelines.dataset import UNSPLIT, Dataset, split_named_in
from input_pipelines.disk import files
from input_pipelines.errors import CLIPPED, MALFORMED, DataError, parsing
from input_pipelines.formats.objects import outlines, records
from input_pipelines.formats.objects.collector import Collector, ImageAnnotation, ObjectAnnotation
from input_pipelines.formats.objects.table import AnnotationTable

_OTHER_TASKS = ("captions", "person_keypoints", "image_info", "stuff", "panoptic")
_FIRST_KEYS = re.compile(rb'"(images|annotations|categories|licenses|info)"\s*:\s*[\[{]')


def read(path: Path, masks: bool = False) -> Dataset | None:
    nearby = [path]
    if not path.is_file():
        nearby = files.near(path, [".json"]) + sorted(path.glob("[!.]*/[aA]nnotations/[!.]*.json"))
    named = (x for x in nearby if x == path or not x.name.startswith(_OTHER_TASKS))
    found = [x for x in named if x.suffix.lower() == ".json" and _FIRST_KEYS.search(files.head(x))]
    if not found:
        return None
    table = AnnotationTable.cached(path, found, lambda: _collect(path, found))
    about = table.about()
    is_coco = about["classes"] or about["splits"]
    return records.dataset_of(path, "COCO", table, masks) if is_coco else None


def _collect(root: Path, found: list[Path]) -> Collector:
    collector = Collector()
    for file in found:
        document = files.read_json(file, object_hook=_compact)
        if isinstance(document, dict) and {"images", "annotations"} <= document.keys():
            words = () if file == root else (file.stem, *file.relative_to(root).parent.parts)
            with parsing(file, "COCO"):
                _add(collector, file, document, split_named_in(*words) or UNSPLIT)
    _require_plausible(collector, found)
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
        except MALFORMED as error:
            item["segmentation"] = str(error)
    return item


def _add(collector: Collector, file: Path, document: dict[str, Any], split: str) -> None:
    names = _add_classes(collector, file, document)
    images = sorted(document["images"], key=lambda x: (isinstance(x["id"], str), x["id"]))
    given = [image["file_name"].replace("\\", "/") for image in images]
    annotations = {}
    for image, name, path in zip(images, given, _image_paths(file, given), strict=True):
        size = files.declared_size(image.get("width"), image.get("height"))
        annotations[image["id"]] = ImageAnnotation(name, path, size, [split], image["id"])
    if len(annotations) < len(images):
        message = f"{file} gives several images the same id, so their labels are ambiguous."
        raise DataError(message, file=file)
    single = {item["category_id"] for item in document["annotations"] if not _is_crowd(item)}
    for item in document["annotations"]:
        place = f"annotation {item.get('id')}"
        with collector.deferring_errors(file):
            for key, known in (("image_id", annotations), ("category_id", names)):
                if item[key] not in known:
                    message = f"{file}, {place}: the file lists no {key} {item[key]!r}."
                    raise DataError(message, file=file)
            found = _item(item, names[item["category_id"]], file, place)
            # Some tools mark every painted mask as a crowd, which would leave nothing to learn.
            if found.crowd and item["category_id"] not in single:
                found = found._replace(crowd=False)
                advice = f"{place}: nothing to do."
                collector.note(file, "Taken for objects, as their class has only crowds", advice)
            collector.add(annotations[item["image_id"]], found, file, place)
    collector.annotations += annotations.values()


def _add_classes(collector: Collector, file: Path, document: dict[str, Any]) -> dict[Any, str]:
    """Adds a file's categories by name, as ids may differ between files. Returns id to name."""
    try:
        used = {item["category_id"] for item in document["annotations"]}
        # Roboflow adds an unused parent category, which may share a real one's name.
        categories = sorted(document["categories"], key=lambda c: c["id"] not in used)
        for category in categories:
            category["name"] = files.class_name(category["name"], file)
            unused_parent = category["id"] not in used and category.get("supercategory") == "none"
            is_placeholder = unused_parent and category["id"] == 0
            if category["name"] not in collector.classes and not is_placeholder:
                taken, id = collector.classes.values(), int(category["id"])
                collector.classes[category["name"]] = max(taken) + 1 if id in taken else id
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


def _item(item: dict[str, Any], name: str, file: Path, place: str) -> ObjectAnnotation:
    outline = item.get("segmentation", b"")
    if isinstance(outline, str):
        message = f"{file}, {place}: `segmentation` must be polygons or RLE ({outline})."
        raise DataError(message, file=file)
    try:
        if outline and not any(item.get("bbox") or ()):
            box = outlines.bounds(outline)
        else:
            x, y, width, height = map(float, item["bbox"])
            box = x, y, x + width, y + height
        area = float(item.get("area") or 0)
    except MALFORMED as error:
        message = f"{file}, {place}: `bbox` must be [x, y, width, height]."
        raise DataError(message, file=file) from error
    return ObjectAnnotation(name, box, outline, area if area > 0 else None, _is_crowd(item))


def _is_crowd(item: dict[str, Any]) -> bool:
    return item.get("iscrowd") in (1, "1")


def _image_paths(file: Path, names: list[str]) -> list[Path]:
    words = file.stem.split("_")
    subset = next((word for word in words if split_named_in(word)), words[-1])
    places = (subset, f"images/{subset}", f"{subset}/images", "", "images", "data", "JPEGImages")
    parents = (file.parent, file.absolute().parent.parent)
    folders = [files.child(parent, place) for parent in parents for place in places]
    # Some tools write the labelling machine's paths, so also try their last 3, 2 and 1 parts.
    for kept in (0, 3, 2, 1):
        ends = ["/".join(name.split("/")[-kept:]) for name in names] if kept else names
        for folder in folders:
            if not names or any(os.path.exists(folder / end) for end in ends[:10]):
                return [folder / end for end in ends]
    searched = f"beside it, nor in a folder `images` or `{subset}` beside it or one level up"
    raise DataError(f"{file} names images such as {names[0]}, which are not {searched}.", file=file)
