"""COCO JSON, as the COCO release, CVAT and Roboflow lay it out."""

import collections
import os
import re
from pathlib import Path
from typing import Any

from input_pipelines.dataset import UNSPLIT, Dataset, split_named_in
from input_pipelines.disk import files
from input_pipelines.errors import DataError
from input_pipelines.formats.objects import outlines, records
from input_pipelines.formats.objects.collector import (
    CUT,
    Collector,
    ImageAnnotation,
    ObjectAnnotation,
    class_name,
)
from input_pipelines.formats.objects.table import AnnotationTable

_OTHER_TASKS = ("captions", "person_keypoints", "image_info", "stuff", "panoptic")
_FIRST_KEYS = re.compile(rb'"(images|annotations|categories|licenses|info)"\s*:\s*[\[{]')
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError)


def read(path: Path, masks: bool = False) -> Dataset | None:
    nearby = (
        [path]
        if path.is_file()
        else files.near(path, [".json"]) + sorted(path.glob("[!.]*/[aA]nnotations/[!.]*.json"))
    )
    found = [
        file
        for file in nearby
        if file.suffix.lower() == ".json"
        and (file == path or not file.name.startswith(_OTHER_TASKS))
        and _FIRST_KEYS.search(files.head(file))
    ]
    if not found:
        return None
    table = AnnotationTable.cached(path, found, lambda: _collect(path, found))
    about = table.about()
    return (
        records.dataset_of(path, "COCO", table, masks)
        if about["classes"] or about["splits"]
        else None
    )


def _collect(root: Path, found: list[Path]) -> Collector:
    collector = Collector()
    for file in found:
        document = files.read_json(file, object_hook=_compact)
        if isinstance(document, dict) and {"images", "annotations"} <= document.keys():
            split = (
                None
                if file == root
                else split_named_in(file.stem, *file.relative_to(root).parent.parts)
            )
            try:
                _add(collector, file, document, split or UNSPLIT)
            except DataError:
                raise
            except _MALFORMED as error:
                raise DataError(
                    f"{file} has a missing or malformed COCO field: {error}.", file=file
                ) from error
    _require_sense(collector, found)
    return collector


def _require_sense(collector: Collector, found: list[Path]) -> None:
    named = " or ".join(map(str, found))
    uses = collections.Counter(
        (annotation.path, *annotation.splits) for annotation in collector.annotations
    )
    if twice := next((key[0] for key, count in uses.items() if count > 1), None):
        raise DataError(f"{twice} is listed twice, in {named}. Give one file as data.path.")
    boxes = [item.box for annotation in collector.annotations for item in annotation.items]
    if boxes and all(max(box) <= 1.01 for box in boxes):
        raise DataError(f"The boxes in {named} are shares of the image, and COCO's are pixels.")
    if sum(problem.kind == CUT for problem in collector.problems) > max(10, 0.4 * len(boxes)):
        raise DataError(f"Most boxes in {named} leave their image. Are they [x, y, width, height]?")


def _compact(item: dict[str, Any]) -> dict[str, Any]:
    """As Python's own numbers, a large file's polygons would take gigabytes."""
    if "segmentation" in item:
        try:
            item["segmentation"] = outlines.of_coco(item["segmentation"])
        except _MALFORMED as error:
            item["segmentation"] = str(error)
    return item


def _add(collector: Collector, file: Path, document: dict[str, Any], split: str) -> None:
    names = _add_classes(collector, file, document)
    images = sorted(
        document["images"], key=lambda image: (isinstance(image["id"], str), image["id"])
    )
    given = [image["file_name"].replace("\\", "/") for image in images]
    annotations = {
        image["id"]: ImageAnnotation(
            name,
            path,
            files.declared_size(image.get("width"), image.get("height")),
            [split],
            image["id"],
        )
        for image, name, path in zip(images, given, _image_paths(file, given), strict=True)
    }
    if len(annotations) < len(images):
        raise DataError(
            f"{file} gives several images the same id, so their labels are ambiguous.", file=file
        )
    single = {item["category_id"] for item in document["annotations"] if not _is_crowd(item)}
    for item in document["annotations"]:
        place = f"annotation {item.get('id')}"
        with collector.deferring_errors(file):
            for key, known in (("image_id", annotations), ("category_id", names)):
                if item[key] not in known:
                    raise DataError(
                        f"{file}, {place}: the file lists no {key} {item[key]!r}.", file=file
                    )
            found = _item(item, names[item["category_id"]], file, place)
            # Some tools mark every painted mask as a crowd, which would leave nothing to learn.
            if found.crowd and item["category_id"] not in single:
                found = found._replace(crowd=False)
                advice = f"{place}: nothing to do."
                collector.note(file, "Taken for objects, as their class has only crowds", advice)
            collector.add(annotations[item["image_id"]], found, file, place)
    collector.annotations += annotations.values()


def _add_classes(collector: Collector, file: Path, document: dict[str, Any]) -> dict[Any, str]:
    """Files are joined by class name, since exports may number each anew."""
    try:
        used = {item["category_id"] for item in document["annotations"]}
        # Roboflow adds an unused parent category, which may share a real one's name.
        categories = sorted(document["categories"], key=lambda c: c["id"] not in used)
        for category in categories:
            category["name"] = class_name(category["name"], file)
            unused_parent = category["id"] not in used and category.get("supercategory") == "none"
            if category["name"] not in collector.classes and not (
                unused_parent and category["id"] == 0
            ):
                taken, id = collector.classes.values(), int(category["id"])
                collector.classes[category["name"]] = max(taken) + 1 if id in taken else id
    except DataError:
        raise
    except _MALFORMED as error:
        raise DataError(
            f"{file} needs `categories` with ids and names, and a `category_id` per annotation.",
            file=file,
        ) from error
    names = {category["id"]: category["name"] for category in categories}
    if any(names[category["id"]] != category["name"] for category in categories):
        raise DataError(
            f"{file} gives several categories the same id, so labels are ambiguous.", file=file
        )
    return names


def _item(item: dict[str, Any], name: str, file: Path, place: str) -> ObjectAnnotation:
    outline = item.get("segmentation", b"")
    if isinstance(outline, str):
        raise DataError(
            f"{file}, {place}: `segmentation` must be polygons or RLE ({outline}).", file=file
        )
    try:
        if outline and not any(item.get("bbox") or ()):
            box = outlines.bounds(outline)
        else:
            x, y, width, height = map(float, item["bbox"])
            box = x, y, x + width, y + height
        area = float(item.get("area") or 0)
    except _MALFORMED as error:
        raise DataError(
            f"{file}, {place}: `bbox` must be [x, y, width, height].", file=file
        ) from error
    return ObjectAnnotation(name, box, outline, area if area > 0 else None, _is_crowd(item))


def _is_crowd(item: dict[str, Any]) -> bool:
    return item.get("iscrowd") in (1, "1")


def _image_paths(file: Path, names: list[str]) -> list[Path]:
    words = file.stem.split("_")
    subset = next((word for word in words if split_named_in(word)), words[-1])
    places = (subset, f"images/{subset}", f"{subset}/images", "", "images", "data", "JPEGImages")
    parents = (file.parent, file.absolute().parent.parent)
    folders = [files.child(parent, place) for parent in parents for place in places]
    # Some tools write paths from the machine that labelled, of which only the end still holds.
    for kept in (0, 3, 2, 1):
        ends = ["/".join(name.split("/")[-kept:]) for name in names] if kept else names
        for folder in folders:
            if not names or any(os.path.exists(folder / end) for end in ends[:10]):
                return [folder / end for end in ends]
    raise DataError(
        f"{file} names images such as {names[0]}, which are not beside it, nor in a folder "
        f"`images` or `{subset}` beside it or one level up.",
        file=file,
    )
