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


def merged(sets: Sequence[Dataset]) -> Dataset:
    """One set with the splits and the classes of all, which are matched by name.

    A set without splits joins the others' training split. The first set's images keep their names,
    so that adding a folder without splits moves none of them in or out of validation.
    """
    classes = _distinct(category for x in sets for category in x.classes)
    has_splits = any(x.held_out() or "train" in x.splits for x in sets)
    splits: dict[str, list[Record]] = collections.defaultdict(list)
    for number, dataset in enumerate(sets, start=1):
        own = (dataset.with_classes(classes) if dataset.classes else dataset).splits
        trained = next((x for x in ("train", "trainval", UNSPLIT) if x in own), None)
        folder = f"{number}-{Path(dataset.source).name}"
        for name, records in own.items():
            named = (_InFolder(x, folder) if number > 1 else x for x in records)
            splits["train" if has_splits and name == trained else name] += named
    return dataclasses.replace(
        sets[0],
        source=" + ".join(x.source for x in sets),
        format=" + ".join(dict.fromkeys(x.format for x in sets)),
        classes=classes,
        splits=dict(splits),
        notes=tuple(dict.fromkeys(note for x in sets for note in x.notes)),
        problems=tuple(problem for x in sets for problem in x.problems),
    )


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
