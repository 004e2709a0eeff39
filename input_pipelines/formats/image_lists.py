"""Files that have a row for each image or object: tables, and lines that start with a path."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from input_pipelines.dataset import UNSPLIT, Dataset, split_named_in
from input_pipelines.disk import files, tables
from input_pipelines.errors import DataError, DataIssue
from input_pipelines.example import Record
from input_pipelines.formats import split_names
from input_pipelines.formats.pairing import ImageIndex, folder_of

#: The image's suffix marks the end of its path, so paths may hold spaces.
LINE = re.compile(
    rf'"?(?P<path>.+?(?:{files.IMAGE_ENDING.pattern}))"?(?:(?P<separator>[\s,;])(?P<rest>.*))?',
    re.IGNORECASE,
)
#: Files that name the classes, one per line.
NAME_FILES = (
    *("classes.txt", "obj.names", "classes.names", "labels.txt", "_darknet.labels"),
    *("label.txt", "label_list.txt", "class_names.txt"),
)
#: Files that list images, but not with their labels: a competition's form, credits, SVHN's boxes.
NO_LABELS = re.compile("submission|^digitstruct|licen[cs]e[s.]|readme|credits|attribution", re.I)
_SPLIT_TITLE = re.compile(r"(?i)split|set|subset")
_SAMPLED_ROWS = 50


class Row(NamedTuple):
    place: str  # Its file and line, for messages.
    image: Path  # It may be missing, which the scan reports.
    split: str | None
    cells: list[str]  # One for each of the table's `titles`.


class Table(NamedTuple):
    file: Path
    titles: list[str]  # Of the columns other than the image and the split. Empty ones if unknown.
    rows: list[Row]


def candidates(path: Path) -> list[Path]:
    """The files at `path` that may list its images."""
    found = files.find_files(path, files.LIST_SUFFIXES) if path.is_dir() else [path]
    per_folder = collections.Counter(file.parent for file in found)
    return [
        file
        for file in found
        if file.suffix.lower() in files.LIST_SUFFIXES
        and not NO_LABELS.search(file.name)
        # Of many text files in a folder, each belongs to one image.
        and (per_folder[file.parent] <= 50 or file.parent == path or file.suffix != ".txt")
    ]


def _cells(file: Path, lines: int | None = None) -> list[tables.Row]:
    """The rows of a table, or of its first `lines`. In a `.txt`, white space may part cells."""
    text = files.head(file).decode(errors="replace") if lines else files.read_text(file)
    numbered = [(n, x.strip()) for n, x in enumerate(text.splitlines(), start=1) if x.strip()]
    separator = tables.separator_of(file)
    if file.suffix.lower() in (".csv", ".tsv") or 2 * text.count(separator) > len(numbered):
        if not lines:
            return tables.rows(file, separator)
        return [(n, [x.strip() for x in tables.cells(y, separator)]) for n, y in numbered[:lines]]
    matches = ((number, line, LINE.fullmatch(line)) for number, line in numbered[:lines])
    return [
        (number, [match["path"], *(match["rest"] or "").split()] if match else line.split())
        for number, line, match in matches
    ]


def image_column(file: Path, index: ImageIndex) -> int | None:
    """The column in which most of a file's first rows name images, if it has others beside it."""
    rows = [row for _, row in _cells(file, _SAMPLED_ROWS) if sum(map(bool, row)) > 1]
    # In a text file a bare number is more often a coordinate than an image's name.
    bare = file.suffix.lower() != ".txt"
    hits = collections.Counter(
        column
        for row in rows
        for column, cell in enumerate(row)
        if index.knows(cell) and (bare or not cell.replace(".", "").isdigit())
    )
    # Of two such columns, one with suffixes goes first, and then the one with more images.
    ranks = {
        column: (
            any(files.IMAGE_ENDING.search(row[column]) for row in rows if column < len(row)),
            len({row[column] for row in rows if column < len(row)}),
        )
        for column, count in hits.items()
        if 4 * count >= len(rows)
    }
    return max(ranks, key=ranks.__getitem__, default=None)


def sample(file: Path, index: ImageIndex) -> Table | None:
    """The first rows of `read_table`, without those that it would refuse."""
    return _table(file, index, _SAMPLED_ROWS)


def read_table(file: Path, index: ImageIndex) -> Table | None:
    """A file's rows with their images, or None if it has no images with labels beside them."""
    return _table(file, index, None)


def _table(file: Path, index: ImageIndex, lines: int | None) -> Table | None:
    if (column := image_column(file, index)) is None:
        return None
    rows = _cells(file, lines)

    def is_data(row: Sequence[str]) -> bool:
        return column < len(row) and (index.knows(row[column]) or tables.is_file_name(row[column]))

    first = next((n for n, (_, row) in enumerate(rows) if is_data(row) and len(row) > 1), 0)
    has_header = first > 0 and sum(map(bool, rows[first - 1][1])) > 1
    widths = [len(row) for _, row in rows[first:]]
    width = max(widths) if file.suffix.lower() == ".txt" else widths[0]
    titles = rows[first - 1][1] if has_header else [""] * width
    split = next((n for n, title in enumerate(titles) if _SPLIT_TITLE.fullmatch(title)), None)
    kept = [n for n in range(len(titles)) if n not in (column, split)]
    kept = [n for n in kept if titles[n] or any(any(row[n : n + 1]) for _, row in rows[first:])]
    own_split, result = split_names.of_labels(index.root, file), []
    for number, row in rows[first:]:
        place = f"{file}, line {number}"
        if not any(map(str.isalnum, "".join(row))):  # A rule or a fence.
            continue
        try:
            if any(row[len(titles) :]):
                raise DataError(f"{place}: too many columns. Quote a name with commas.", file=file)
            row += [""] * len(titles)
            if not row[column]:
                raise DataError(f"{place} names no image.", file=file)
            row_split = (split is not None and split_named_in(row[split])) or own_split
            image = index.listed(file, row[column], row_split)
        except DataError:
            if lines is None:
                raise
            continue
        row_split = row_split or folder_of(index.root, image).split
        result.append(Row(place, image, row_split, [row[n] for n in kept]))
    return Table(file, [titles[n] for n in kept], result)


def class_names(file: Path) -> dict[int, str]:
    """A list of names by their line numbers from 0. A blank line keeps its number, unnamed."""
    lines = files.read_lines(file)
    if not any(lines[1::2]):  # Saved with a blank line after each.
        lines = lines[::2]
    return {number: files.class_name(line, file) for number, line in enumerate(lines) if line}


def names_near(root: Path, file: Path) -> dict[int, str]:
    """`class_names` of the list in `root` that is nearest to `file`, if there is one."""
    found = files.find_files(root, (".txt", ".names", ".labels"))
    lists = [x for x in found if x.name.lower() in NAME_FILES and x != file]
    names = class_names(files.nearest(file, lists)) if lists else {}
    numbered = [re.fullmatch(r"(\d+)[\s,;:]+(.+)", name) for name in names.values()]
    if (
        all(numbered)
        and len({int(x[1]) - n for n, x in zip(names, numbered, strict=True) if x}) == 1
    ):
        return {int(match[1]): match[2] for match in numbered if match}  # Lines such as `0 rose`.
    return names


def with_listed_splits(dataset: Dataset, lists: Sequence[Path]) -> Dataset:
    """A set without splits, divided by those of `lists` that name a split and its images.

    A line starts with an image's path or bare name, and may go on with its label file.
    """
    records = dataset.splits[UNSPLIT]
    by_stem = collections.defaultdict(list)
    for record in records:
        by_stem[PurePosixPath(record.name).stem].append(record)

    def named(line: str) -> list[Record]:
        match = LINE.fullmatch(line)
        name = PurePosixPath((match["path"] if match else line).replace("\\", "/"))
        alike = by_stem.get(name.name) or by_stem.get(name.stem, [])
        return [x for x in alike if PurePosixPath(x.name).parent.name == name.parent.name] or alike

    splits: dict[str, dict[int, Record]] = collections.defaultdict(dict)
    issues = []
    for file in lists:
        split = split_names.of_file(file)
        start = files.head(file).decode(errors="replace").splitlines()[:_SAMPLED_ROWS]
        if not split or not any(named(line.strip()) for line in start):
            continue
        for number, line in enumerate(files.read_lines(file), start=1):
            if len(alike := named(line)) > 1:
                message = f"{file}, line {number} fits both {alike[0].name} and {alike[1].name}."
                raise DataError(f"{message} List it with its folder.", file=file)
            if alike:
                splits[split][id(alike[0])] = alike[0]
            elif line:
                advice = f"line {number}: give {line} labels, or delete the line."
                issues.append(DataIssue(str(file), "Skipped listed images without labels", advice))
    if not splits:
        return dataset
    ordered: dict[str, Sequence[Record]] = {
        name: [x for x in records if id(x) in listed] for name, listed in splits.items()
    }
    if rest := [x for x in records if not any(id(x) in listed for listed in splits.values())]:
        ordered[UNSPLIT] = rest
    return dataclasses.replace(dataset, splits=ordered).with_issues(issues)
