"""Rows of CSV and TSV files as people write them, in which a quotation mark may be just text."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from input_pipelines.disk import files

#: A row's first line number, and its cells.
Row = tuple[int, list[str]]
_MAX_LINES_OF_A_CELL = 20
_FILE_NAME = re.compile(r".*\w\.[a-zA-Z]\w{1,3}")


def cells(text: str, separator: str) -> list[str]:
    """One row's cells. Quotation marks that do not pair up as CSV's are part of the text."""
    quoted = _quoted_cells(text, separator)
    return text.split(separator) if quoted is None else quoted


def _quoted_cells(text: str, separator: str) -> list[str] | None:
    try:
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True), [])
    except csv.Error:
        return None


def separator_of(path: Path) -> str:
    """The one that most of the first lines hold."""
    start = files.head(path).decode(errors="replace").splitlines()[:20]
    return max("\t;,", key=lambda x: sum(x in line for line in start))


def rows(path: Path, separator: str) -> list[Row]:
    """The rows that are not empty. A quoted cell may span lines, but never one naming an image."""
    lines, table, start = files.read_text(path).splitlines(), [], 0
    while start < len(lines):
        end = _end_of_row(lines, start, separator)
        row = [cell.strip() for cell in cells("\n".join(lines[start:end]), separator)]
        if any(row):
            table.append((start + 1, row))
        start = end
    return table


def _end_of_row(lines: Sequence[str], start: int, separator: str) -> int:
    if '"' in lines[start]:
        for end in range(start + 1, min(start + _MAX_LINES_OF_A_CELL, len(lines)) + 1):
            if end > start + 1 and files.IMAGE_ENDING.search(lines[end - 1]):
                break
            if _quoted_cells("\n".join(lines[start:end]), separator) is not None:
                return end
    return start + 1


def is_file_name(cell: str) -> bool:
    """Whether a cell looks like a file's name, if a mistyped one, and so like no column's title."""
    return bool(_FILE_NAME.fullmatch(cell))
