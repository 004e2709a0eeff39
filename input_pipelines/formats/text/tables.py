"""CSV and TSV files with a column of images and one of texts."""

import csv
import re
from pathlib import Path

from input_pipelines.disk import files
from input_pipelines.errors import DataError

_TEXT_TITLE = re.compile(r"(?i)text|label|word|transcri|truth|^gt$|plate|identity")


def rows(listing: Path) -> list[tuple[int, str, str]]:
    """Each image's line number, path and text. What comes before the first image is the header."""
    lines = [f"{line}\n" for line in files.read_text(listing).splitlines()]
    for separator in "\t;,":
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        try:
            table = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
        except csv.Error as error:
            raise DataError(f"{listing}, line {reader.line_num}: {error}.", file=listing) from error
        table = [(number, row) for number, row in table if any(row)]
        first = next((i for i, (_, row) in enumerate(table) if any(map(_is_image, row))), None)
        if first is not None and len(table[first][1]) > 1:
            return _picked(listing, table[first - 1][1] if first else [], table[first:])
    return []


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(files.IMAGE_SUFFIXES)


def _picked(
    listing: Path, titles: list[str], table: list[tuple[int, list[str]]]
) -> list[tuple[int, str, str]]:
    width = max(len(titles), len(table[0][1]))
    image = next(column for column, cell in enumerate(table[0][1]) if _is_image(cell))
    for number, row in table:
        if any(row[width:]):
            message = f"{listing}, line {number}: too many columns. Quote a text with commas."
            raise DataError(message, file=listing)
        row += [""] * width
        if not _is_image(row[image]):
            message = f"{listing}, line {number}: expected an image's path and its text."
            raise DataError(message, file=listing)
    used = [c for c in range(width) if c != image and any(row[c] for _, row in table)]
    if len(used) > 1:
        used = [c for c in used if c < len(titles) and _TEXT_TITLE.search(titles[c])]
        if len(used) != 1:
            message = f"{listing} has several columns. Give that of the texts the title `text`."
            raise DataError(message, file=listing)
    return [(number, row[image], row[used[0]]) for number, row in table] if used else []
