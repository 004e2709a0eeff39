"""CVAT's own XML, "for images" or "for video": one file of shapes for many images."""

import collections
import math
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from input_pipelines.dataset import UNSPLIT, Dataset, split_named_in
from input_pipelines.disk import files, limits
from input_pipelines.errors import DataError, parsing
from input_pipelines.formats import split_names
from input_pipelines.formats.objects import outlines, point_marks, records, shapes
from input_pipelines.formats.objects.collector import (
    Collector,
    ImageAnnotation,
    NamedPoints,
    Points,
)
from input_pipelines.formats.objects.point_marks import Mark
from input_pipelines.formats.objects.shapes import Shape
from input_pipelines.formats.objects.table import AnnotationTable
from input_pipelines.formats.pairing import ImageIndex, folder_of

_ROOT_TAG = re.compile(rb"<annotations[\s>]")


class _Frame(NamedTuple):
    name: str
    subset: str
    size: tuple[int, int] | None
    drawn: list[tuple[str, Element]]  # Each shape with its label.


def read(path: Path, masks: bool = False, points: Points = None) -> Dataset | None:
    root, nearby = (path.parent, [path]) if path.is_file() else (path, files.near(path, [".xml"]))
    xml_files = [x for x in nearby if x.suffix.lower() == ".xml"]
    if not (labels := [x for x in xml_files if _ROOT_TAG.search(files.head(x))]):
        return None
    found = files.find_files(root, files.IMAGE_SUFFIXES)
    table = AnnotationTable.cached(
        path, labels + found, lambda: _collect(root, labels, found, points), points
    )
    return records.dataset_of(path, "CVAT", table, masks)


def _collect(root: Path, labels: list[Path], found: list[Path], points: Points) -> Collector:
    collector, index, owners = (
        Collector(points),
        ImageIndex(root, found, labels),
        dict[Path, Path](),
    )
    for file in labels:
        xml, present = files.read_xml(file, limits.ANNOTATION_BYTES), set(found)
        with collector.deferring_errors(file), parsing(file, "CVAT"):
            for tag in xml.findall("tag"):  # A video's belong to no image element.
                advice = f"frame {tag.get('frame')}: to learn it, export as ImageNet."
                collector.note(file, shapes.TAGS, advice)
            for frame in _frames(xml):
                if (image := _image_of(file, frame, present, index)) is None:
                    continue
                if image in owners:
                    message = f"{image} is listed twice, in {owners[image]} and {file}."
                    raise DataError(f"{message} Give one file as data.path.", file=file)
                owners[image], name = file, image.relative_to(root)
                split = split_named_in(frame.subset) or folder_of(root, image).split
                split = split or split_names.of_labels(root, file) or UNSPLIT
                annotation = ImageAnnotation(name.as_posix(), image, frame.size, [split])
                in_order = sorted(frame.drawn, key=lambda x: int(x[1].get("z_order") or 0))
                drawn = [_shape(*pair, frame.name, collector, file) for pair in in_order]
                outlined = point_marks.attached(drawn, frame.size, collector, file)
                shapes.add(collector, annotation, outlined, file)
                collector.annotations.append(annotation)
    collector.note_unpaired(index, "shapes for it")
    return collector


def _frames(xml: Element) -> Iterator[_Frame]:
    for image in xml.findall("image"):
        size = files.declared_size(image.get("width"), image.get("height"))
        drawn = [(shape.attrib["label"], shape) for shape in image]
        yield _Frame(image.attrib["name"], image.get("subset", ""), size, drawn)
    by_frame: dict[tuple[str, int], list[tuple[str, Element]]] = collections.defaultdict(list)
    for track in xml.findall("track"):
        for shape in track:
            visible = by_frame[track.get("subset", ""), int(shape.attrib["frame"])]
            shape.set("group_id", track.get("group_id", "0"))
            if shape.get("outside") != "1":
                visible.append((track.attrib["label"], shape))
    for (subset, number), drawn in sorted(by_frame.items()):
        yield _Frame(f"frame_{number:06}", subset, None, drawn)


def _image_of(file: Path, frame: _Frame, present: set[Path], index: ImageIndex) -> Path | None:
    name = PurePosixPath(frame.name.replace("\\", "/"))
    for folder in (f"images/{frame.subset}", "images", ""):
        if (image := file.parent / folder / name) in present:
            return image
    # A video's frames are named without their suffix. `val.xml` means the images in `val/`.
    given = f"{frame.subset or file.stem}/{name}"
    return index.find_listed(file, [name.stem, name.name], given)


def _shape(
    label: str, xml: Element, image: str, collector: Collector, file: Path
) -> Shape | Mark | None:
    def numbers(*names: str) -> list[float]:
        return [float(xml.attrib[name]) for name in names]

    label, place = files.class_name(label, file), f"{image}, a {xml.tag} of {label}"
    group = None if xml.get("group_id", "0") == "0" else xml.get("group_id")
    collector.skipped_fields.update(x.get("name", "attribute") for x in xml.findall("attribute"))
    if xml.tag == "skeleton":
        parts = xml.findall("points")
        names = tuple(files.class_name(part.attrib["label"], file) for part in parts)
        values = np.reshape([(*_places(x)[0], _visibility(x)) for x in parts], (-1, 3))
        return Mark(label, place, NamedPoints(names, values), group)
    if xml.tag == "points":
        return Mark.of(label, place, _places(xml), _visibility(xml) == 1, group)
    if xml.get("occluded") == "1":
        collector.skipped_fields.add("occluded")
    turn, outline = math.radians(float(xml.get("rotation") or 0)), b""
    if xml.tag == "box":
        box = numbers("xtl", "ytl", "xbr", "ybr")
        # Grouped boxes are related objects, and not the parts of one.
        if not turn:
            return Shape(label, place, box, group=group, is_whole=True)
        outline = outlines.of_polygons([outlines.corners(box, turn)])
        return Shape.of(label, place, outline, group)._replace(is_whole=True)
    if xml.tag == "polygon":
        outline = outlines.of_polygons([_places(xml)])
    elif xml.tag == "ellipse":
        rim = outlines.ellipse(numbers("cx", "cy"), numbers("rx", "ry"), turn)
        outline = outlines.of_polygons([rim])
    elif xml.tag == "mask":
        left, top, width, height = map(int, numbers("left", "top", "width", "height"))
        runs = list(map(int, xml.attrib["rle"].split(",")))
        if sum(runs) != width * height or sum(runs) > limits.PIXELS:
            raise DataError(f"{file}, {place}: the run lengths do not fit its size.", file=file)
        bits = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
        outline = outlines.of_bitmap(bits.reshape(height, width), left, top)
    if xml.tag == "tag":
        collector.note(file, shapes.TAGS, f"{place}: to learn it, export as ImageNet.")
    elif not outline:
        collector.note(file, shapes.NO_AREA, f"{place}: draw it as a polygon.")
    return Shape.of(label, place, outline, group) if outline else None


def _places(xml: Element) -> np.ndarray:
    return np.array(re.split("[,;]", xml.attrib["points"]), np.float64).reshape(-1, 2)


def _visibility(xml: Element) -> int:
    if xml.get("outside") == "1":
        return 0
    return 1 if xml.get("occluded") == "1" else 2
