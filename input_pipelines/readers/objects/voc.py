"""Pascal VOC boxes: one XML file per image, in `Annotations/` or beside the images."""

import collections
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from input_pipelines.dataset import UNSPLIT, Dataset, split_named_in
from input_pipelines.disk import files, limits
from input_pipelines.errors import DataError
from input_pipelines.readers.objects import records
from input_pipelines.readers.objects.collector import Collector, Item, Sheet
from input_pipelines.readers.objects.table import Table


def read(root: Path, masks: bool = False) -> Dataset | None:
    found = files.find_files(root, [".xml", ".txt", *files.IMAGE_SUFFIXES])
    labels = [x for x in found if x.suffix.lower() == ".xml" and b"<annotation" in files.head(x)]
    # CVAT's own format is one file of `<annotations>`.
    if all(b"<annotations" in files.head(label) for label in labels):
        return None
    table = Table.cached(root, found, lambda: _collect(root, found))
    return records.dataset_of(root, "Pascal VOC", table, masks)


def _collect(root: Path, found: list[Path]) -> Collector:
    collector, sheets, images = Collector(), {}, collections.defaultdict(list)
    # VOC's own masks share the images' names, but are PNGs.
    for image in sorted(found, key=lambda path: path.suffix.lower() == ".png"):
        if image.suffix.lower() in files.IMAGE_SUFFIXES:
            images[image.stem].append(image)
    for path in (path for path in found if path.suffix.lower() == ".xml"):
        if (annotation := _parse(path)).tag != "annotation":
            continue
        size = files.declared_size(*map(annotation.findtext, ("size/width", "size/height")))
        image = files.nearest(path, images[path.stem] or [path])
        name = image.relative_to(root)
        sheets[path] = Sheet(
            name.as_posix(), image, size, [split_named_in(*name.parent.parts) or UNSPLIT]
        )
        for number, item in enumerate(annotation.findall("object"), start=1):
            _add(collector, sheets[path], item, path, f"object {number}")
        if image == path:
            collector.note(
                path, "Skipped labels without an image", f"Add {path.stem}.jpg or the like."
            )
    if listed := _listed_splits(list(sheets), collector):
        for path, sheet in sheets.items():
            sheet.splits = listed.get(path, [UNSPLIT])
    collector.sheets = [sheet for path, sheet in sheets.items() if sheet.path != path]
    return collector


def _parse(path: Path) -> Element:
    try:
        return ElementTree.fromstring(files.read_at_most(path, limits.SMALL_FILE_BYTES).lstrip())
    except DefusedXmlException as error:
        raise DataError(f"{path} declares XML entities, which are never expanded.") from error
    except DataError:
        raise
    except (ParseError, ValueError, LookupError) as error:
        raise DataError(f"{path} is not valid XML: {error}.") from error


def _add(collector: Collector, sheet: Sheet, item: Element, path: Path, place: str) -> None:
    if not (name := item.findtext("name", "").strip()):
        raise DataError(f"{path}: {place} has no <name>.")
    texts = [item.findtext(f"bndbox/{tag}", "") for tag in ("xmin", "ymin", "xmax", "ymax")]
    try:
        x0, y0, x1, y1 = map(float, texts)
    except ValueError as error:
        raise DataError(
            f"{path}: the <bndbox> of {place} needs four numbers, and has {texts}."
        ) from error
    # VOC counts pixels from 1 and includes both ends. Equal ends are a slip of the mouse.
    box = (x0 - (x0 < x1), y0 - (y0 < y1), x1 - (x1 < x0), y1 - (y1 < y0))
    difficult = item.findtext("difficult", "").strip().lower() in ("1", "true")
    collector.add(sheet, Item(name, box, difficult=difficult), path, place)


def _listed_splits(labels: list[Path], collector: Collector) -> dict[Path, list[str]]:
    splits: dict[Path, list[str]] = collections.defaultdict(list)
    for folder in sorted({path.parent for path in labels}):
        by_stem = {path.stem: path for path in labels if path.parent == folder}
        for listing in files.find_files(files.child(folder.parent, "ImageSets/Main"), [".txt"]):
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
