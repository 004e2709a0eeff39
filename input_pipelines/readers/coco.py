"""COCO JSON, as the COCO release, CVAT and Roboflow lay them out."""

import collections
import json
from pathlib import Path
from typing import Any

from input_pipelines import files
from input_pipelines.dataset import UNSPLIT, Category, Dataset, split_named_in
from input_pipelines.errors import DataError
from input_pipelines.example import Objects
from input_pipelines.readers import outlines
from input_pipelines.readers.boxes import BoxMender

_OTHER_TASKS = ("captions", "person_keypoints", "image_info", "stuff", "panoptic")


def read(path: Path, masks: bool = False) -> Dataset | None:
    """`masks` says whether the task needs each object's mask, or just its box."""
    if path.is_file():
        candidates = [path] if path.suffix.lower() == ".json" else []
    else:
        nearby = sorted([*path.glob("[!.]*.json"), *path.glob("[!.]*/[!.]*.json")])
        candidates = [file for file in nearby if not file.name.startswith(_OTHER_TASKS)]
    documents = {file: document for file in candidates if (document := _parse(file))}
    if not documents:
        return None
    mend = BoxMender()
    classes = _classes(documents)
    splits: dict[str, list[files.ImageRecord]] = collections.defaultdict(list)
    for file, document in documents.items():
        folders = file.relative_to(path).parent.parts
        split = None if file == path else split_named_in(file.stem, *folders)
        try:
            splits[split or UNSPLIT] += _records(file, document, classes, mend, masks)
        except (KeyError, TypeError, AttributeError) as error:
            raise DataError(f"{file} has a missing or malformed COCO field: {error}.") from error
    if masks and not any(
        a.get("segmentation") for d in documents.values() for a in d["annotations"]
    ):
        raise DataError(f"{next(iter(documents))} has boxes but no `segmentation`. Try centernet.")
    return Dataset(str(path), "COCO", classes, dict(splits), mend.notes())


def _parse(file: Path) -> dict[str, Any] | None:
    try:
        document = json.loads(files.read_bytes(file))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DataError(f"{file} is not valid JSON: {error}.") from error
    is_coco = isinstance(document, dict) and {"images", "annotations"} <= document.keys()
    return document if is_coco else None


def _classes(documents: dict[Path, dict[str, Any]]) -> tuple[Category, ...]:
    """By ascending id. Files are joined by class name, since exports may number each anew."""
    ids: dict[str, int] = {}
    for file, document in documents.items():
        try:
            # Roboflow adds an unused parent category, which may share a real one's name.
            used = {item["category_id"] for item in document["annotations"]}
            for category in sorted(document["categories"], key=lambda c: c["id"] not in used):
                ids.setdefault(str(category["name"]), int(category["id"]))
        except (KeyError, TypeError, ValueError) as error:
            raise DataError(
                f"{file} needs `categories` with ids and names, and a `category_id` per annotation."
            ) from error
    return tuple(sorted((Category(*item) for item in ids.items()), key=lambda c: c.id))


def _records(
    file: Path,
    document: dict[str, Any],
    classes: tuple[Category, ...],
    mend: BoxMender,
    masks: bool,
) -> list[files.ImageRecord]:
    by_name = {category.name: label for label, category in enumerate(classes)}
    labels = {category["id"]: by_name[str(category["name"])] for category in document["categories"]}
    rows: dict[Any, list[Any]] = {image["id"]: [] for image in document["images"]}
    if len(rows) < len(document["images"]):
        raise DataError(f"{file} gives several images the same id, so their labels are ambiguous.")
    shapes = collections.defaultdict(list)
    for item in document["annotations"]:
        place = f"{file}, annotation {item.get('id')}"
        for key, known in (("image_id", rows), ("category_id", labels)):
            if item[key] not in known:
                raise DataError(f"{place}: the file lists no {key} {item[key]!r}.")
        try:
            x, y, width, height = map(float, item["bbox"])
            area = float(item.get("area") or abs(width * height))
        except (KeyError, TypeError, ValueError) as error:
            raise DataError(f"{place}: `bbox` must be [x, y, width, height].") from error
        if (box := mend((x, y, x + width, y + height), place)) is not None:
            crowd = item.get("iscrowd") in (1, "1")
            if masks:
                shapes[item["image_id"]].append(
                    shape := outlines.parse(item.get("segmentation"), place)
                )
                if shape is None:
                    crowd = True
                    mend.count("Neither trained on nor scored, having no outline", place)
            rows[item["image_id"]].append((box, labels[item["category_id"]], area, crowd))

    images = sorted(document["images"], key=lambda image: image["id"])
    names = [image["file_name"].replace("\\", "/") for image in images]
    folder = _image_folder(file, names) if names else file.parent

    def record(name: str, image: dict[str, Any]) -> files.ImageRecord:
        objects = Objects.of(*zip(*rows[image["id"]], strict=True))
        size = files.declared_size(image.get("width"), image.get("height"))
        basics = (name, folder / name, objects, size, image["id"])
        if masks:
            return outlines.OutlinedRecord(*basics, tuple(shapes[image["id"]]))
        return files.ImageRecord(*basics)

    return list(map(record, names, images))


def _image_folder(file: Path, names: list[str]) -> Path:
    subset = file.stem.split("_")[-1]
    parents = (file.parent, file.resolve().parent.parent)
    places = (subset, f"images/{subset}", "", "images", "data", "JPEGImages")
    folders = [parent / place for parent in parents for place in places]
    for folder in folders:
        if any((folder / name).is_file() for name in names[:10]):
            return folder
    raise DataError(
        f"{file} names images such as {names[0]}, which are not beside it, nor in a folder "
        f"`images` or `{subset}` beside it or one level up."
    )
