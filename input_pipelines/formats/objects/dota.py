"""DOTA: a text file per image, with four corners in pixels and a class on each line."""

import contextlib
import re
from pathlib import Path, PurePosixPath

import numpy as np

from input_pipelines.dataset import UNSPLIT, Dataset
from input_pipelines.disk import files, images
from input_pipelines.errors import DataError, UnreadableError
from input_pipelines.formats import labelled
from input_pipelines.formats.objects import outlines, quadrilaterals, records
from input_pipelines.formats.objects.collector import (
    Collector,
    ImageAnnotation,
    ObjectAnnotation,
    Points,
)
from input_pipelines.formats.objects.table import AnnotationTable
from input_pipelines.formats.pairing import ImageIndex, folder_of

FORMAT = "DOTA"
_FIRST_LINE = re.compile(rb"\W*?(\w+:[^\n]*\n\s*)*(-?[\d.]+(e[-+]?\d+)?[ \t]+){8}([^-\s.])")
# A class may have spaces. The flag after it is 1 for a difficult object, and 2 for a cut one.
_LINE = re.compile(r"((?:\S+\s+){8})(.+?)(?:\s+([012]))?")
_HEADER = re.compile(r"\w+:")  # Such as `gsd:0.15`.


def read(root: Path, masks: bool = False, points: Points = None) -> Dataset | None:
    texts = files.find_files(root, [".txt"])
    folders = {file.parent for file in texts if _is_dota(file)}
    if not folders:
        return None
    pictures = files.find_files(root, files.IMAGE_SUFFIXES)
    stems = {image.stem for image in pictures}
    labels = [x for x in texts if x.parent in folders and (x.stem in stems or _is_dota(x))]
    table = AnnotationTable.cached(
        root, labels + pictures, lambda: _collect(root, labels, pictures, points), FORMAT, points
    )
    return records.dataset_of(root, FORMAT, table, masks)


def _is_dota(file: Path) -> bool:
    """A class that is a number could be YOLO's last coordinate, so its folder must tell."""
    match = _FIRST_LINE.match(files.head(file))
    return bool(match and (not match[4].isdigit() or file.parent.name.lower() == "labeltxt"))


def _collect(root: Path, labels: list[Path], pictures: list[Path], points: Points) -> Collector:
    collector, index = Collector(points), ImageIndex(root, pictures, labels)
    for file, image in index.one_label_each({x: index.find(x, [x.stem]) for x in labels}).items():
        split = folder_of(root, image).split or folder_of(root, file).split or UNSPLIT
        annotation = ImageAnnotation(image.relative_to(root).as_posix(), image, None, [split])
        with contextlib.suppress(UnreadableError):  # Data validation reports and skips it later.
            annotation.size = images.size(image)
        collector.annotations.append(annotation)
        for number, line in enumerate(files.read_lines(file), start=1):
            if line and not _HEADER.match(line):
                with collector.deferring_errors(file):
                    collector.add(annotation, _item(line, file, number), file, f"line {number}")
    collector.note_unpaired(index, "labels for it")
    return collector


def _item(line: str, file: Path, number: int) -> ObjectAnnotation:
    if match := _LINE.fullmatch(line):
        with contextlib.suppress(ValueError):
            corners = np.array(match[1].split(), np.float64).reshape(4, 2)
            box = (*corners.min(0).tolist(), *corners.max(0).tolist())
            name, difficult = files.tidy_name(match[2]), match[3] in ("1", "2")
            return ObjectAnnotation(name, box, outlines.of_polygons([corners]), difficult=difficult)
    message = f"{file}, line {number}: expected eight numbers for four corners, and a class"
    raise DataError(f"{message}, and found {line[:60]!r}.", file=file)


class DotaWriter(labelled.Writer):
    image_folder = "{split}/images"

    def add_labels(self, split: str, name: PurePosixPath, labels: labelled.Labels) -> None:
        objects, lines = labels.objects, []
        rows = zip(
            objects.boxes,
            objects.labels,
            labels.outlines,
            objects.crowd | objects.difficult,
            strict=True,
        )
        for box, label, outline, difficult in rows:
            corners = quadrilaterals.corners_of(
                outline, box, (labels.size[1], labels.size[0]), name
            )
            words = self.classes[label].name.split()
            numbers = " ".join(f"{x:.10g}" for x in corners.ravel())
            lines.append(f"{numbers} {'-'.join(words)} {int(difficult)}\n")
            self.lose("Objects have hyphens for the spaces in their class's name", len(words) > 1)
            self.lose(
                "Outlines became rotated boxes",
                bool(outline) and outlines.quadrilateral(outline) is None,
            )
        self.lose("Crowds became objects marked as difficult", objects.crowd.sum())
        files.write(self.root / split / "labelTxt" / name.with_suffix(".txt"), "".join(lines))
