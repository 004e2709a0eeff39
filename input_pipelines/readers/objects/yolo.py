"""YOLO: a text file of boxes or polygons per image, in shares of its size, and `data.yaml`."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from input_pipelines.dataset import UNSPLIT, Dataset, split_named_in
from input_pipelines.disk import files, images
from input_pipelines.errors import DataError, UnreadableError
from input_pipelines.readers.objects import outlines, records
from input_pipelines.readers.objects.collector import Collector, Item, Sheet, class_name
from input_pipelines.readers.objects.table import Table

_ROLES = {"images", "image", "imgs", "img", "jpegimages", "labels", "label", "annotations"}
_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "labels.txt", "_darknet.labels")
_FIRST_LINE = re.compile(rb"\W*(#.*\s+)*\d+(\.0*)?([ \t]+[-+.,\deE]+){4}")
_YAML_BYTES = 2**20
# A share may pass 1 a little where an object leaves the image. Much more means pixels.
_MAX_SHARE = 2


def read(path: Path, masks: bool = False) -> Dataset | None:
    """`path` is a folder, or its YAML file."""
    if path.is_file() and path.suffix.lower() not in (".yaml", ".yml"):
        return None
    root = path.parent if path.is_file() else path
    found = files.find_files(root, [".txt", *files.IMAGE_SUFFIXES])
    texts = {_key(root, file): file for file in found if file.suffix.lower() == ".txt"}
    pairs = {file: texts.get(_key(root, file)) for file in found if file.suffix.lower() != ".txt"}
    if not any(_FIRST_LINE.match(files.head(label)) for label in pairs.values() if label):
        return None
    named = [
        file
        for file in files.near(root, [".txt", ".names", ".labels"])
        if file.name.lower() in _NAME_FILES
    ]
    configs = [path] if path.is_file() else files.near(root, [".yaml", ".yml"])

    def collect() -> Collector:
        collector, (config, file) = Collector(), _config(configs)
        names = _names(config, file)
        if named and not names:
            names = dict(enumerate(filter(None, files.read_lines(named[0]))))
        _add_images(
            collector, root, pairs, names, _listed_splits(config, file), "kpt_shape" in config
        )
        for label in sorted(set(texts.values()) - set(pairs.values())):
            if _FIRST_LINE.match(files.head(label)):
                collector.note(
                    label, "Skipped labels without an image", "Add an image of its name."
                )
        return collector

    return records.dataset_of(
        path, "YOLO", Table.cached(root, [*found, *named, *configs], collect), masks
    )


def _key(root: Path, file: Path) -> tuple[str, ...]:
    """What an image and its labels have in common, whether they lie together or apart."""
    folders = (part.lower() for part in file.relative_to(root).parent.parts)
    return (*(part for part in folders if part not in _ROLES), file.stem)


def _config(candidates: list[Path]) -> tuple[dict[str, Any], Path]:
    for file in sorted(candidates, key=lambda file: (len(file.parts), file.stem != "data")):
        try:
            # This loader makes only strings, lists and dictionaries, whatever the tags say.
            config = yaml.load(files.read_at_most(file, _YAML_BYTES), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise DataError(f"{file} is not valid YAML: {str(error)[:300]}") from error
        if isinstance(config, dict) and "names" in config:
            return config, file
    return {}, Path()


def _names(config: dict[str, Any], file: Path) -> dict[int, str]:
    names = config.get("names", {})
    names = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(names, dict) or not all(
        str(number).isdecimal() and isinstance(name, str) for number, name in names.items()
    ):
        raise DataError(
            f"{file}: `names` must be a list of names, or a mapping from numbers to names."
        )
    return {int(number): class_name(name, file) for number, name in names.items()}


def _listed_splits(config: dict[str, Any], file: Path) -> dict[Path, list[str]]:
    """The splits of each folder or image that the config names. Its paths often begin elsewhere."""
    splits: dict[Path, list[str]] = {}

    def located(entry: str) -> list[Path]:
        parts = [
            part for part in entry.replace("\\", "/").split("/") if part not in ("", ".", "..")
        ]
        tails = (files.child(file.parent, "/".join(parts[start:])) for start in range(len(parts)))
        return [path for path in tails if os.path.exists(path)][:1]

    for split in ("train", "val", "test"):
        entries = config.get(split, [])
        for entry in entries if isinstance(entries, list) else [entries]:
            for path in located(entry) if isinstance(entry, str) else ():
                is_list = path.suffix.lower() == ".txt"
                listed = (
                    [x for line in files.read_lines(path) for x in located(line)]
                    if is_list
                    else [path]
                )
                for place in listed:
                    splits.setdefault(place, []).append(split)
    return splits


def _add_images(
    collector: Collector,
    root: Path,
    pairs: dict[Path, Path | None],
    names: dict[int, str],
    listed: dict[Path, list[str]],
    keypoints: bool,
) -> None:
    for index, title in names.items():
        collector.classes.setdefault(title, index)
    for image, label in pairs.items():
        try:
            size = images.size(image)
        except UnreadableError as error:
            collector.note(image, "Skipped images that cannot be read", str(error))
            continue
        name = image.relative_to(root)
        splits = [split for place in (image, *image.parents) for split in listed.get(place, ())]
        by_folder = split_named_in(*name.parent.parts) or UNSPLIT
        sheet = Sheet(name.as_posix(), image, size, list(dict.fromkeys(splits)) or [by_folder])
        collector.sheets.append(sheet)
        if label is None:
            advice = f"If it has objects, add {image.stem}.txt."
            collector.note(image, "Taken for background, having no label file", advice)
            continue
        for number, line in enumerate(files.read_lines(label), start=1):
            if line and not line.startswith("#"):
                words = line.split()[: 5 if keypoints else None]
                index, item = _item(words, names, size, f"{label}, line {number}")
                collector.classes.setdefault(item.name or "", index)
                collector.add(sheet, item, label, f"line {number}")


def _item(
    words: list[str], names: dict[int, str], size: tuple[int, int], place: str
) -> tuple[int, Item]:
    try:
        index, *values = map(float, words)
        points = np.reshape(values, (-1, 2))
    except ValueError:
        index, points = 0, np.zeros((0, 2))
    if len(points) < 2 or not index.is_integer() or index < 0:
        raise DataError(
            f"{place}: expected `class x y width height`, or a class and a polygon's points, "
            f"and found {' '.join(words)[:60]!r}."
        )
    if names and index not in names:
        raise DataError(
            f"{place}: there is no class {index:.0f}, only {min(names)} to {max(names)}."
        )
    if np.abs(points).max() > _MAX_SHARE:
        raise DataError(
            f"{place}: YOLO's coordinates are shares from 0 to 1, and these look like pixels."
        )
    points, name = points * size, names.get(int(index), f"class_{index:.0f}")
    if len(points) == 2:
        box = [*(points[0] - points[1] / 2), *(points[0] + points[1] / 2)]
        return int(index), Item(name, [float(x) for x in box])
    box = [*points.min(0), *points.max(0)]
    return int(index), Item(name, [float(x) for x in box], outlines.of_polygons([points]))
