"""Pascal VOC: one XML file per image, in `Annotations/` or beside the images."""

import collections
import math
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from input_pipelines.dataset import UNSPLIT, Category, Dataset, split_named_in
from input_pipelines.disk import files
from input_pipelines.errors import DataError, parsing
from input_pipelines.formats import labelled
from input_pipelines.formats.objects import outlines, records, shapes
from input_pipelines.formats.objects.collector import (
    Collector,
    ImageAnnotation,
    ObjectAnnotation,
    Points,
)
from input_pipelines.formats.objects.table import AnnotationTable
from input_pipelines.formats.pairing import ImageIndex, folder_of
from input_pipelines.skeleton import Skeleton

_ROOT_TAG = re.compile(rb"<annotation[\s>/]")
_SIDES = ("xmin", "ymin", "xmax", "ymax")
_MAX_RADIANS = 6.3  # A whole turn, rounded up.


def read(root: Path, masks: bool = False, points: Points = None) -> Dataset | None:
    if not any(_ROOT_TAG.search(files.head(x)) for x in files.find_files(root, [".xml"])):
        return None
    found = files.find_files(root, [".xml", ".txt", *files.IMAGE_SUFFIXES])
    table = AnnotationTable.cached(
        root, found, lambda: _collect(root, found, masks, points), masks, points
    )
    return records.dataset_of(root, "Pascal VOC", table, masks)


def _collect(root: Path, found: list[Path], masks: bool, points: Points) -> Collector:
    labels = [path for path in found if path.suffix.lower() == ".xml"]
    collector, index, annotations = (
        Collector(points),
        ImageIndex(root, files.images_in(found), labels),
        {},
    )
    for path in labels:
        with collector.deferring_errors(path), parsing(path, "Pascal VOC"):
            if (xml := files.read_xml(path)).tag == "annotation":
                annotations[path] = _annotation(collector, root, path, xml, index, masks)
            else:
                files.forget(path)
    if listed := _listed_splits(list(annotations), collector):
        for path, annotation in annotations.items():
            annotation.splits = listed.get(path, [UNSPLIT])
    kept = index.one_label_each({path: x.path for path, x in annotations.items() if x.path != path})
    collector.annotations = [x for path, x in annotations.items() if path in kept]
    collector.note_unpaired(index, "labels for it")
    return collector


def _annotation(
    collector: Collector, root: Path, path: Path, xml: Element, index: ImageIndex, masks: bool
) -> ImageAnnotation:
    """Parses one XML file. If it has no image, the result's `path` is the XML file's own."""
    name = PurePosixPath(xml.findtext("filename", "").strip().replace("\\", "/")).name
    image = index.find(path, [path.stem, Path(path.stem).stem], name) or path
    size = files.declared_size(*map(xml.findtext, ("size/width", "size/height")))
    split = folder_of(root, image).split or folder_of(root, path).split or UNSPLIT
    annotation = ImageAnnotation(image.relative_to(root).as_posix(), image, size, [split])
    for number, item in enumerate(xml.findall("object"), start=1):
        place = f"object {number}"
        flags = [tag for tag in ("truncated", "occluded") if item.findtext(tag, "").strip() == "1"]
        attributes = (x.text or "" for x in item.findall("attributes/attribute/name"))
        collector.skipped_fields.update(flags, set(attributes) - {"rotation", ""})
        if item.find("part") is not None:
            collector.note(path, "Skipped the parts of objects", f"{place}: nothing to do.")
        if item.findtext("deleted", "").strip() == "1":
            collector.note(path, "Skipped objects marked as deleted", f"{place}: nothing to do.")
        elif (found := _object(item, path, place)) is None:
            collector.note(path, shapes.NO_AREA, f"{place}: draw it as a box.")
        else:
            if masks and not found.outline and found.corners is not None:
                found = found._replace(outline=outlines.of_polygons([found.corners]))
            collector.add(annotation, found, path, place)
    if not masks:  # A stored run knows its boxes by a checksum without the outlines.
        annotation.items = [item._replace(outline=b"") for item in annotation.items]
    return annotation


def _object(item: Element, path: Path, place: str) -> ObjectAnnotation | None:
    if not (name := files.tidy_name(item.findtext("name", ""))):
        raise DataError(f"{path}: {place} has no <name>.", file=path)
    difficult = item.findtext("difficult", "").strip().lower() in ("1", "true")
    # Roboflow numbers a polygon's corners, and the LabelMe of the web has a <pt> for each.
    corners = [x.text for x in item.findall("polygon//*") if re.fullmatch(r"[xy]\d*", x.tag)]
    outline = outlines.of_polygons([corners])
    if (turned := item.find("robndbox")) is not None:  # roLabelImg's.
        x, y, w, h, angle = (float(turned.findtext(k, "")) for k in ("cx", "cy", "w", "h", "angle"))
        if abs(angle) > _MAX_RADIANS:
            message = f"{path}: the <angle> of {place} is {angle:g}, which seems to be in degrees."
            raise DataError(f"{message} roLabelImg's are radians: convert them all.", file=path)
        upright = x - w / 2, y - h / 2, x + w / 2, y + h / 2
        outline = outlines.of_polygons([outlines.corners(upright, angle)])
    if item.find("bndbox") is None and item.find("segm") is not None:
        message = f"{path} is LabelMe 3's XML with masks, which Foveal does not read."
        raise DataError(f"{message} Export it as COCO JSON or as CVAT for images.", file=path)
    if item.find("bndbox") is None and (outline or corners):
        box = outlines.bounds(outline) if outline else None
        return ObjectAnnotation(name, box, outline, difficult=difficult) if box else None
    texts = [item.findtext(f"bndbox/{tag}", "") for tag in _SIDES]
    try:
        x0, y0, x1, y1 = map(float, texts)
    except ValueError as error:
        message = f"{path}: the <bndbox> of {place} needs four numbers, and has {texts}."
        raise DataError(message, file=path) from error
    # VOC counts pixels from 1 and includes both ends. Equal ends stay an empty box.
    box = (x0 - (x0 < x1), y0 - (y0 < y1), x1 - (x1 < x0), y1 - (y1 < y0))
    points = None
    if degrees := float(item.findtext("attributes/attribute[name='rotation']/value") or 0):
        points = outlines.corners(box, math.radians(degrees))  # CVAT's.
        box = (*points.min(0).tolist(), *points.max(0).tolist())
    return ObjectAnnotation(name, box, outline, difficult=difficult, corners=points)


def _listed_splits(labels: list[Path], collector: Collector) -> dict[Path, list[str]]:
    splits: dict[Path, list[str]] = collections.defaultdict(list)
    by_set: dict[Path, dict[str, list[Path]]] = collections.defaultdict(dict)
    for path in labels:
        top = next((x for x in path.parents[:3] if x.name.lower() == "annotations"), path.parent)
        for name in {path.stem, path.relative_to(top).with_suffix("").as_posix()}:
            by_set[top.parent].setdefault(name, []).append(path)
    for folder, by_name in by_set.items():
        for listing in files.find_files(files.child(folder, "ImageSets/Main"), [".txt"]):
            split = UNSPLIT if listing.stem == UNSPLIT else split_named_in(listing.stem)
            if split is None or "_" in listing.stem:  # `cat_train.txt` is for classification.
                continue
            for number, line in enumerate(files.read_lines(listing), start=1):
                alike = by_name.get(line) or by_name.get(Path(line.replace("\\", "/")).stem, [])
                alike = [x for x in alike if split_named_in(x.parent.name) == split] or alike
                if len(alike) > 1:
                    message = f"{listing}, line {number} fits both {alike[0]} and {alike[1]}."
                    raise DataError(f"{message} List it with its folder.", file=listing)
                if alike:
                    splits[alike[0]].append(split)
                elif line:
                    advice = f"line {number}: add {line}.xml, or delete the line."
                    collector.note(listing, "Skipped listed images without labels", advice)
    return splits


class VocWriter(labelled.Writer):
    image_folder = "JPEGImages/{split}"

    def __init__(
        self, root: Path, classes: Sequence[Category], skeleton: Skeleton | None = None
    ) -> None:
        super().__init__(root, classes, skeleton)
        self._listed: dict[str, list[str]] = collections.defaultdict(list)

    def add_labels(self, split: str, name: PurePosixPath, labels: labelled.Labels) -> None:
        objects, (height, width) = labels.objects, labels.size
        # CVAT and Datumaro look for `filename` in JPEGImages.
        xml = _element("annotation", folder="JPEGImages", filename=f"{split}/{name}")
        xml.append(_element("size", width=width, height=height, depth=3))
        rows = zip(objects.boxes, objects.labels, objects.crowd | objects.difficult, strict=True)
        for box, label, difficult in rows:
            item = _element("object", name=self.classes[label].name, difficult=int(difficult))
            first = np.minimum(box[:2] + 1, box[2:] - 1e-3)  # Equal ends would be an empty box.
            sides = (f"{x:.10g}" for x in (*first, *box[2:]))
            item.append(_element("bndbox", **dict(zip(_SIDES, sides, strict=True))))
            xml.append(item)
        self.lose("Outlines became boxes", sum(map(bool, labels.outlines)))
        self.lose("Crowds became objects marked as difficult", objects.crowd.sum())
        ElementTree.indent(xml)
        file = self.root / "Annotations" / split / name.with_suffix(".xml")
        files.write(file, ElementTree.tostring(xml, "utf-8"))
        self._listed[split].append(f"{split}/{name.with_suffix('')}\n")

    def finish(self) -> None:
        for split, lines in self._listed.items():
            files.write(self.root / "ImageSets/Main" / f"{split}.txt", "".join(lines))
        # Without this file, CVAT and Datumaro accept only Pascal VOC's own classes.
        files.write(self.root / "labelmap.txt", "".join(f"{x.name}:::\n" for x in self.classes))


def _element(tag: str, **children: object) -> Element:
    element = Element(tag)
    for name, value in children.items():
        ElementTree.SubElement(element, name).text = str(value)
    return element
