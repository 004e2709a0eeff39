"""Several data sets as one, and classes renamed, merged or dropped."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from input_pipelines.dataset import UNSPLIT, Category, Dataset, Relabelled
from input_pipelines.example import Example, Record, SameLabels


@dataclasses.dataclass(frozen=True)
class _InFolder(SameLabels):
    """A record whose name starts with its folder's, as another folder may have the same names."""

    folder: str

    @property
    def name(self) -> str:
        return f"{self.folder}/{self.record.name}"

    def load(self) -> Example:
        return dataclasses.replace(self.record.load(), name=self.name, image_id=None)


def with_all_classes(sets: Sequence[Dataset]) -> list[Dataset]:
    """The sets, each with the classes of all, which are matched by name."""
    classes = _distinct(category for x in sets for category in x.classes)
    relabelled = (x.with_classes(classes) if x.classes else x for x in sets)
    return [dataclasses.replace(x, classes=classes) for x in relabelled]


def merged(sets: Sequence[Dataset]) -> Dataset:
    """One set with the splits of all, which have the same classes.

    A set without splits joins the others' training split. The first set's images keep their names.
    """
    if len(sets) == 1:
        return sets[0]
    has_splits = any(x.held_out() or "train" in x.splits for x in sets)
    splits: dict[str, list[Record]] = collections.defaultdict(list)
    left_out: list[Record] = []
    for number, dataset in enumerate(sets, start=1):
        trained = next((x for x in ("train", "trainval", UNSPLIT) if x in dataset.splits), None)
        for name, records in dataset.splits.items():
            role = "train" if has_splits and name == trained else name
            splits[role] += _named(records, number, dataset)
        left_out += _named(dataset.left_out, number, dataset)
    return dataclasses.replace(
        sets[0],
        source=" + ".join(x.source for x in sets),
        format=" + ".join(dict.fromkeys(x.format for x in sets)),
        splits=dict(splits),
        left_out=left_out,
        origins={role: x for role, x in sets[0].origins.items() if _all_name(sets, role, x)},
        notes=tuple(dict.fromkeys(note for x in sets for note in x.notes)),
        problems=tuple(problem for x in sets for problem in x.problems),
        unused=tuple(kind for x in sets for kind in x.unused),
    )


def _named(records: Sequence[Record], number: int, dataset: Dataset) -> Sequence[Record]:
    folder = f"{number}-{Path(dataset.source).name}"
    return records if number == 1 else [_InFolder(record, folder) for record in records]


def _all_name(sets: Sequence[Dataset], role: str, split: str) -> bool:
    return all(dataset.origins.get(role) == split for dataset in sets)


def renamed(dataset: Dataset, names: Mapping[str, str | None]) -> Dataset:
    """The set with classes under new `names`. Those of one name merge, and None drops a class."""
    new = [names.get(category.name, category.name) for category in dataset.classes]
    classes = _distinct(Category(x, c.id) for x, c in zip(new, dataset.classes, strict=True) if x)
    labels = {category.name: label for label, category in enumerate(classes)}
    table = np.array([labels.get(name or "", -1) for name in new])

    def keeps_its_class(record: Record) -> bool:
        return (label := getattr(record, "label", None)) is None or table[label] >= 0

    splits: dict[str, Sequence[Record]] = {
        name: [Relabelled(record, table) for record in records if keeps_its_class(record)]
        for name, records in dataset.splits.items()
    }
    return dataclasses.replace(dataset, classes=classes, splits=splits)


def _distinct(categories: Iterable[Category]) -> tuple[Category, ...]:
    """The first class of each name. One whose id is taken gets a new one."""
    ids: dict[str, int] = {}
    taken: set[int] = set()
    for name, id in categories:
        if name not in ids:
            ids[name] = max(taken) + 1 if id in taken else id
            taken.add(ids[name])
    return tuple(Category(*pair) for pair in ids.items())
