"""Images with one class each: a folder per class, or a table or list."""

import collections
import contextlib
import dataclasses
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from input_pipelines.dataset import UNSPLIT, Dataset, numbered, parse_split
from input_pipelines.disk import files, images
from input_pipelines.errors import UNLABELLED, DataError, DataIssue, UnreadableError
from input_pipelines.example import Example
from input_pipelines.formats import foreign, image_lists, split_names
from input_pipelines.formats.image_lists import Table
from input_pipelines.formats.objects import label_studio
from input_pipelines.formats.pairing import MASK_WORD, ImageIndex

_CLASS_TITLE = re.compile(r"(?i)(class|label|category|target|choice)(es|s|[ _]?name)?")
_MAX_MASK_LEVELS = 32


@dataclasses.dataclass(frozen=True, slots=True)
class ClassRecord:
    name: str
    path: Path
    label: int

    @property
    def paths(self) -> tuple[Path, ...]:
        return (self.path,)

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
    rows = _by_folders(root)
    if len({row.name for row in rows} - {""}) < 2:
        return None
    for image, _, _ in rows:
        if any(map(MASK_WORD.fullmatch, (*image.parts[len(root.parts) : -1], image.stem))):
            _require_photo(image)
            break
    return _dataset(root, "class folders", rows, "Move it into its class's folder.")


def _by_folders(root: Path) -> list[_Labelled]:
    found = files.find_files(root, files.IMAGE_SUFFIXES) if root.is_dir() else []
    folders = {x: x.parts[len(root.parts) :] for x in {image.parent for image in found}}
    # An archive often unpacks into one more folder.
    while len(tops := {parts[:1] for parts in folders.values()}) == 1 and () not in tops:
        root = root.joinpath(*tops.pop())
        folders = {folder: parts[1:] for folder, parts in folders.items()}

    def split_at(parts: Sequence[str], level: int) -> str | None:
        parent = root.joinpath(*parts[:level])
        return split_names.of_folder(str(parent), str(root.joinpath(*parts[: level + 1])))

    nested = [parts for parts in folders.values() if len(parts) > 1]
    by_split = any(split_at(parts, 0) == "train" for parts in nested)
    # Beside one other class, `train` is a class too, unless the folders within them agree.
    inner = [
        {x[1] for x in nested if (split_at(x, 0) == "train") == is_train}
        for is_train in (True, False)
    ]
    has_others = any(split_at(parts, 0) not in (None, "train") for parts in folders.values())
    by_split = by_split and (has_others or not inner[1] or bool(inner[0] & inner[1]))
    if {split_at(parts, 1) for parts in nested} >= {"train"} and None not in {
        split_at(x, 1) for x in nested
    }:
        by_split = False  # As in `train/train` beside `bus/train`.

    def place(parts: Sequence[str]) -> tuple[str, str | None]:
        split = split_at(parts, 0 if by_split else 1) if len(parts) > (not by_split) else None
        if by_split:
            repeats = len(parts) > 2 and parts[0] == parts[1]  # As in `seg_train/seg_train/`.
            parts = parts[1 + repeats :]
        # `images` says what a folder holds, and so does a split's name without a class within.
        is_class = parts and (parts[0].lower() not in ("images", "imgs"))
        return files.class_name(parts[0], root) if is_class else "", split

    places = {folder: place(parts) for folder, parts in folders.items()}
    if all(
        parse_split(name)[0] and not parse_split(name)[1] for name, _ in places.values() if name
    ):
        return []
    return [_Labelled(image, *places[image.parent]) for image in found]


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
    """Tables or lists with a column of images, and one of classes or one per class.

    Images that they leave out keep their class folders, if the two agree on the classes.
    """
    root = path if path.is_dir() else path.parent
    if not (candidates := [x for x in image_lists.candidates(path) if not foreign.refusal_of(x)]):
        return None
    found = files.find_files(root, files.IMAGE_SUFFIXES)
    index, in_folders = ImageIndex(root, found, candidates), {x.image: x for x in _by_folders(root)}
    folder_names = {row.name for row in in_folders.values()} - {""}
    rows: list[_Labelled] = []
    issues = []
    for file in candidates:
        table = image_lists.read_table(file, index)
        if table is None or not (columns := _class_columns(table, folder_names)):
            files.forget(file)
            continue
        rows += _with_names(root, table, columns, in_folders)
        if others := [
            x or f"number {n + 2}" for n, x in enumerate(table.titles) if n not in columns
        ]:
            issues.append(DataIssue(str(file), "Skipped columns of tables", ", ".join(others)))
    classes: dict[Path, str] = {}
    for image, name, _ in rows:
        if classes.setdefault(image, name) != name:
            raise DataError(f"{image} is listed as {classes[image]!r} and {name!r}.", file=image)
    if not any(classes.values()):
        return None
    # Lists that only add splits to class folders leave their other images out on purpose.
    complete = {*classes.values()} <= folder_names and not any(
        in_folders[image].name for image in classes if image in in_folders
    )
    unlisted = (image for image in found if image not in classes)
    rows += [in_folders[x] if complete else _Labelled(x, "", None) for x in unlisted]
    dataset = _dataset(
        root, "class table", list(dict.fromkeys(rows)), "Give it a row with its class."
    )
    return dataset.with_issues(issues)


def _class_columns(table: Table, folder_names: set[str]) -> list[int]:
    """The one column of classes, or those of 0 and 1 per class. None if it holds other things."""
    columns = list(range(len(table.titles)))
    values = [{row.cells[column] for row in table.rows} - {""} for column in columns]
    if titled := [column for column in columns if _CLASS_TITLE.fullmatch(table.titles[column])]:
        columns = titled
    elif as_folders := [x for x in columns if values[x] and values[x] <= folder_names]:
        columns = as_folders[:1]
    names_files = any(
        x.lower().endswith((*files.IMAGE_SUFFIXES, ".xml", ".json", ".txt"))
        for c in columns
        for x in values[c]
    )
    if names_files:
        return []
    if len(columns) < 2 or all(values[x] <= {"0", "1"} and table.titles[x] for x in columns):
        return columns
    if table.file.suffix.lower() == ".txt":
        return []
    message = f"{table.file} has several columns. Title the classes' `label`."
    raise DataError(message, file=table.file)


def _with_names(
    root: Path, table: Table, columns: Sequence[int], in_folders: dict[Path, _Labelled]
) -> list[_Labelled]:
    rows = []
    for place, image, split, cells in table.rows:
        names = (
            [table.titles[x] for x in columns if cells[x] == "1"]
            if columns[1:]
            else [cells[columns[0]]]
        )
        if len(names) > 1:
            raise DataError(
                f"{place} has several classes, and an image can have one.", file=table.file
            )
        rows.append(
            _Labelled(image, "".join(names) and files.class_name(names[0], table.file), split)
        )
    if not all(row.name.isdecimal() for row in rows if row.name) or columns[1:]:
        return rows
    # Numbers stand for the lines of a list of names, or for the images' folders.
    names_of = {
        str(number): name for number, name in image_lists.names_near(root, table.file).items()
    }
    if not names_of.keys() >= {row.name for row in rows} - {""}:
        pairs = {(x.name, in_folders[x.image].name) for x in rows if x.image in in_folders}
        is_one_to_one = (
            len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs} - {""})
        )
        names_of = dict(pairs) if is_one_to_one else {}
    return [row._replace(name=names_of.get(row.name, row.name)) for row in rows]


def read_label_studio(path: Path) -> Dataset | None:
    """The `choices` in Label Studio's JSON."""
    root = path if path.is_dir() else path.parent
    if not (exports := label_studio.exports_at(path)):
        return None
    found = files.find_files(root, files.IMAGE_SUFFIXES)
    index, rows = ImageIndex(root, found, exports), {x: _Labelled(x, "", None) for x in found}
    for file in exports:
        for task in label_studio.tasks(file):
            choices = [x for region in task.regions for x in region.get("choices", ())]
            if len(choices) > 1:
                message = f"{file}: {task.image} has several classes, and an image can have one."
                raise DataError(message, file=file)
            if choices and (image := index.find_listed(file, [Path(task.image).stem], task.image)):
                name, split = files.class_name(choices[0], file), split_names.of_labels(root, file)
                rows[image] = _Labelled(image, name, split)
    if not any(row.name for row in rows.values()):
        return None
    dataset = _dataset(root, "Label Studio", list(rows.values()), "Choose a class for it.")
    return dataset.with_issues(index.issues)


def _dataset(root: Path, kind: str, rows: Sequence[_Labelled], advice: str) -> Dataset:
    names = sorted({row.name for row in rows} - {""})
    labels = {name: label for label, name in enumerate(names)}
    splits = collections.defaultdict(list)
    for image, name, split in rows:
        if name:
            relative = image.relative_to(root) if image.is_relative_to(root) else image
            splits[split or UNSPLIT].append(ClassRecord(relative.as_posix(), image, labels[name]))
    issues = (DataIssue(str(row.image), UNLABELLED, advice) for row in rows if not row.name)
    return Dataset(str(root), kind, numbered(names), dict(splits)).with_issues(issues)
