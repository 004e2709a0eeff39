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

from input_pipelines.dataset import UNSPLIT, Dataset, numbered
from input_pipelines.disk import files, images
from input_pipelines.errors import AMBIGUOUS, UNLABELLED, DataError, DataIssue, UnreadableError
from input_pipelines.example import Example
from input_pipelines.formats import class_folders, foreign, image_lists, split_names
from input_pipelines.formats.image_lists import Table
from input_pipelines.formats.objects import label_studio
from input_pipelines.formats.pairing import MASK_WORD, ImageIndex

_CLASS_TITLE = re.compile(r"(?i)(class|label|category|target|choice)(es|s|[ _]?name)?")
_LABEL_TITLE = re.compile(
    r"(?i)class|label|category|target|choice|text|word|transcri|truth|^gt$|plate"
)
_PLURAL_TITLE = re.compile(r"(?i)tags|labels|classes|categories|attribute_?(s|ids)")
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
    dataset = _dataset(root, "class folders", rows, "Move it into its class's folder.")
    classes_of = {row.image.parent: row.name for row in rows if row.name}
    if inner := class_folders.shared_inner_names(classes_of):
        doubt = (
            f"The folders {', '.join(x.name for x in dataset.classes[:3])} in {root} each hold "
            f"{', '.join(inner[:3])}. If those are the classes, give each folder as a data path."
        )
        return dataset.with_issues([DataIssue(str(root), AMBIGUOUS, doubt)])
    return dataset


def _by_folders(root: Path) -> list[_Labelled]:
    found = files.find_files(root, files.IMAGE_SUFFIXES) if root.is_dir() else []
    places = class_folders.places(root, {image.parent for image in found})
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
        if table and not table.titles:  # It gives class folders their splits.
            rows += [
                x._replace(split=y.split) for y in table.rows if (x := in_folders.get(y.image))
            ]
            continue
        if table is None or not (columns := _class_columns(table, folder_names)):
            files.forget(file)
            continue
        rows += (listed := _with_names(root, table, columns, in_folders))
        if doubt := _doubt(
            file, table.titles[columns[0]] if len(columns) == 1 else "", listed, in_folders
        ):
            issues.append(DataIssue(str(file), AMBIGUOUS, doubt))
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
        # Of `label` and `class_name`, the one with words goes first.
        columns = [x for x in titled if not "".join(values[x]).isdecimal()] or titled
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


def _doubt(
    file: Path, title: str, rows: Sequence[_Labelled], in_folders: dict[Path, _Labelled]
) -> str | None:
    """Why the column under `title` may not hold the images' classes."""
    names = {row.name for row in rows} - {""}
    parted = [set(words) for name in names if len(words := re.split("[ ,;|]+", name)) > 1]
    # `red apple` is one class, unless `red` is one too, or the column is called `tags`.
    are_tags = _PLURAL_TITLE.fullmatch(title) and any(title == "tags" or x & names for x in parted)
    if are_tags or (names and all(re.fullmatch("[01](,[01])+", name) for name in names)):
        example = max(names, key=len)
        return f"{file} gives an image several classes, as in {example!r}, and it can have one."
    pairs = {(x.name, in_folders[x.image].name) for x in rows if x.image in in_folders}
    folders = {folder for _, folder in pairs} - {""}
    agree = len(pairs) == len(names) == len(folders)
    if title and len(folders) > 1 and not agree and not _LABEL_TITLE.search(title):
        return (
            f"The column `{title}` of {file} and the folders, such as {min(folders)}, could each "
            "give the classes. For the folders, set data.format=folders."
        )
    return None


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
