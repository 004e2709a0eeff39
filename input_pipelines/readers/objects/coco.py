"""COCO JSON, as the COCO release, CVAT and Roboflow lay it out."""

import os
import re
from pathlib import Path
from typing import Any

from input_pipelines.dataset import UNSPLIT, Dataset, split_named_in
from input_pipelines.disk import files
from input_pipelines.errors import DataError
from input_pipelines.readers.objects import outlines, records
from input_pipelines.readers.objects.collector import Collector, Item, Sheet, class_name
from input_pipelines.readers.objects.table import Table

_OTHER_TASKS = ("captions", "person_keypoints", "image_info", "stuff", "panoptic")
_FIRST_KEYS = re.compile(rb'"(images|annotations|categories|licenses|info)"\s*:\s*[\[{]')
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError)


def read(path: Path, masks: bool = False) -> Dataset | None:
    nearby = [path] if path.is_file() else files.near(path, [".json"])
    found = [
        file
        for file in nearby
        if file.suffix.lower() == ".json"
        and (file == path or not file.name.startswith(_OTHER_TASKS))
        and _FIRST_KEYS.search(files.head(file))
    ]
    if not found:
        return None
    # Where the images were found is part of the table, and moving them changes their folder.
    around = {folder for file in found for folder in (file.parent, file.absolute().parent.parent)}
    table = Table.cached(path, [*found, *sorted(around)], lambda: _collect(path, found))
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
                    f"{file} has a missing or malformed COCO field: {error}."
                ) from error
    return collector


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
    sheets = {
        image["id"]: Sheet(
            name,
            path,
            files.declared_size(image.get("width"), image.get("height")),
            [split],
            image["id"],
        )
        for image, name, path in zip(images, given, _image_paths(file, given), strict=True)
    }
    if len(sheets) < len(images):
        raise DataError(f"{file} gives several images the same id, so their labels are ambiguous.")
    for item in document["annotations"]:
        place = f"annotation {item.get('id')}"
        for key, known in (("image_id", sheets), ("category_id", names)):
            if item[key] not in known:
                raise DataError(f"{file}, {place}: the file lists no {key} {item[key]!r}.")
        found = _item(item, names[item["category_id"]], file, place)
        collector.add(sheets[item["image_id"]], found, file, place)
    collector.sheets += sheets.values()


def _add_classes(collector: Collector, file: Path, document: dict[str, Any]) -> dict[Any, str]:
    """Files are joined by class name, since exports may number each anew."""
    try:
        used = {item["category_id"] for item in document["annotations"]}
        # Roboflow adds an unused parent category, which may share a real one's name.
        categories = sorted(document["categories"], key=lambda c: c["id"] not in used)
        for category in categories:
            category["name"] = class_name(category["name"], file)
            collector.classes.setdefault(category["name"], int(category["id"]))
    except DataError:
        raise
    except _MALFORMED as error:
        raise DataError(
            f"{file} needs `categories` with ids and names, and a `category_id` per annotation."
        ) from error
    names = {category["id"]: category["name"] for category in categories}
    if any(names[category["id"]] != category["name"] for category in categories):
        raise DataError(f"{file} gives several categories the same id, so labels are ambiguous.")
    return names


def _item(item: dict[str, Any], name: str, file: Path, place: str) -> Item:
    outline = item.get("segmentation", b"")
    if isinstance(outline, str):
        raise DataError(f"{file}, {place}: `segmentation` must be polygons or RLE ({outline}).")
    try:
        if outline and not any(item.get("bbox") or ()):
            box = outlines.bounds(outline)
        else:
            x, y, width, height = map(float, item["bbox"])
            box = x, y, x + width, y + height
        area = float(item.get("area") or 0)
    except _MALFORMED as error:
        raise DataError(f"{file}, {place}: `bbox` must be [x, y, width, height].") from error
    return Item(name, box, outline, area if area > 0 else None, item.get("iscrowd") in (1, "1"))


def _image_paths(file: Path, names: list[str]) -> list[Path]:
    subset = file.stem.split("_")[-1]
    places = (subset, f"images/{subset}", "", "images", "data", "JPEGImages")
    parents = (file.parent, file.resolve().parent.parent)
    folders = [files.child(parent, place) for parent in parents for place in places]
    # Some tools write paths from the machine that labelled, of which only the end still holds.
    for form in (str, lambda name: name.rpartition("/")[2]):
        for folder in folders:
            if not names or any(os.path.exists(folder / form(name)) for name in names[:10]):
                return [folder / form(name) for name in names]
    raise DataError(
        f"{file} names images such as {names[0]}, which are not beside it, nor in a folder "
        f"`images` or `{subset}` beside it or one level up."
    )
