"""Files such as `labels.txt` that name a data set's classes, and may give their colours."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from input_pipelines.disk import files, tables
from input_pipelines.errors import DataError
from input_pipelines.formats.masks.records import COLOUR

_FILE_NAMES = (
    *("labels.txt", "classes.txt", "class_names.txt", "labelmap.txt"),
    *("label_colors.txt", "class_dict.csv", "_classes.csv"),
)
_RGB = r"(?P<r>\d{1,3})[,;\s]+(?P<g>\d{1,3})[,;\s]+(?P<b>\d{1,3})"
_COLOUR_FIRST = re.compile(rf"{_RGB}[,;\s]+(?P<name>.+)")
_COLOUR_LAST = re.compile(rf"(?P<name>.+?)[,;:\s]+{_RGB}(:.*)?")
_HEX_LAST = re.compile(r"(?P<name>.+?)[,;:\s]+#(?P<hex>[0-9a-fA-F]{6})")
_NUMBERED = (
    re.compile(r"(?P<value>\d{1,5})[,;:=\s]+(?P<name>.+)"),
    re.compile(r"(?P<name>.+?)[,;:=\s]+(?P<value>\d{1,5})"),
)
_HEADER = re.compile(r"\W*(name|class|label)\w*\W+r(ed)?\W+g(reen)?\W+b(lue)?\W*", re.IGNORECASE)
_COLUMNS = {
    "name": r"((class|label)[ _]?)?name|class|label",
    "value": r"((class|label|pixel)[ _]?)?(id|index|value)",
    **{"r": "r|red", "g": "g|green", "b": "b|blue"},
}
_COMMENT = re.compile("#(?![0-9a-f]{6}$)")  # A class of unnamed colour is called like `#ff0000`.


class ListedClass(NamedTuple):
    name: str
    colour: int | None = None  # Packed as `COLOUR | 0xRRGGBB`.
    value: int | None = None  # In the masks, if the file says so and it is not the class's place.


def find(root: Path, masks: Iterable[Path] = ()) -> list[ListedClass] | None:
    """The classes in the order of their values, from `root` or a folder on the way to the masks."""
    if path := _file_in(root):
        return _read(path)
    folders = {x for folder in {m.parent for m in masks} for x in (folder, *folder.parents)}
    paths = sorted(filter(None, (_file_in(x) for x in folders if root in x.parents)))
    found = list(map(_read, paths))
    for path, classes in zip(paths, found, strict=True):
        if classes != found[0]:
            message = f"{paths[0]} and {path} name different classes."
            raise DataError(f"{message} Give their folders as separate paths.", file=path)
    return next(iter(found), None)


def _file_in(folder: Path) -> Path | None:
    present = {x.name.lower(): x for x in folder.glob("*.[tTcC][xXsS][tTvV]") if x.is_file()}
    return next((present[name] for name in _FILE_NAMES if name in present), None)


def _read(path: Path) -> list[ListedClass] | None:
    if (classes := _of_table(path)) is None:
        lines = [line for line in files.read_lines(path) if line and not _COMMENT.match(line)]
        # LabelMe lists `__ignore__` first, and gives it no index.
        listed = [_parse(x) for x in lines if x != "__ignore__" and not _HEADER.fullmatch(x)]
        classes = _with_values(listed)
    if classes and classes[0].value is not None:
        classes.sort(key=lambda x: x.value or 0)
        if [x.value for x in classes] == list(range(len(classes))):
            classes = [x._replace(value=None) for x in classes]
        elif len({x.value for x in classes}) < len(classes):
            raise DataError(f"{path} gives several classes the same value.", file=path)
    classes = [named._replace(name=files.tidy_name(named.name)) for named in classes]
    names = [named.name for named in classes]
    if twice := [name for name in names if names.count(name) > 1]:
        raise DataError(f"{path} lists the class {twice[0]!r} twice.", file=path)
    return classes or None


def _of_table(path: Path) -> list[ListedClass] | None:
    """The rows under a header with a column of names, and one of values or three of colours."""
    rows = iter(tables.rows(path, tables.separator_of(path)))
    for _, titles in rows:
        columns = {
            key: column
            for column, title in enumerate(titles)
            for key, pattern in _COLUMNS.items()
            if re.fullmatch(pattern, title, re.IGNORECASE)
        }
        if columns.keys() >= {"name", "value"} or columns.keys() >= {"name", *"rgb"}:
            return [_of_row(row, columns, path, number) for number, row in rows]
    return None


def _of_row(row: list[str], columns: dict[str, int], path: Path, number: int) -> ListedClass:
    try:
        name = files.class_name(row[columns["name"]], path)
        numbers = {key: int(float(row[x])) for key, x in columns.items() if key != "name"}
    except (ValueError, IndexError, OverflowError) as error:
        message = f"{path}, line {number}: expected a class's name and whole numbers."
        raise DataError(message, file=path) from error
    colour = _colour(*map(numbers.__getitem__, "rgb")) if numbers.keys() >= {*"rgb"} else None
    return ListedClass(name, colour, numbers.get("value"))


def _colour(red: int, green: int, blue: int) -> int:
    return COLOUR | red << 16 | green << 8 | blue


def _parse(line: str) -> ListedClass:
    if match := _HEX_LAST.fullmatch(line):
        return ListedClass(match["name"], COLOUR | int(match["hex"], 16))
    if match := _COLOUR_FIRST.fullmatch(line) or _COLOUR_LAST.fullmatch(line.replace('"', "")):
        return ListedClass(match["name"].strip('" '), _colour(*(int(match[x]) for x in "rgb")))
    return ListedClass(line.removesuffix(":::"))  # CVAT's line without a colour.


def _with_values(classes: list[ListedClass]) -> list[ListedClass]:
    """Takes the numbers off lines such as `2 dog`, unless they are part of the names."""
    for pattern in _NUMBERED:
        matches = [(match, x) for x in classes if (match := pattern.fullmatch(x.name))]
        found = {match["name"]: (x.colour, int(match["value"])) for match, x in matches}
        values = {value for _, value in found.values()}
        if len(values) == len(classes) > 1 and values & {0, 1, 255}:
            return [ListedClass(name, *rest) for name, rest in found.items()]
    return classes
