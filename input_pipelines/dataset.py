"""A data set's classes and splits, and the rules that pick what to train and validate on."""

import dataclasses
import itertools
import math
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from input_pipelines.errors import DataError, DataIssue, summary
from input_pipelines.example import IGNORE, Example, Objects, Record, RecordWrapper
from input_pipelines.skeleton import Skeleton

#: The one split of a data set that has none of its own.
UNSPLIT = "all"
#: The id of a class that a data set lacks, after `with_classes`.
ABSENT = -1
#: Of the images of a set that has none to validate on.
VALIDATION_SHARE = 0.15
NUMBERING = (
    "The model's outputs use each class's `label`, its place in `classes`. "
    "`id` is its number in the training labels, and is `class_id` in predictions.json."
)
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "trainval": "trainval",
}
# Words that say what a folder or a file holds, and not which part of the data.
_GENERIC = re.compile(
    r"(image|img|photo|picture|pic|frame|label|mask|annot|annotation|anno|ann|gt|seg|segmentation|set"
    r"|data|dataset|split|list|file|xml|json|txt|csv|dir|obj|instance|keypoint|panoptic|stage|coco"
    r"|voc|yolo|jpeg|png|rgb|v)s?|ground|truth"
)
_GLUED = re.compile(rf"^({'|'.join(_SPLIT_NAMES)})(?:{_GENERIC.pattern})$")  # As in `trainannot`.


class Category(NamedTuple):
    """A class under the user's own name and id. Its label is its place in `Dataset.classes`."""

    name: str
    id: int


def described(classes: Sequence[Category]) -> list[dict[str, Any]]:
    """The classes for a JSON file, each with both of the numbers that `NUMBERING` explains."""
    return [{"name": name, "id": id, "label": label} for label, (name, id) in enumerate(classes)]


def numbered(names: Sequence[str]) -> tuple[Category, ...]:
    """Classes for a format that has no ids of its own."""
    return tuple(Category(name, index) for index, name in enumerate(names))


def alphabet(characters: Iterable[str]) -> tuple[Category, ...]:
    """Characters as classes, each with its code point as its id."""
    return tuple(Category(character, ord(character)) for character in sorted(set(characters)))


def parse_split(name: str) -> tuple[str | None, tuple[str, ...]]:
    """The split that a word of `name` is, and its other words but those such as `images`."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    text = re.sub("train[ _+-]val(id(ation)?)?", "trainval", text)
    words = [_GLUED.sub(r"\1", word) for word in re.findall(r"[^\W\d_]+", text)]
    splits = [word for word in words if word in _SPLIT_NAMES]
    rest = tuple(x for x in words if x not in splits and not _GENERIC.fullmatch(x))
    return _SPLIT_NAMES[splits[0]] if splits else None, rest


def split_named_in(*names: str) -> str | None:
    """The split of the first of these file or folder names that is one, as `val2017` is.

    `train_images` is a split's name too, but `train_station` is not.
    """
    return next((split for split, rest in map(parse_split, names) if split and not rest), None)


def canonical_split(split: str) -> str:
    return _SPLIT_NAMES.get(split.lower(), split)


class Unused(NamedTuple):
    """Files of one kind in a set's folder that were not read."""

    kind: str
    files: int
    example: str


class HeldOut(NamedTuple):
    is_held: Sequence[bool]  # For each record, whether it validates.
    how: str  # Completes "N images, ..., validate".


@dataclasses.dataclass(frozen=True)
class Dataset:
    source: str  # Its path, for messages.
    format: str
    classes: tuple[Category, ...]
    splits: dict[str, Sequence[Record]]
    notes: tuple[str, ...] = ()  # What the reader mended or skipped.
    # Divides the training images, for a set that has its own rule in place of that by group.
    hold_out: Callable[[Sequence[Record]], HeldOut] | None = None
    easier: tuple["Dataset", ...] = ()  # Curriculum levels that come with the set.
    problems: tuple[DataIssue, ...] = ()  # In detail, where the notes only count them.
    unused: tuple[Unused, ...] = ()
    is_scanned: bool = False  # Whether its records carry their statistics.
    left_out: Sequence[Record] = ()  # Images that neither train nor validate, to keep those apart.
    is_synthetic: bool = False  # A level made up for training, which no epoch counts.
    # Once `train` and `val` are roles in a run, the names of the set's own splits that fill them.
    origins: Mapping[str, str] = dataclasses.field(default_factory=dict)
    skeleton: Skeleton | None = None  # Of a set with keypoints.

    def with_issues(self, issues: Iterable[DataIssue]) -> "Dataset":
        """The set with more `problems`, and with the notes that count them."""
        problems, counted = (*self.problems, *issues), summary(self.problems)
        others = [note for note in self.notes if note not in counted]
        return dataclasses.replace(self, problems=problems, notes=(*summary(problems), *others))

    def split(self, name: str) -> Sequence[Record]:
        """The records of a split, which must exist and hold some."""
        records = self.splits.get(canonical_split(name))
        if records is None:
            raise DataError(f"{self.source} has no split {name!r}, only {', '.join(self.splits)}.")
        if not records:
            raise DataError(f"The {name} split of {self.source} holds no images.")
        return records

    def held_out(self, trained_on: str = "") -> str | None:
        """The name of the split to score on, if the set has one."""
        names = ("val", "test", *(name for name in self.splits if name.startswith("test")))
        return next((n for n in names if self.splits.get(n) and n not in trained_on), None)

    def with_classes(self, classes: tuple[Category, ...]) -> "Dataset":
        """The set with `classes`, matched by name but under its own ids, and no others."""
        wanted = {category.name: label for label, category in enumerate(classes)}
        own = [category.name for category in self.classes]
        if own == list(wanted):
            return self
        unknown = [name for name in own if name not in wanted]
        if len(unknown) == len(own):
            raise DataError(
                f"None of the classes in {self.source} ({', '.join(own)}) is one of the run's "
                f"({', '.join(wanted)})."
            )
        table = np.array([wanted.get(name, -1) for name in own])
        splits: dict[str, Sequence[Record]] = {
            name: [Relabelled(record, table) for record in records]
            for name, records in self.splits.items()
        }
        notes = self.notes
        if unknown:
            notes += (f"Classes that the run does not know: {', '.join(unknown)}.",)
        ids = dict(self.classes)
        classes = tuple(Category(name, ids.get(name, ABSENT)) for name in wanted)
        return dataclasses.replace(self, classes=classes, splits=splits, notes=notes)


@dataclasses.dataclass(frozen=True)
class Relabelled(RecordWrapper):
    table: np.ndarray  # The new label for each old one; -1 drops it.

    @property
    def objects(self) -> Objects | None:
        listed = getattr(self.record, "objects", None)
        return None if listed is None else self._relabel(listed)

    @property
    def outlines(self) -> list[bytes] | None:
        record: Any = self.record
        if getattr(record, "outlines", None) is None:
            return None
        return list(itertools.compress(record.outlines, self.table[record.objects.labels] >= 0))

    @property
    def text(self) -> str | None:
        return getattr(self.record, "text", None)

    @property
    def label(self) -> int | None:
        label = getattr(self.record, "label", None)
        return None if label is None or self.table[label] < 0 else int(self.table[label])

    def digest(self, max_bytes: int) -> int:
        digest = self.record.digest(max_bytes)
        # Cached statistics count the new labels, so their stamp must cover the table.
        return digest ^ zlib.crc32(self.table.tobytes()) if max_bytes < 0 else digest

    def _relabel(self, objects: Objects) -> Objects:
        labels = self.table[objects.labels].astype(np.int32)
        return dataclasses.replace(objects, labels=labels).select(labels >= 0)

    def load(self) -> Example:
        example = self.record.load()
        objects, labels = self._relabel(example.objects), self.table[example.objects.labels]
        mask, instances = example.mask, example.instances
        if mask is not None:
            pixels = np.full(256, IGNORE, np.uint8)
            pixels[: len(self.table)] = np.where(self.table < 0, IGNORE, self.table)
            mask = pixels[mask]
        instances = instances and list(itertools.compress(instances, labels >= 0))
        label = -1 if example.label is None else int(self.table[example.label])
        changes: dict[str, Any] = {"objects": objects, "mask": mask, "instances": instances}
        return dataclasses.replace(example, **changes, label=None if label < 0 else label)


def join(levels: Sequence[Dataset]) -> Dataset:
    """Curriculum levels as one set, under the last one's name."""
    splits: dict[str, Sequence[Record]] = {
        name: [record for level in levels for record in level.splits.get(name, ())]
        for name in levels[-1].splits
    }
    notes = tuple(dict.fromkeys(note for level in levels for note in level.notes))
    left_out = [record for level in levels for record in level.left_out]
    joined = dataclasses.replace(levels[-1], splits=splits, notes=notes, left_out=left_out)
    return dataclasses.replace(joined, easier=(), is_synthetic=False)


def sample_examples(records: Sequence[Record], count: int = 32) -> list[Example]:
    """Examples from all over a split, to judge it by."""
    return [records[i].load() for i in range(0, len(records), math.ceil(len(records) / count))]
