"""Instance-id maps: SBD's `.mat` files, VOC's object PNGs, and users' own PNGs."""

import collections
import dataclasses
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import cv2
import numpy as np

from input_pipelines import instance_masks
from input_pipelines.dataset import UNSPLIT, Dataset, numbered
from input_pipelines.disk import files, images
from input_pipelines.errors import DataError, UnreadableError
from input_pipelines.example import IGNORE, Example, Objects
from input_pipelines.formats.masks import class_files, layers, layouts, mask_files, public, records
from input_pipelines.formats.masks.records import COLOUR, MaskEncoding

_SBD_SPLIT = (
    "These lists are the archive's own, not the benchmark's split; docs/fcis.md says how to get it."
)


@dataclasses.dataclass(frozen=True)
class MapRecord:
    name: str
    path: Path
    ids_path: Path
    classes_path: Path | None = None  # A class map with the background at 0. None is one class.
    coding: MaskEncoding | None = None
    blobs: bool = False  # The map is binary, so each connected component is an object.

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(filter(None, (self.path, self.ids_path, self.classes_path)))

    def load(self) -> Example:
        ids = _as_ids(_read(self.ids_path))
        image = records.image_under(self.path, self.ids_path, ids)
        if self.blobs:
            ids = cv2.connectedComponents((ids > ids.max() / 2).view(np.uint8))[1]
        # 255 means "ignore", unless the ids reach 254 and so it is just the next object.
        cut = instance_masks.cut_each(ids, void=None if (ids == IGNORE - 1).any() else IGNORE)
        labels = [0] * len(cut)
        if self.classes_path and self.coding:
            classes = self.coding.decode(
                _read(self.classes_path, self.coding.by_colour), self.classes_path
            )
            size, classes_size = ids.shape[::-1], classes.shape[::-1]
            records.require_same_size(self.path, size, self.classes_path, classes_size)
            under = (classes[y0:y1, x0:x1][mask] for (x0, y0, x1, y1), mask in cut)
            labels = [int(values[values > 0].min(initial=IGNORE)) - 1 for values in under]
            if IGNORE - 1 in labels:
                message = f"An object of {self.ids_path} has no class in {self.classes_path}."
                raise DataError(message, file=self.ids_path)
        masks = [mask for _, mask in cut]
        objects = Objects.of([box for box, _ in cut], labels, [mask.sum() for mask in masks])
        return Example(self.name, image, objects, instances=masks)

    def size(self) -> tuple[int, int]:
        return images.size(self.path)

    def image_file(self) -> bytes:
        data = files.read_bytes(self.path)
        return images.as_file(data, self.path, _read(self.ids_path).shape[::-1])

    def digest(self, max_bytes: int) -> int:
        return files.files_digest(self.paths, max_bytes)


def _read(path: Path, by_colour: bool = False) -> np.ndarray:
    return _read_mat(path) if path.suffix == ".mat" else records.read_values(path, by_colour)


def _as_ids(values: np.ndarray) -> np.ndarray:
    """Instance ids from mask values: the grey level if all are grey, or else 0xRRGGBB."""
    if values.max() < COLOUR:
        return values
    grey = values & 255
    return grey if (values == COLOUR | grey * 0x010101).all() else values - COLOUR


def _are_binary(maps: Sequence[Path]) -> bool:
    """Whether a sample of the maps all hold one value on black, allowing for blurred borders."""
    tops = set()
    for path in maps[:: len(maps) // 32 + 1]:
        try:
            values = _as_ids(records.read_values(path))
        except UnreadableError:  # Data validation reports and skips it later.
            continue
        if (filled := values[values > 0]).size:
            blurred = filled.max() == IGNORE and len(np.unique(filled)) > 2
            blurred = blurred and np.median(filled) > 200
            tops.add(int(filled.max()) if blurred or filled.min() == filled.max() else None)
    return len(tops) == 1 and None not in tops


def _read_mat(path: Path) -> np.ndarray:
    import scipy.io

    data = files.read_bytes(path)
    try:
        return scipy.io.loadmat(io.BytesIO(data))[f"GT{path.parent.name}"]["Segmentation"][0, 0]
    except Exception as error:  # SciPy's reader raises many kinds.
        message = f"{path} has no readable GT{path.parent.name}.Segmentation."
        raise UnreadableError(message, file=path) from error


def read_sbd(path: Path) -> Dataset | None:
    if (root := public.holding(path, "inst/*.mat")) is None:
        return None
    lists = {file.stem: [x for x in files.read_lines(file) if x] for file in root.glob("*.txt")}
    stems = [file.stem for file in files.find_files(root / "inst", [".mat"])]
    benchmark = lists.get("train_voc2012") or lists.get("train_noval")
    if benchmark:
        chosen = {"train": benchmark, "val": sorted(set(stems) - set(benchmark))}
    else:
        chosen = {name: lists[name] for name in ("train", "val") if lists.get(name)}
    coding = records.plain_coding(len(public.VOC_CLASSES))

    def record(stem: str) -> MapRecord:
        ids, classes = (root / folder / f"{stem}.mat" for folder in ("inst", "cls"))
        return MapRecord(f"img/{stem}.jpg", root / "img" / f"{stem}.jpg", ids, classes, coding)

    splits = {name: list(map(record, x)) for name, x in (chosen or {UNSPLIT: stems}).items()}
    notes = (_SBD_SPLIT,) if chosen and not benchmark else ()
    return Dataset(str(root), "SBD", numbered(public.VOC_CLASSES[1:]), dict(splits), notes)


def read_voc(path: Path) -> Dataset | None:
    root = public.holding(path, "SegmentationObject")
    if root is None or (classes := public.read_voc(root)) is None:
        return None

    names = [category.name.strip("_").lower() for category in classes.classes]
    background = names.index("background") if "background" in names else 0
    order = [background, *(label for label in range(len(names)) if label != background)]

    own = cast(records.MaskRecord, next(x[0] for x in classes.splits.values() if x)).coding
    labels = {value: order.index(x) if x in order else x for value, x in own.labels.items()}
    coding, maps = (
        dataclasses.replace(own, labels=labels),
        public.voc_masks(root, "SegmentationObject"),
    )

    def with_objects(record: Any) -> MapRecord:
        name = "/".join(record.path.relative_to(root).with_suffix("").parts[1:])
        ids_path = maps.get(name, root / "SegmentationObject" / f"{name}.png")
        return MapRecord(record.name, record.path, ids_path, record.mask_path, coding)

    # The extra images of `trainaug` have class masks only.
    splits = {k: list(map(with_objects, x)) for k, x in classes.splits.items() if k != "trainaug"}
    things = tuple(classes.classes[x] for x in order[1:])
    return dataclasses.replace(classes, classes=things, splits=dict(splits))


def read_folders(root: Path, class_name: str) -> Dataset | None:
    """Images paired by name with a map each, or with a mask file for each object."""
    index, matches = mask_files.matches(root)
    if (found := layers.find(root, matches)) and found.are_objects:
        issues = layouts.unpaired(index, found.by_image)
        return layers.dataset_of(root, found, class_name).with_issues(issues)
    pairs, issues = layouts.find_pairs(root)
    if not pairs:
        return None
    if len(class_files.find(root) or ()) > 2:
        raise DataError(f"{root} names the classes in its masks, and they tell no objects apart.")
    splits, blobs = collections.defaultdict(list), _are_binary([pair.mask for pair in pairs])
    for split, image, ids in pairs:
        splits[split].append(MapRecord(image.relative_to(root).as_posix(), image, ids, blobs=blobs))
    each = "blob" if blobs else "value"
    note = f"Each {each} in a mask is read as one object of the class {class_name!r}."
    dataset = Dataset(str(root), "instance maps", numbered([class_name]), dict(splits), (note,))
    return dataset.with_issues(issues)
