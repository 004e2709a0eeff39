"""The rules that turn the values in a data set's masks, and its class names, into classes."""

import dataclasses
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from input_pipelines.dataset import Category, numbered
from input_pipelines.errors import DataError
from input_pipelines.example import IGNORE
from input_pipelines.formats.masks import records
from input_pipelines.formats.masks.class_files import ListedClass
from input_pipelines.formats.masks.records import MaskEncoding

_VOID_NAMES = ("void", "ignore", "unlabeled", "unlabelled")
_WHITES = {1, 255, 65535}
_NAME_THEM = "Each value in the masks is a class. One name per line in labels.txt names them."


class Meaning(NamedTuple):
    classes: tuple[Category, ...]
    coding: MaskEncoding
    note: str = ""

    def with_labels(self, labels: dict[int, int], note: str) -> "Meaning":
        """The meaning with further values, each mapped to a label or to `IGNORE`."""
        coding = dataclasses.replace(self.coding, labels=self.coding.labels | labels)
        return Meaning(self.classes, coding, f"{self.note} {note}".strip())


def of_colours(root: Path, colours: list[int], named: list[ListedClass] | None) -> Meaning:
    if not named:
        labels = {colour: label for label, colour in enumerate(colours)}
        classes = numbered([records.describe_value(colour) for colour in colours])
        note = "Each colour in the masks is a class. Lines of `R G B name` in labels.txt name them."
        return Meaning(classes, MaskEncoding(labels, "colours, as the other masks do"), note)
    if any(entry.colour is None for entry in named):
        shown = ", ".join(map(records.describe_value, colours[:8]))
        raise DataError(
            f"The masks in {root} are in colour ({shown}), but the class names do not say which "
            "is which. Write lines of `R G B name` in labels.txt."
        )
    if len({entry.colour for entry in named}) < len(named):
        raise DataError(f"The class file in {root} gives several classes the same colour.")
    real = [entry for entry in named if entry.name.lower() not in _VOID_NAMES]
    labels = {entry.colour or 0: real.index(entry) if entry in real else IGNORE for entry in named}
    classes = numbered([entry.name for entry in real])
    return Meaning(classes, MaskEncoding(labels, "the listed colours"))


def of_listed_values(named: list[ListedClass], values: list[int]) -> Meaning:
    """For a class file that gives each class's value. `values` are those in the masks."""
    real = [Category(x.name, x.value or 0) for x in named if x.name.lower() not in _VOID_NAMES]
    labels = dict.fromkeys([IGNORE, *(x.value or 0 for x in named)], IGNORE)
    if 0 in values and 0 not in labels:
        real.insert(0, Category("background", 0))
    labels |= {category.id: label for label, category in enumerate(real)}
    return Meaning(tuple(real), MaskEncoding(labels, "the listed values"))


def of_numbers(
    root: Path, values: list[int], by_mask: Sequence[Collection[int]], names: list[str], grey: bool
) -> Meaning:
    """For grey levels or palette indices. `values` are in order, and `by_mask` are each file's."""
    count, used = len(names), [value for value in values if value != IGNORE]
    # Some files hold 0 and 1, and others 0 and 255. As a mark to ignore, 255 would lie beside 1.
    whites = set(values) - {0}
    two_valued = whites <= _WHITES and whites != {1} and all(len({*x} - {0}) < 2 for x in by_mask)
    if count <= 2 and whites and two_valued:
        return binary(names, dict.fromkeys(whites, 1) | {0: 0})
    if grey and _are_grey_levels(values) and (not names or len(values) - count in (0, 1)):
        return _of_grey_levels(values, names)
    if not names:
        return _unnamed(root, used)
    if count == 1:
        return Meaning(numbered(["background", *names]), records.plain_coding(2))
    if used == list(range(1, count + 1)):
        classes = tuple(Category(name, index) for index, name in enumerate(names, start=1))
        labels = {category.id: label for label, category in enumerate(classes)} | {IGNORE: IGNORE}
        note = "The masks count classes from 1."
        return Meaning(classes, MaskEncoding(labels, f"1 to {count}"), note)
    notes = []
    if count in used:
        notes.append(
            f"The masks' value {count}, one past the last class, is ignored. If 0 is a background "
            "that has no name yet, name it first."
        )
    if 0 not in used:
        notes.append(f"No mask holds 0, which stands for {names[0]}.")
    plain = Meaning(numbered(names), records.plain_coding(count))
    return plain.with_labels({count: IGNORE}, " ".join(notes))


def binary(names: Sequence[str], labels: dict[int, int]) -> Meaning:
    back, front = names if len(names) == 2 else ("background", *(names or ["foreground"]))
    coding = MaskEncoding({0: 0, IGNORE: 1} | labels, "0 or 255")
    return Meaning((Category(back, 0), Category(front, IGNORE)), coding)


def _are_grey_levels(values: list[int]) -> bool:
    """Whether the values were spread out to be seen, so that 255 is a class like the others."""
    used = [value for value in values if value != IGNORE]
    return len(values) > 1 and np.diff(values).min() >= 8 and max(used) >= 40


def _of_grey_levels(values: list[int], names: list[str]) -> Meaning:
    if names and len(names) < len(values):
        if values[0] == 0 and names[0].strip("_").lower() != "background":
            names = ["background", *names]
        else:
            values = [value for value in values if value != IGNORE][: len(names)]
    note = "The names go to the grey levels from dark to light." if names else _NAME_THEM
    classes = tuple(map(Category, names or [f"class_{value}" for value in values], values))
    labels = {IGNORE: IGNORE} | {value: label for label, value in enumerate(values)}
    return Meaning(classes, MaskEncoding(labels, "one grey level for each class"), note)


def _unnamed(root: Path, used: list[int]) -> Meaning:
    # Cityscapes and MOTS store an object's class times 1,000 plus its number.
    ids = {value: value // 1000 if value >= 1000 else value for value in used}
    packed = len({*ids.values()}) < len(used) and all(x < 256 or x % 1000 < 500 <= x for x in used)
    ids = ids if packed and max(used) < 256_000 else {value: value for value in used}
    kept = sorted(set(ids.values()))
    if len(kept) < 2:
        raise DataError(f"The masks in {root} hold only {kept}, so there is nothing to tell apart.")
    classes = tuple(Category(f"class_{id}", id) for id in kept)
    labels = {value: kept.index(id) for value, id in ids.items()} | {IGNORE: IGNORE}
    return Meaning(classes, MaskEncoding(labels, "the values that it had at the start"), _NAME_THEM)
