"""YOLO: a text file of boxes or polygons per image, normalised to 0..1, and `data.yaml`."""

import contextlib
import functools
import re
from pathlib import Path

import numpy as np

from input_pipelines.dataset import UNSPLIT, Dataset, split_named_in
from input_pipelines.disk import files, images
from input_pipelines.errors import UNLABELLED, DataError, UnreadableError
from input_pipelines.formats.objects import outlines, records, yolo_config
from input_pipelines.formats.objects.collector import Collector, ImageAnnotation, ObjectAnnotation
from input_pipelines.formats.objects.table import AnnotationTable

_ROLES = {"images", "image", "imgs", "img", "jpegimages", "labels", "label", "annotations"}
_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "labels.txt", "_darknet.labels")
_FIRST_LINE = re.compile(rb"\W*(#.*\s+)*\d+(\.0*)?([ \t]+[-+.,\deE]+){4}")
# A coordinate may pass 1 a little where an object leaves the image. Much more means pixels.
_MAX_COORDINATE = 2
_Names = dict[int, str]  # Class names by index.


def read(path: Path, masks: bool = False) -> Dataset | None:
    """Reads a YOLO data set. `path` is its folder or its YAML file."""
    if path.is_file() and path.suffix.lower() not in (".yaml", ".yml"):
        return None
    config, config_file = yolo_config.find([path]) if path.is_file() else ({}, path)
    root = yolo_config.base(config, config_file) if path.is_file() else path
    found = files.find_files(root, [".txt", ".names", ".labels", *files.IMAGE_SUFFIXES])
    found = [file for file in found if file.relative_to(root).parts[0] != "runs"]  # YOLO's output.
    texts = {_key(root, file): file for file in found if file.suffix.lower() == ".txt"}
    pairs = {x: texts.get(_key(root, x)) for x in found if x.suffix.lower() in files.IMAGE_SUFFIXES}
    if not any(_FIRST_LINE.match(files.head(label)) for label in pairs.values() if label):
        return None
    above = sorted(root.absolute().parent.glob("data.y*ml"))
    configs = [path] if path.is_file() else files.near(root, [".yaml", ".yml"]) + above
    sources = [*found, *configs]
    table = AnnotationTable.cached(path, sources, lambda: _collect(root, found, pairs, configs))
    return records.dataset_of(path, "YOLO", table, masks)


def _collect(
    root: Path, found: list[Path], pairs: dict[Path, Path | None], configs: list[Path]
) -> Collector:
    collector, (config, file) = Collector(), yolo_config.find(configs)
    name_files = [path for path in found if path.name.lower() in _NAME_FILES]

    @functools.cache
    def names_for(folder: Path) -> _Names:
        """Class names for a label folder. LabelImg keeps a list in each, in any order."""
        names = yolo_config.names(config, file)
        if name_files and not names:
            lines = files.read_lines(files.nearest(folder / "labels", name_files))
            names = dict(enumerate(filter(None, lines)))
        for index, name in names.items():
            taken = collector.classes.values()
            collector.classes.setdefault(name, max(taken) + 1 if index in taken else index)
        return names

    listed = yolo_config.splits(config, yolo_config.base(config, file))
    listed = listed or yolo_config.splits(yolo_config.darknet_lists(root), root)
    for image, label in pairs.items():
        name = image.relative_to(root)
        splits = [x for place in (image, *image.parents) for x in listed.get(place.absolute(), ())]
        by_folder = None if listed else split_named_in(*name.parent.parts)
        splits = list(dict.fromkeys(splits)) or [by_folder or UNSPLIT]
        annotation = ImageAnnotation(name.as_posix(), image, None, splits)
        collector.annotations.append(annotation)
        with contextlib.suppress(UnreadableError):  # Data validation reports and skips it later.
            annotation.size = images.size(image)
        if label and annotation.size:
            _add_lines(collector, annotation, label, names_for(label.parent), "kpt_shape" in config)
    _note_unpaired(collector, found, pairs)
    return collector


def _note_unpaired(collector: Collector, found: list[Path], pairs: dict[Path, Path | None]) -> None:
    """Notes unpaired files, and drops splits without any label file, which would score 0."""
    labelled = {split for x in collector.annotations if pairs[x.path] for split in x.splits}
    for annotation in collector.annotations:
        annotation.splits = [split for split in annotation.splits if split in labelled]
        if pairs[annotation.path] is None:
            kind = "Taken for background, having no label file" if annotation.splits else UNLABELLED
            advice = f"If it has objects, add {annotation.path.stem}.txt."
            collector.note(annotation.path, kind, advice)
    for label in sorted(set(found) - set(pairs) - set(pairs.values())):
        if _FIRST_LINE.match(files.head(label)):
            collector.note(label, "Skipped labels without an image", "Add an image of its name.")


def _key(root: Path, file: Path) -> tuple[str, ...]:
    """The key that pairs an image with its labels: its path less `images`, `labels` and suffix."""
    folders = (part.lower() for part in file.relative_to(root).parent.parts)
    own = (part for part in folders if part not in _ROLES)
    return (*("val" if part in ("valid", "validation") else part for part in own), file.stem)


def _add_lines(
    collector: Collector, annotation: ImageAnnotation, label: Path, names: _Names, keypoints: bool
) -> None:
    assert annotation.size is not None
    for number, line in enumerate(files.read_lines(label), start=1):
        if line and not line.startswith("#"):
            with collector.deferring_errors(label):
                words = line.split()[: 5 if keypoints else None]
                index, item = _item(words, names, annotation.size, f"{label}, line {number}")
                collector.classes.setdefault(item.name or "", index)
                collector.add(annotation, item, label, f"line {number}")


def _item(
    words: list[str], names: _Names, size: tuple[int, int], place: str
) -> tuple[int, ObjectAnnotation]:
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
        message = f"{place}: there is no class {index:.0f}, only {min(names)} to {max(names)}."
        raise DataError(message)
    if np.abs(points).max() > _MAX_COORDINATE:
        message = f"{place}: YOLO's coordinates run from 0 to 1, and these look like pixels."
        raise DataError(message)
    points, name = points * size, names.get(int(index), f"class_{index:.0f}")
    if len(points) == 2:
        box = [float(x) for x in (*(points[0] - points[1] / 2), *(points[0] + points[1] / 2))]
        return int(index), ObjectAnnotation(name, box)
    box = [float(x) for x in (*points.min(0), *points.max(0))]
    return int(index), ObjectAnnotation(name, box, outlines.of_polygons([points]))
