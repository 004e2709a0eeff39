"""Images with one class each: a folder per class, or a CSV file."""

import collections
import contextlib
import dataclasses
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from input_pipelines.dataset import UNSPLIT, Dataset, numbered, split_named_in
from input_pipelines.disk import files, images, tables
from input_pipelines.errors import UNLABELLED, DataError, DataIssue, UnreadableError, summary
from input_pipelines.example import Example
from input_pipelines.formats.pairing import MASK_WORD

_CLASS_TITLE = re.compile(r"(?i)(class|label|category|target|choice)(es|s|[ _]?name)?")
_SPLIT_TITLE = re.compile(r"(?i)split|set|subset")
_MAX_MASK_LEVELS = 32


@dataclasses.dataclass(frozen=True, slots=True)
class ClassRecord:
    name: str
    path: Path
    label: int

    def load(self) -> Example:
        return Example(self.name, images.read(self.path), label=self.label)

    def image_file(self) -> bytes:
        return files.read_bytes(self.path)

    def digest(self, max_bytes: int) -> int:
        return zlib.crc32(str(self.label).encode(), files.file_digest(self.path, max_bytes))


class _Labelled(NamedTuple):
    image: Path
    name: str  # Of its class; empty if it has none.
    split: str | None


def read_folders(root: Path) -> Dataset | None:
    """`CLASS/`, `SPLIT/CLASS/` or `CLASS/SPLIT/`. Deeper folders belong to their class."""
    found = files.find_files(root, files.IMAGE_SUFFIXES) if root.is_dir() else []
    folders = {image: image.relative_to(root).parent.parts for image in found}
    # An archive often unpacks into one more folder.
    while len(tops := {parts[:1] for parts in folders.values()}) == 1 and () not in tops:
        folders = {image: parts[1:] for image, parts in folders.items()}
    nested = [parts for parts in folders.values() if len(parts) > 1]
    level = next((n for n in (0, 1) if any(split_named_in(x[n]) == "train" for x in nested)), None)
    rows = []
    for image, parts in folders.items():
        split = None if level is None else split_named_in(*parts[level : level + 1])
        if split and level == 0:
            parts = parts[1 + (parts[:1] == parts[1:2]) :]  # As in `seg_train/seg_train/`.
        elif level == 0:
            parts = parts[1:]
        rows.append(_Labelled(image, parts[0] if parts else "", split))
    names = {row.name for row in rows} - {""}
    if len(names) < 2 or all(split_named_in(x) and x.isalpha() for x in names):
        return None
    named_as_masks = (x for x in found if any(map(MASK_WORD.fullmatch, (*folders[x], x.stem))))
    if mask := next(named_as_masks, None):
        _require_photo(mask)
    return _dataset(root, "class folders", rows, "Move it into its class's folder.")


def _require_photo(image: Path) -> None:
    """Masks that found no images would pass for a class, but a class may be called `masks` too."""
    with contextlib.suppress(UnreadableError):  # Data validation reports and skips it later.
        if len(np.unique(images.read(image))) <= _MAX_MASK_LEVELS:
            raise DataError(
                f"{image} seems to be a mask, and no image was found for it. Name each mask as "
                "its image, or list both in train.txt. If it is none, rename it or its folder.",
                file=image,
            )


def read_table(path: Path) -> Dataset | None:
    """CSV or TSV files with a column of images, and one of classes or one per class."""
    root = path if path.is_dir() else path.parent
    listings = files.near(path, (".csv", ".tsv")) if path.is_dir() else [path]
    if not (listings := [x for x in listings if x.suffix.lower() in (".csv", ".tsv")]):
        return None
    index = collections.defaultdict(list)
    for image in (found := files.find_files(root, files.IMAGE_SUFFIXES)):
        index[image.name].append(image)
        index[image.stem].append(image)
    rows: list[_Labelled] = []
    for listing in listings:
        if "submission" not in listing.name.lower():  # A competition's form, with made-up classes.
            rows += _rows(listing, root, index)
    classes: dict[Path, str] = {}
    for image, name, _ in rows:
        if classes.setdefault(image, name) != name:
            raise DataError(f"{image} is listed as {classes[image]!r} and {name!r}.", file=image)
    if not any(classes.values()):
        return None
    rows += [_Labelled(image, "", None) for image in found if image not in classes]
    return _dataset(root, "class table", list(dict.fromkeys(rows)), "Give it a row with its class.")


def _rows(listing: Path, root: Path, index: dict[str, list[Path]]) -> Iterator[_Labelled]:
    table = tables.rows(listing, tables.separator_of(listing))

    def candidates(cell: str) -> list[Path]:
        wanted = Path(cell.replace("\\", "/"))
        alike = index.get(wanted.name, [])
        exact = [x for x in alike if x in (listing.parent / wanted, root / wanted)]
        return exact or [x for x in alike if x.parent.name == wanted.parent.name] or alike

    hits = collections.Counter(c for _, row in table for c, x in enumerate(row) if candidates(x))
    while table and sum(map(bool, table[0][1])) < 2 and not any(map(candidates, table[0][1])):
        del table[0]  # A title above the header.
    if not hits or not table or len(table[0][1]) < 2:
        return
    column, first = hits.most_common(1)[0][0], table[0][1]
    named = column < len(first) and tables.is_file_name(first[column])
    titles = [""] * len(first) if named or any(map(candidates, first)) else table.pop(0)[1]
    split = next((c for c, title in enumerate(titles) if _SPLIT_TITLE.fullmatch(title)), None)
    others = [c for c in range(len(titles)) if c not in (column, split)]
    others = [c for c in others if _CLASS_TITLE.fullmatch(titles[c])] or others
    for number, row in table:
        place = f"{listing}, line {number}"
        if any(row[len(titles) :]):
            raise DataError(f"{place}: too many columns. Quote a name with commas.", file=listing)
        row += [""] * len(titles)
        own = split_named_in(*([] if split is None else [row[split]]), listing.stem)
        own = own or split_named_in(*listing.relative_to(root).parent.parts)
        alike = candidates(row[column]) or [listing.parent / row[column]]
        if len(alike) > 1:  # Splits often number their files alike.
            alike = [x for x in alike if split_named_in(x.parent.name) == own] or alike
        if len(alike) > 1:
            raise DataError(f"{place} fits both {alike[0]} and {alike[1]}.", file=listing)
        name = _class_in([row[c] for c in others], [titles[c] for c in others], place, listing)
        yield _Labelled(alike[0], name and files.class_name(name, listing), own)


def _class_in(cells: Sequence[str], titles: Sequence[str], place: str, listing: Path) -> str:
    """The one cell, or the title of the column that holds a 1 among zeros."""
    if len(cells) < 2:
        return "".join(cells)
    if set(cells) - {"0", "1"}:
        raise DataError(f"{listing} has several columns. Title the classes' `label`.", file=listing)
    if cells.count("1") > 1:
        raise DataError(f"{place} has several classes, and an image can have one.", file=listing)
    return titles[cells.index("1")] if "1" in cells else ""


def _dataset(root: Path, kind: str, rows: Sequence[_Labelled], advice: str) -> Dataset:
    names = sorted({row.name for row in rows} - {""})
    labels = {name: label for label, name in enumerate(names)}
    splits = collections.defaultdict(list)
    for image, name, split in rows:
        if name:
            relative = image.relative_to(root) if image.is_relative_to(root) else image
            splits[split or UNSPLIT].append(ClassRecord(relative.as_posix(), image, labels[name]))
    issues = tuple(DataIssue(str(row.image), UNLABELLED, advice) for row in rows if not row.name)
    return Dataset(str(root), kind, numbered(names), dict(splits), summary(issues), problems=issues)
