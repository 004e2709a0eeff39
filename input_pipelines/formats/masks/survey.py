"""Working out what the values in a user's masks mean, by looking at all of them."""

import collections
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from input_pipelines.dataset import Category, Dataset, numbered
from input_pipelines.disk import cache
from input_pipelines.errors import DataError, InstanceIdsError, UnreadableError
from input_pipelines.example import IGNORE, Record
from input_pipelines.formats.masks import class_files, records
from input_pipelines.formats.masks.class_files import Named
from input_pipelines.formats.masks.records import COLOUR, MaskEncoding, MaskRecord

_VOID_NAMES = ("void", "ignore", "unlabeled", "unlabelled")


class Pair(NamedTuple):
    split: str
    image: Path
    mask: Path


class Meaning(NamedTuple):
    classes: tuple[Category, ...]
    coding: MaskEncoding
    note: str = ""


def dataset_of(
    root: Path, layout: str, pairs: Sequence[Pair], meaning: Meaning, notes: Sequence[str] = ()
) -> Dataset:
    splits: dict[str, list[Record]] = collections.defaultdict(list)
    for split, image, mask in pairs:
        name = image.relative_to(root).as_posix() if image.is_relative_to(root) else image.name
        splits[split].append(MaskRecord(name, image, mask, meaning.coding))
    all_notes = tuple(note for note in (*notes, meaning.note) if note)
    return Dataset(str(root), layout, meaning.classes, dict(splits), all_notes)


def survey(root: Path, pairs: Sequence[Pair], names: Sequence[str] | None) -> Meaning:
    """Infers the masks' classes and encoding. `names` override any class file in `root`."""
    named = [Named(name) for name in names] if names else class_files.find(root)
    contents = _contents(root, pairs)
    if not named and _look_like_instances(contents):
        raise InstanceIdsError(
            f"Each mask in {root} counts from 1 to a number of its own, as instance ids do. If "
            "they are, set data.format=instance_maps. If not, name them in data.classes."
        )
    values = {value for content in contents for value in content}
    colours = {value for value in values if value >= COLOUR}
    all_grey = all(value == COLOUR | (value & 255) * 0x010101 for value in colours)
    if not all_grey or (colours and named and colours <= {entry.colour for entry in named}):
        meaning = _as_colours(root, sorted(colours), named)
    else:
        indices = sorted({value & 255 if value >= COLOUR else value for value in values})
        meaning = _as_indices(root, indices, [entry.name for entry in named or ()])
    if len(meaning.classes) > IGNORE:
        raise DataError(
            f"The masks in {root} hold {len(meaning.classes)} different values, and the limit is "
            f"{IGNORE} classes. Were they resized smoothly, or saved as JPEG once?"
        )
    for pair, content in zip(pairs, contents, strict=True):
        meaning.coding.require_known(content, pair.mask)
    return meaning


def _contents(root: Path, pairs: Sequence[Pair]) -> list[list[int]]:
    """The distinct values in each mask, cached on disk."""
    memo = cache.Memo("masks", str(root.absolute()))

    def values_of(mask: Path) -> list[int]:
        try:
            return memo(cache.stamp(mask), lambda: _values_in(mask))
        except UnreadableError:  # Data validation reports and skips it later.
            return []

    with ThreadPoolExecutor(8) as pool:
        contents = list(pool.map(values_of, (pair.mask for pair in pairs)))
    memo.save()
    if not any(contents):
        _values_in(pairs[0].mask)  # No mask is readable, so raise the first one's error.
    return contents


def _look_like_instances(contents: list[list[int]]) -> bool:
    counted = [[value for value in values if value not in (0, IGNORE)] for values in contents]
    gapless = all(values == list(range(1, len(values) + 1)) for values in counted)
    return gapless and len({len(values) for values in counted if values}) >= 4


def _values_in(mask: Path) -> list[int]:
    values = records.read_values(mask)
    if values.dtype == np.uint8:
        return np.flatnonzero(np.bincount(values.ravel())).tolist()
    return np.unique(values).tolist()


def _as_colours(root: Path, colours: list[int], named: list[Named] | None) -> Meaning:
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
    real = [entry for entry in named if entry.name.lower() not in _VOID_NAMES]
    labels = {entry.colour or 0: real.index(entry) if entry in real else IGNORE for entry in named}
    note = "The void colour is ignored." if len(real) < len(named) else ""
    classes = numbered([entry.name for entry in real])
    return Meaning(classes, MaskEncoding(labels, "the listed colours"), note)


def _as_indices(root: Path, values: list[int], names: list[str]) -> Meaning:
    count = len(names)
    # No set has this many classes just under 255; a blurred border between 0 and 255 does.
    blurred = sum(200 <= value < IGNORE for value in values) >= 8 and max(values) == IGNORE
    if count <= 2 and (blurred or (IGNORE in values and set(values) <= {0, IGNORE})):
        back, front = names if count == 2 else ("background", *(names or ["foreground"]))
        coding = MaskEncoding({value: value // 128 for value in range(256)}, "0 or 255")
        note = "The masks are 0/255: two classes" + (", parted at 128." if blurred else ".")
        return Meaning((Category(back, 0), Category(front, IGNORE)), coding, note)
    used = [value for value in values if value != IGNORE]
    if not names:
        return _unnamed(root, used)
    if count == 1:
        return Meaning(numbered(["background", *names]), records.plain_coding(2))
    if used == list(range(1, count + 1)):
        classes = tuple(Category(name, index) for index, name in enumerate(names, start=1))
        labels = {category.id: label for label, category in enumerate(classes)} | {IGNORE: IGNORE}
        note = "The masks count classes from 1."
        return Meaning(classes, MaskEncoding(labels, f"1 to {count}"), note)
    coding = records.plain_coding(count)
    notes = [f"The masks' value {count}, one past the last class, is ignored."] * (count in used)
    notes += [f"No mask holds 0, which stands for {names[0]}."] * (0 not in used)
    coding = MaskEncoding(coding.labels | {count: IGNORE}, coding.expected)
    return Meaning(numbered(names), coding, " ".join(notes))


def _unnamed(root: Path, used: list[int]) -> Meaning:
    if len(used) < 2:
        raise DataError(f"The masks in {root} hold only {used}, so there is nothing to tell apart.")
    classes = tuple(Category(f"class_{value}", value) for value in used)
    labels = {value: label for label, value in enumerate(used)} | {IGNORE: IGNORE}
    note = "Each value in the masks is a class. One name per line in labels.txt names them."
    return Meaning(classes, MaskEncoding(labels, "the values that it had at the start"), note)
