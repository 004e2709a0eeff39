"""Pascal VOC boxes: one XML file per image, in `Annotations/` or beside the images."""

import collections
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from input_pipelines import files
from input_pipelines.dataset import UNSPLIT, Dataset, numbered, split_named_in
from input_pipelines.errors import DataError
from input_pipelines.example import Objects
from input_pipelines.readers.boxes import BoxMender


class _Object(NamedTuple):
    name: str
    box: tuple[float, ...]
    difficult: bool


def read(root: Path) -> Dataset | None:
    mend = BoxMender()
    parsed, sizes = {}, {}
    for path in files.find_files(root, [".xml"]):
        if (annotation := _parse(path)).tag == "annotation":
            parsed[path] = _objects(annotation, path, mend)
            sizes[path] = files.declared_size(
                *map(annotation.findtext, ("size/width", "size/height"))
            )
    if not parsed:
        return None
    names = sorted({item.name for items in parsed.values() for item in items})
    labels = {name: label for label, name in enumerate(names)}
    images = collections.defaultdict(list)
    for image in files.find_files(root, files.IMAGE_SUFFIXES):
        images[image.stem].append(image)

    records = {}
    for path, items in parsed.items():
        image = _image_of(path, images[path.stem])
        objects = Objects.of(
            boxes=[item.box for item in items],
            labels=[labels[item.name] for item in items],
            difficult=[item.difficult for item in items],
        )
        name = image.relative_to(root).as_posix()
        records[path] = files.ImageRecord(name, image, objects, sizes[path])
    splits = _listed_splits(records) or _folder_splits(records)
    return Dataset(str(root), "Pascal VOC", numbered(names), dict(splits), mend.notes())


def _parse(path: Path) -> Element:
    try:
        return ElementTree.fromstring(files.read_bytes(path))
    except DefusedXmlException as error:
        raise DataError(f"{path} declares XML entities, which are never expanded.") from error
    except (ParseError, ValueError, LookupError) as error:
        raise DataError(f"{path} is not valid XML: {error}.") from error


def _objects(annotation: Element, path: Path, mend: BoxMender) -> list[_Object]:
    objects = []
    for number, item in enumerate(annotation.findall("object"), start=1):
        name = item.findtext("name", "").strip()
        if not name:
            raise DataError(f"{path}: object {number} has no <name>.")
        texts = [item.findtext(f"bndbox/{tag}", "") for tag in ("xmin", "ymin", "xmax", "ymax")]
        try:
            box = mend([float(text) for text in texts], path.name)
        except ValueError as error:
            raise DataError(
                f"{path}: the <bndbox> of object {number} needs four numbers, and has {texts}."
            ) from error
        if box is not None:
            difficult = item.findtext("difficult", "").strip().lower() in ("1", "true")
            # VOC counts pixels from 1 and includes both ends.
            objects.append(_Object(name, (box[0] - 1, box[1] - 1, box[2], box[3]), difficult))
    return objects


def _image_of(annotation: Path, namesakes: list[Path]) -> Path:
    """The namesake nearest to the XML file; VOC's own masks share the name but are PNGs."""
    if not namesakes:
        raise DataError(f"{annotation} has no image named {annotation.stem}.jpg, .png or the like.")

    def nearness(image: Path) -> tuple[int, bool]:
        return len(set(image.parent.parts) & set(annotation.parts)), image.suffix.lower() != ".png"

    return max(namesakes, key=nearness)


def _listed_splits(records: dict[Path, files.ImageRecord]) -> dict[str, list[files.ImageRecord]]:
    splits: dict[str, list[files.ImageRecord]] = collections.defaultdict(list)
    for folder in sorted({path.parent for path in records}):
        by_stem = {path.stem: record for path, record in records.items() if path.parent == folder}
        for listing in files.find_files(folder.parent / "ImageSets" / "Main", [".txt"]):
            split = split_named_in(listing.stem)
            if split is None or "_" in listing.stem:  # `cat_train.txt` is for classification.
                continue
            splits[split] += [
                _listed(line, by_stem, f"{listing}, line {number}")
                for number, line in enumerate(files.read_lines(listing), start=1)
                if line
            ]
    return splits


def _listed(line: str, by_stem: dict[str, files.ImageRecord], place: str) -> files.ImageRecord:
    record = by_stem.get(line) or by_stem.get(Path(line).stem)
    if record is None:
        raise DataError(f"{place}: there is no annotation file {line}.xml.")
    return record


def _folder_splits(records: dict[Path, files.ImageRecord]) -> dict[str, list[files.ImageRecord]]:
    splits = collections.defaultdict(list)
    for record in records.values():
        splits[split_named_in(*Path(record.name).parent.parts) or UNSPLIT].append(record)
    return splits
