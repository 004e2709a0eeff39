"""TensorFlow Datasets, as `tfds://NAME` or a prepared set's folder, read by random access.

Boxes come from `objects` with `bbox` and `label`, as in `coco` and `voc`, or from `head_bbox` with
`label`, as in `oxford_iiit_pet`. Class masks come from one of `_MASK_KEYS`.
"""

import contextlib
import dataclasses
import functools
import os
import sys
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from input_pipelines.dataset import Category, Dataset, numbered, parse_split
from input_pipelines.disk import files, images
from input_pipelines.errors import DataError
from input_pipelines.example import Example, Objects
from input_pipelines.formats import shards
from input_pipelines.formats.masks import records as mask_records

SCHEME = "tfds://"
_MASK_KEYS = ("segmentation_mask", "segmentation_label", "mask")
_PET_MASK_CLASSES = (Category("pet", 1), Category("background", 2), Category("border", 3))
# TFDS numbers COCO's classes from 0. These are the gaps in COCO's own ids.
_UNUSED_COCO_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)


def _library() -> Any:
    try:
        import tensorflow_datasets
    except ImportError as error:
        message = "Reading TensorFlow Datasets needs `pip install 'foveal[tfds]'`."
        raise DataError(message) from error
    return tensorflow_datasets


@functools.lru_cache(maxsize=8)
def _features(folder: str) -> Any:
    return _library().features.FeaturesDict.from_config(folder)


@dataclasses.dataclass(frozen=True)
class TfdsRecord:
    name: str
    folder: str
    place: shards.Place
    stamp: int  # A checksum of the sizes of the split's shards.
    coding: mask_records.MaskEncoding | None

    def _fields(self) -> dict[str, Any]:
        spec = _features(self.folder).get_serialized_info()
        parser = _library().core.example_parser.ExampleParserNp(spec)
        return parser.parse_example(self.place.read())

    def image_file(self) -> bytes:
        return _as_bytes(self._fields()["image"])

    def digest(self, max_bytes: int) -> int:
        if max_bytes == files.WHOLE:
            return zlib.crc32(self.place.read())
        if max_bytes == files.STAMP:
            return files.file_digest(self.place.path, max_bytes)
        return self.stamp

    def load(self) -> Example:
        fields = self._fields()
        image = images.decode(_as_bytes(fields["image"]), self.name)
        image_id = int(fields["image/id"]) if "image/id" in fields else None
        if self.coding is None:
            return Example(self.name, image, _objects(fields, image.shape), image_id=image_id)
        data = _as_bytes(next(fields[key] for key in _MASK_KEYS if key in fields))
        place = Path(self.name)
        mask = self.coding.decode(mask_records.decode(data, place)[0], place)
        mask_records.require_same_size(place, image.shape[1::-1], place, mask.shape[::-1])
        return Example(self.name, image, mask=mask, image_id=image_id)


def _as_bytes(value: Any) -> bytes:
    return np.asarray(value, object).item()


def _objects(fields: dict[str, Any], shape: tuple[int, ...]) -> Objects:
    found = fields.get("objects") or {"bbox": fields["head_bbox"], "label": [fields["label"]]}
    # TFDS has (y0, x0, y1, x1) normalised to 0..1.
    boxes = np.reshape(found["bbox"], (-1, 4))[:, [1, 0, 3, 2]] * np.array(shape[1::-1] * 2)
    extras = (found.get(key) for key in ("area", "is_crowd", "is_difficult"))
    objects = Objects.of(boxes, np.ravel(found["label"]), *extras)
    return objects.select((boxes[:, 2:] > boxes[:, :2]).all(-1))


def locate(name: str) -> Path:
    """The folder of the prepared set `name`, such as `coco/2017`. Downloads it if need be."""
    library, folder = _library(), os.environ.get("TFDS_DATA_DIR")  # It reads this only at import.
    with contextlib.suppress(library.core.DatasetNotFoundError):
        builder = library.core.read_only_builder.builder_from_files(name, data_dir=folder)
        return Path(builder.data_dir)
    try:
        builder = library.builder(name, data_dir=folder, file_format="array_record")
        size = builder.info.download_size or "size unknown"
        print(f"Downloading {name} ({size}) to {builder.data_dir}.", file=sys.stderr, flush=True)
        builder.download_and_prepare()
    except Exception as error:  # Each data set's own code may raise anything.
        message = f"Could not get {SCHEME}{name}: {str(error).strip().splitlines()[0]}"
        raise DataError(message) from error
    return Path(builder.data_dir)


def read(root: Path, masks: bool = False, names: tuple[str, ...] | None = None) -> Dataset | None:
    """Reads a prepared TFDS folder: class masks of the classes `names` if `masks`, else boxes."""
    if not (root / "dataset_info.json").is_file():
        return None
    try:
        info = _library().builder_from_directory(root).info
    except (OSError, ValueError, KeyError) as error:
        raise DataError(f"{root} is not a readable TensorFlow Dataset: {error}") from error
    if info.file_format is None or info.file_format.value != "array_record":
        raise DataError(
            f"{root} cannot be read by random access, which exact resuming needs. Prepare it in "
            "another TFDS_DATA_DIR, with `tfds build --file_format=array_record`."
        )
    classes, coding = _mask_classes(info, root, names) if masks else _box_classes(info, root)
    folder, splits = str(root.absolute()), {}
    for name, split in info.splits.items():
        if name == "test" and info.name in ("coco", "voc") and info.config_name != "2007":
            continue  # Its labels are not public.
        paths = [str(Path(folder, file)) for file in split.filenames]
        places = [shards.Place(path, i) for path in paths for i in range(shards.count(path))]
        stamp = zlib.crc32(repr([Path(path).stat().st_size for path in paths]).encode())
        usual = parse_split(name)[0]
        splits[usual if usual and usual not in splits else name] = [
            TfdsRecord(f"{name}/{i}", folder, x, stamp, coding) for i, x in enumerate(places)
        ]
    return Dataset(info.full_name, "TensorFlow Datasets", classes, dict(splits))


def _box_classes(info: Any, root: Path) -> tuple[tuple[Category, ...], None]:
    features = info.features
    if "objects" in features and {"bbox", "label"} <= features["objects"].keys():
        label = features["objects"]["label"]
    elif {"head_bbox", "label"} <= features.keys():
        label = features["label"]
    else:
        label = None
    if label is None or "image" not in features or not getattr(label, "num_classes", None):
        message = f"{root} has no `image` with boxes and class labels, only {', '.join(features)}."
        raise DataError(message)
    if info.name == "coco" and label.num_classes == 80:
        ids = (number for number in range(1, 91) if number not in _UNUSED_COCO_IDS)
        return tuple(map(Category, label.names, ids)), None
    return numbered(label.names), None


def _mask_classes(
    info: Any, root: Path, names: tuple[str, ...] | None
) -> tuple[tuple[Category, ...], mask_records.MaskEncoding]:
    if "image" not in info.features or not any(key in info.features for key in _MASK_KEYS):
        message = f"{root} has no `image` with a class mask, only {', '.join(info.features)}."
        raise DataError(message)
    if names:
        return numbered(names), mask_records.plain_coding(len(names))
    if info.name != "oxford_iiit_pet":
        raise DataError(f"{root} does not name its masks' classes. List them in data.classes.")
    return _PET_MASK_CLASSES, mask_records.MaskEncoding({1: 0, 2: 1, 3: 2}, "1, 2 or 3")
