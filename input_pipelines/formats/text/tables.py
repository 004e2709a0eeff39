"""CSV and TSV files with a column of images and one of texts."""

import re
from pathlib import Path

from input_pipelines.disk import files, tables
from input_pipelines.errors import DataError

_TEXT_TITLE = re.compile(r"(?i)text|label|word|transcri|truth|^gt$|plate|identity")
_EASYOCR_TITLES = ["filename", "words"]


def rows(listing: Path) -> list[tuple[int, str, str]]:
    """Each image's line number, path and text. What comes before the first image is the header."""
    for separator in "\t;,":
        table = tables.rows(listing, separator)
        first = next((i for i, (_, row) in enumerate(table) if any(map(_is_image, row))), None)
        if first is None or len(table[first][1]) < 2:
            continue
        column = list(map(_is_image, table[first][1])).index(True)
        while (
            first
            and len(row := table[first - 1][1]) > max(column, 1)
            and tables.is_file_name(row[column])
        ):
            first -= 1  # A mistyped name, which is refused below.
        titles = table[first - 1][1] if first else []
        if [title.lower() for title in titles] == _EASYOCR_TITLES:
            table = _with_rest_as_text(listing, table, separator)
        return _picked(listing, titles, table[first:], column)
    return []


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(files.IMAGE_SUFFIXES)


def _with_rest_as_text(listing: Path, table: list[tables.Row], separator: str) -> list[tables.Row]:
    """EasyOCR never quotes: whatever follows the first comma is the text."""
    lines = files.read_text(listing).splitlines()
    return [(n, lines[n - 1].split(separator, 1) if len(row) > 2 else row) for n, row in table]


def _picked(
    listing: Path, titles: list[str], table: list[tables.Row], image: int
) -> list[tuple[int, str, str]]:
    width = max(len(titles), len(table[0][1]))
    for number, row in table:
        if any(row[width:]):
            message = f"{listing}, line {number}: too many columns. Quote a text with commas."
            raise DataError(message, file=listing)
        row += [""] * width
        if not _is_image(row[image]):
            message = (
                f"{listing}, line {number}: expected an image's path, and found {row[image]!r}."
            )
            raise DataError(message, file=listing)
    used = [c for c in range(width) if c != image and any(row[c] for _, row in table)]
    if len(titles) > 1 and used and used[-1] >= len(titles):
        message = f"{listing} has more columns than titles. Quote the texts with commas."
        raise DataError(message, file=listing)
    if len(used) > 1:
        used = [c for c in used if c < len(titles) and _TEXT_TITLE.search(titles[c])]
        if len(used) != 1:
            message = f"{listing} has several columns. Give that of the texts the title `text`."
            raise DataError(message, file=listing)
    if not used or all(_is_image(row[used[0]]) for _, row in table):  # Masks, or sources' URLs.
        return []
    return [(number, row[image], row[used[0]]) for number, row in table]
