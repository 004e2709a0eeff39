"""YOLO: a text file of boxes or polygons per image, normalised to 0..1, and `data.yaml`."""

import contextlib
import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import yaml

from input_pipelines.dataset import UNSPLIT, Category, Dataset
from input_pipelines.disk import files, images
from input_pipelines.errors import BACKGROUND, DataError, UnreadableError
from input_pipelines.formats import image_lists, labelled, pairing
from input_pipelines.formats.objects import outlines, records, tracing, yolo_config, yolo_lines
from input_pipelines.formats.objects.collector import Collector, ImageAnnotation, Points
from input_pipelines.formats.objects.table import AnnotationTable
from input_pipelines.formats.objects.yolo_config import YoloConfig
from input_pipelines.skeleton import Skeleton

_FIRST_LINE = re.compile(rb"\W*(#.*\s+)*\d+(\.0*)?([ \t,;]+[-+.,\deE]+){4}")
_NUMBERING = (
    "# The label files number the classes as `names` does, and not by their ids elsewhere.\n"
)


def read(path: Path, masks: bool = False, points: Points = None) -> Dataset | None:
    """Reads a YOLO data set. `path` is its folder or its YAML file."""
    if path.is_file() and path.suffix.lower() not in (".yaml", ".yml"):
        return None
    root = Path(os.path.abspath(path.parent if path.is_file() else path))
    if path.is_file():
        configs = [yolo_config.load(path) or YoloConfig(path, {})]
        root = Path(os.path.abspath(configs[0].base))
    else:
        configs = yolo_config.of_folder(root)
    # Only a config of the set's own may lead out of it, and not that of the parent folder.
    own = [x for x in configs if path.is_file() or x.file.parent != root.parent]
    listed = [place for config in own for place in config.splits()]
    outside = {x if x.is_dir() else x.parent for x in listed if not x.is_relative_to(root)}
    folders = [root, *(x for folder in sorted(outside) for x in (folder, _labels_of(folder)))]

    runs = f"{root}/runs/"

    def found(*suffixes: str) -> list[Path]:
        paths = {str(x): x for folder in folders for x in files.find_files(folder, suffixes)}
        return [path for name, path in paths.items() if not name.startswith(runs)]

    texts: list[Path] = []
    lists: list[Path] = []
    for text in found(".txt"):
        (lists if text.name.lower() in image_lists.NAME_FILES else texts).append(text)
    pictures = found(*files.IMAGE_SUFFIXES) if texts else []
    stems = {name for image in pictures for name in (image.stem, image.name)}
    paired = (x for x in texts if x.stem in stems or pairing.without_upload_prefix(x.stem) in stems)
    if not any(_FIRST_LINE.match(files.head(text)) for text in paired):
        return None
    lists += [x for x in found(".names", ".labels") if x.name.lower() in image_lists.NAME_FILES]
    lists = lists or found(".names")

    def collect() -> Collector:
        labels = [
            x
            for x in texts
            if pairing.without_upload_prefix(x.stem) in stems
            or x.stem in stems
            or _FIRST_LINE.match(files.head(x))
        ]
        return _collect(root, pictures, labels, lists, configs, points)

    sources = [*pictures, *texts, *lists, *(config.file for config in configs)]
    table = AnnotationTable.cached(path, sources, collect, points)
    return records.dataset_of(path, "YOLO", table, masks)


def _labels_of(folder: Path) -> Path:
    """Where YOLO looks for the labels of a folder of images."""
    start, _, end = f"{folder}/".rpartition("/images/")
    return Path(start, "labels", end) if start else folder.parent / "labels"


def _collect(
    root: Path,
    pictures: list[Path],
    texts: list[Path],
    lists: list[Path],
    configs: list[YoloConfig],
    points: Points,
) -> Collector:
    """`texts` are the label files, and `lists` those of class names."""
    collector, index = Collector(points), pairing.ImageIndex(root, pictures, texts)
    stems = ((text.stem, os.path.splitext(text.stem)[0]) for text in texts)
    pairs = index.one_label_each(dict(zip(texts, map(index.find, texts, stems), strict=True)))
    labels = {image: label for label, image in pairs.items()}
    listed, folders = _listed(root, configs, collector), {image.parent for image in labels}
    names_for = functools.cache(functools.partial(_names, lists, configs, collector))
    pose = (
        next(filter(None, (config.pose(points == "keypoints") for config in configs)), None)
        or yolo_lines.pose_of_triples(pairs)
        or yolo_lines.pose_of_landmarks(pairs, points == "keypoints")
    )
    if pose and pose.flip_idx:
        for own in map(pose.names_for, pose.names or [0]):
            collector.mirrors |= {own[a]: own[b] for a, b in enumerate(pose.flip_idx)}

    @functools.cache
    def about(folder: Path) -> tuple[Path, list[str], str | None, bool]:
        """Its path from the root, its listed and its named split, and whether it holds data."""
        name, places = Path(os.path.relpath(folder, root)), (folder, *folder.parents)
        splits = [split for place in places for split in listed.get(place, ())]
        _, named, holds, _ = pairing.folder_of(root, folder / "image")
        nearby = holds == "images" or (holds is None and (splits or folders.intersection(places)))
        return name, splits, None if listed else named, bool(nearby) or folder in folders

    for image in pictures:
        folder, splits, by_folder, is_data = about(image.parent)
        splits = list(dict.fromkeys([*listed.get(image, ()), *splits]))
        if image not in labels and (image in index.doubtful or not (is_data or image in listed)):
            continue
        if image not in labels and (other := _other_labels(image)):
            advice = f"Save it as YOLO, or {image.name} is left out."
            collector.note(other, "Skipped label files in another format", advice)
            continue
        name = f"{folder}/{image.name}".removeprefix("./")
        annotation = ImageAnnotation(name, image, None, splits or [by_folder or UNSPLIT])
        collector.annotations.append(annotation)
        with contextlib.suppress(UnreadableError):  # Data validation reports and skips it later.
            annotation.size = images.size(image)
        if label := labels.get(image):
            yolo_lines.add(collector, annotation, label, names_for(label.parent), pose)
    # A split without any label file would score 0.
    with_labels = {split for x in collector.annotations if x.path in labels for split in x.splits}
    for annotation in collector.annotations:
        annotation.splits = [split for split in annotation.splits if split in with_labels]
        if annotation.splits and annotation.path not in labels:
            advice = f"If it has objects, add {annotation.path.stem}.txt."
            collector.note(annotation.path, BACKGROUND, advice)
    collector.annotations = [x for x in collector.annotations if x.splits]
    collector.note_unpaired(index, "labels for it")
    return collector


def _other_labels(image: Path) -> Path | None:
    """LabelImg switches formats with one click, and such an image is no background."""
    beside = (image.with_suffix(suffix) for suffix in (".xml", ".json"))
    marks = re.compile(rb'<object>|"label"')
    return next((x for x in beside if os.path.isfile(x) and marks.search(files.head(x))), None)


def _listed(
    root: Path, configs: Sequence[YoloConfig], collector: Collector
) -> dict[Path, list[str]]:
    """The splits of the folders and images that the YAML files or Darknet's lists name."""
    for config in configs:
        for split, entry, path in config.entries():
            if path is None:
                advice = f"`{split}: {entry}` was not found. Mend or delete it."
                collector.note(config.file, "Skipped paths in the YAML that lead nowhere", advice)
    listed = {place: splits for config in configs for place, splits in config.splits().items()}
    return listed or yolo_config.darknet_lists(root).splits()


def _names(
    lists: Sequence[Path], configs: Sequence[YoloConfig], collector: Collector, folder: Path
) -> dict[int, str]:
    """The class names for a folder of labels. LabelImg keeps a list in each, in any order."""
    owners = [x for x in configs if Path(os.path.abspath(x.base)) in (folder, *folder.parents)]
    own_list = any(x.parent in (folder, folder.parent) for x in lists)
    if len(configs) > 1 and not owners and not own_list:
        owners = list(configs)
        if any(x.names() != configs[0].names() for x in configs):
            message = (
                f"{configs[0].file} and {configs[1].file} could both name the classes of {folder}."
            )
            raise DataError(f"{message} Give one of them as data.path.", file=configs[0].file)
    config = next(iter(owners or (() if own_list else configs)), None)
    names = config.names() if config else {}
    if lists and not names:
        names = image_lists.class_names(files.nearest(folder / "labels", lists))
    for number, name in names.items():
        taken = collector.classes.values()
        collector.classes.setdefault(name, max(taken) + 1 if number in taken else number)
    if len(set(names.values())) < len(names):
        source = config.file if config else folder
        collector.note(source, "Merged classes that share a name", "To part them, rename one.")
    return names


class _Line(NamedTuple):
    """An object, in shares of its image."""

    label: int
    points: np.ndarray  # [n, 2]: a polygon, or the two corners of a box.
    keypoints: np.ndarray  # [P, 3]

    def text(self, as_polygon: bool) -> str:
        points = self.points
        if len(points) == 2 and as_polygon:
            points = outlines.corners(points.ravel().tolist())
        elif len(points) == 2:
            points = np.array([points.mean(0), points[1] - points[0]])
        numbers = (f"{x:.12g}" for x in (*points.ravel(), *self.keypoints.ravel()))
        return f"{self.label} {' '.join(numbers)}\n"


class YoloWriter(labelled.Writer):
    """If any object has an outline, all are polygons, as ultralytics accepts no mixture.

    So rotated boxes are its oriented boxes. With keypoints, all are boxes.
    """

    takes_keypoints = True

    def __init__(
        self, root: Path, classes: Sequence[Category], skeleton: Skeleton | None = None
    ) -> None:
        super().__init__(root, classes, skeleton)
        self._stems: set[tuple[str, str]] = set()
        self._objects: dict[tuple[str, PurePosixPath], list[_Line]] = {}  # By split and image.

    def add(self, split: str, name: str, image: bytes, labels: labelled.Labels) -> None:
        """Folders become part of the name: importers miss or mismatch what lies deeper."""
        first = flat = PurePosixPath(name.replace("/", "_"))
        number = 1
        while (split, flat.stem.lower()) in self._stems:
            flat = first.with_stem(f"{first.stem}_{(number := number + 1)}")
        self._stems.add((split, flat.stem.lower()))
        super().add(split, str(flat), image, labels)

    def add_labels(self, split: str, name: PurePosixPath, labels: labelled.Labels) -> None:
        objects, kept = labels.objects, []
        for index in np.flatnonzero(~objects.crowd).tolist():
            points, outline = objects.boxes[index].reshape(2, 2), labels.outlines[index]
            keypoints = np.zeros((0, 3))
            if self.skeleton and objects.keypoints is not None:
                keypoints = objects.keypoints[index] / (*labels.size[::-1], 1)
                self.lose("Outlines became boxes", bool(outline))
            elif len(parts := outlines.polygons(outline) or []) == 1:
                points = parts[0]
            elif outline:
                points = tracing.polygon_of(outlines.to_mask(outline, labels.size, name))
            if len(points):  # ultralytics drops an image with any coordinate outside it.
                shares = points / labels.size[::-1]
                kept.append(_Line(objects.labels[index], shares.clip(0, 1), keypoints))
                if objects.corners is not None:
                    self.lose(
                        "Rotated boxes had corners moved into the image",
                        (shares != kept[-1].points).any(),
                    )
        self.lose("Crowds and areas to ignore were left out", objects.crowd.sum())
        self.lose("Objects lost their mark as difficult", objects.difficult.sum())
        self._objects[split, name] = kept

    def finish(self) -> None:
        boxes = [len(line.points) == 2 for lines in self._objects.values() for line in lines]
        if as_polygons := not all(boxes):
            self.lose("Boxes without an outline became polygons of four corners", sum(boxes))
        for (split, name), objects in self._objects.items():
            lines = [line.text(as_polygons) for line in objects]
            files.write(self.root / "labels" / split / name.with_suffix(".txt"), "".join(lines))
        splits = list(dict.fromkeys(split for split, _ in self._objects))
        train = next((x for x in ("train", "trainval", UNSPLIT) if x in splits), splits[0])
        val = next((x for x in ("val", "test") if x in splits), train)
        if val == train:
            self.remarks.append(
                "ultralytics needs a `val` in data.yaml, so it names the training images. "
                "Foveal holds out its own."
            )
        folders = {"train": train, "val": val} | (
            {"test": "test"} if "val" in splits and "test" in splits else {}
        )
        config: dict[str, object] = {key: f"images/{split}" for key, split in folders.items()}
        config["names"] = dict(enumerate(category.name for category in self.classes))
        if self.skeleton:
            names, flip_idx, _ = self.skeleton
            config["kpt_shape"] = [len(names), 3]
            config["kpt_names"] = {label: list(names) for label in range(len(self.classes))}
            config |= {"flip_idx": list(flip_idx)} if flip_idx else {}
        text = _NUMBERING + yaml.safe_dump(config, allow_unicode=True)
        files.write(self.root / "data.yaml", text)
        files.write(self.root / "classes.txt", "".join(f"{x.name}\n" for x in self.classes))
