"""Pascal VOC boxes: one XML file per image, in `Annotations/` or beside the images."""

import collections
import re
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from input_pipelines.dataset import UNSPLIT, Dataset, split_named_in
from input_pipelines.disk import files, limits
from input_pipelines.errors import DataError
from input_pipelines.formats.objects import records
from input_pipelines.formats.objects.collector import Collector, ImageAnnotation, ObjectAnnotation
from input_pipelines.formats.objects.table import AnnotationTable


def read(root: Path, masks: bool = False) -> Dataset | None:
    found = files.find_files(root, [".xml", ".txt", *files.IMAGE_SUFFIXES])
    labels = [x for x in found if x.suffix.lower() == ".xml" and b"<annotation" in files.head(x)]
    # CVAT's own format is one file of `<annotations>`.
    if all(b"<annotations" in files.head(label) for label in labels):
        return None
    table = AnnotationTable.cached(root, found, lambda: _collect(root, found))
    return records.dataset_of(root, "Pascal VOC", table, masks)


def _collect(root: Path, found: list[Path]) -> Collector:
    collector, annotations, images = Collector(), {}, collections.defaultdict(list)
    # VOC's own masks share the images' names, but are PNGs.
    for image in sorted(found, key=lambda path: path.suffix.lower() == ".png"):
        if image.suffix.lower() in files.IMAGE_SUFFIXES:
            images[image.stem].append(image)
    for path in (path for path in found if path.suffix.lower() == ".xml"):
        with collector.deferring_errors(path):
            if (xml := _parse(path)).tag == "annotation":
                annotations[path] = _annotation(collector, root, path, xml, images[path.stem])
    if listed := _listed_splits(list(annotations), collector):
        for path, annotation in annotations.items():
            annotation.splits = listed.get(path, [UNSPLIT])
    collector.annotations = [x for path, x in annotations.items() if x.path != path]
    collector.note_unlabelled((x for alike in images.values() for x in alike), "labels for it")
    return collector


def _annotation(
    collector: Collector, root: Path, path: Path, xml: Element, candidates: list[Path]
) -> ImageAnnotation:
    """Parses one XML file. If it has no image, the result's `path` is the XML file's own."""

    def split_of(file: Path) -> str | None:
        return split_named_in(*file.relative_to(root).parent.parts)

    # Splits often number their files alike.
    own = [x for x in candidates if not split_of(path) or split_of(x) in (None, split_of(path))]
    image = files.nearest(path, own or [path])
    size = files.declared_size(*map(xml.findtext, ("size/width", "size/height")))
    split = split_of(image) or split_of(path) or UNSPLIT
    annotation = ImageAnnotation(image.relative_to(root).as_posix(), image, size, [split])
    for number, item in enumerate(xml.findall("object"), start=1):
        _add(collector, annotation, item, path, f"object {number}")
    if not own:
        collector.note(path, "Skipped labels without an image", f"Add {path.stem}.jpg or the like.")
    return annotation


def _parse(path: Path) -> Element:
    try:
        data = files.read_at_most(path, limits.SMALL_FILE_BYTES).lstrip()
        # The parser knows few of the encodings that a file can declare.
        declared = re.match(rb"""<\?xml[^>]*encoding=["']([\w-]+)""", data)
        return ElementTree.fromstring(data.decode(declared[1].decode()) if declared else data)
    except DefusedXmlException as error:
        message = f"{path} declares XML entities, which are never expanded."
        raise DataError(message, file=path) from error
    except DataError:
        raise
    except (ParseError, ValueError, LookupError) as error:
        raise DataError(f"{path} is not valid XML: {error}.", file=path) from error


def _add(
    collector: Collector, annotation: ImageAnnotation, item: Element, path: Path, place: str
) -> None:
    if not (name := item.findtext("name", "").strip()):
        raise DataError(f"{path}: {place} has no <name>.", file=path)
    texts = [item.findtext(f"bndbox/{tag}", "") for tag in ("xmin", "ymin", "xmax", "ymax")]
    try:
        x0, y0, x1, y1 = map(float, texts)
    except ValueError as error:
        message = f"{path}: the <bndbox> of {place} needs four numbers, and has {texts}."
        raise DataError(message, file=path) from error
    # VOC counts pixels from 1 and includes both ends. Equal ends stay an empty box.
    box = (x0 - (x0 < x1), y0 - (y0 < y1), x1 - (x1 < x0), y1 - (y1 < y0))
    difficult = item.findtext("difficult", "").strip().lower() in ("1", "true")
    collector.add(annotation, ObjectAnnotation(name, box, difficult=difficult), path, place)


def _listed_splits(labels: list[Path], collector: Collector) -> dict[Path, list[str]]:
    splits: dict[Path, list[str]] = collections.defaultdict(list)
    by_set: dict[Path, dict[str, Path]] = collections.defaultdict(dict)
    for path in labels:
        top = next((x for x in path.parents[:3] if x.name.lower() == "annotations"), path.parent)
        name = path.relative_to(top).with_suffix("").as_posix()
        by_set[top.parent] |= {path.stem: path, name: path}
    for folder, by_stem in by_set.items():
        for listing in files.find_files(files.child(folder, "ImageSets/Main"), [".txt"]):
            split = split_named_in(listing.stem)
            if split is None or "_" in listing.stem:  # `cat_train.txt` is for classification.
                continue
            for number, line in enumerate(files.read_lines(listing), start=1):
                if label := by_stem.get(line) or by_stem.get(Path(line.replace("\\", "/")).stem):
                    splits[label].append(split)
                elif line:
                    advice = f"line {number}: add {line}.xml, or delete the line."
                    collector.note(listing, "Skipped listed images without labels", advice)
    return splits
