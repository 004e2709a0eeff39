"""Files such as `labels.txt` that name a data set's classes, and may give their colours."""

import re
from pathlib import Path
from typing import NamedTuple

from input_pipelines.disk import files
from input_pipelines.errors import DataError
from input_pipelines.formats.masks.records import COLOUR

_FILE_NAMES = (
    *("labels.txt", "classes.txt", "class_names.txt", "labelmap.txt"),
    *("label_colors.txt", "class_dict.csv"),
)
_RGB = r"(?P<r>\d{1,3})[,;\s]+(?P<g>\d{1,3})[,;\s]+(?P<b>\d{1,3})"
_COLOUR_FIRST = re.compile(rf"{_RGB}[,;\s]+(?P<name>.+)")
_COLOUR_LAST = re.compile(rf"(?P<name>.+?)[,;:\s]+{_RGB}(:.*)?")
_NUMBERED = re.compile(r"(?P<index>\d{1,3})[,;:\s]+(?P<name>\D.*)")
_HEADER = re.compile(r"\W*(name|class|label)\w*\W+r(ed)?\W+g(reen)?\W+b(lue)?\W*", re.IGNORECASE)
_COMMENT = re.compile("#(?![0-9a-f]{6}$)")  # A class of unnamed colour is called like `#ff0000`.


class Named(NamedTuple):
    name: str
    colour: int | None = None  # Packed as `COLOUR | 0xRRGGBB`.


def find(root: Path) -> list[Named] | None:
    """The classes in the order of their indices, if `root` has a file of them."""
    present = {path.name.lower(): path for path in root.iterdir() if path.is_file()}
    path = next((present[name] for name in _FILE_NAMES if name in present), None)
    if path is None:
        return None
    lines = [line for line in files.read_lines(path) if line and not _COMMENT.match(line)]
    # LabelMe lists `__ignore__` first, and gives it no index.
    classes = [_parse(x) for x in lines if x != "__ignore__" and not _HEADER.fullmatch(x)]
    names = [named.name for named in classes]
    if twice := [name for name in names if names.count(name) > 1]:
        raise DataError(f"{path} lists the class {twice[0]!r} twice.", file=path)
    return classes or None


def _parse(line: str) -> Named:
    match = _COLOUR_FIRST.fullmatch(line) or _COLOUR_LAST.fullmatch(line.replace('"', ""))
    if match is None:
        return Named(line)
    red, green, blue = (int(match[channel]) for channel in "rgb")
    return Named(match["name"].strip('" '), COLOUR | red << 16 | green << 8 | blue)
