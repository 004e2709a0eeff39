"""Boxes as rows: tables for many images, or a text file of `class x0 y0 x1 y1` for each."""

import contextlib
import functools
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from input_pipelines.dataset import UNSPLIT, Dataset
from input_pipelines.disk import files, images
from input_pipelines.errors import DataError, UnreadableError
from input_pipelines.formats import foreign, image_lists
from input_pipelines.formats.image_lists import Row, Table
from input_pipelines.formats.objects import box_columns, records
from input_pipelines.formats.objects.box_columns import Columns
from input_pipelines.formats.objects.collector import Collector, ImageAnnotation, ObjectAnnotation
from input_pipelines.formats.objects.table import AnnotationTable
from input_pipelines.formats.pairing import ImageIndex, folder_of

_NAMED_BOX = re.compile(r"(\D.*?)[\s,]+" + r"[\s,]+".join([r"(-?[\d.]+)"] * 4))
_BOX_TITLE = re.compile(r"(?i)b?box(es)?|bounding[ _]?box")
_HEADER = "Give it a header, such as `image,xmin,ymin,xmax,ymax,class` or `image,x,y,w,h,class`."


def read(path: Path, masks: bool = False) -> Dataset | None:
    root = path if path.is_dir() else path.parent
    lists = [x for x in image_lists.candidates(path) if not foreign.refusal_of(x)]
    if not lists and not (path.is_dir() and files.find_files(path, [".txt"])):
        return None
    found = files.find_files(root, files.IMAGE_SUFFIXES)
    index = ImageIndex(root, found, lists)
    samples = [x for file in lists if (x := image_lists.sample(file, index)) and _may_hold_boxes(x)]
    # Untitled tables with different columns are side notes on another kind of labels.
    widths = {len(table.titles) for table in samples if not any(table.titles)}
    lists = [table.file for table in samples if len(widths) < 2 or any(table.titles)]
    texts = [x for x in files.find_files(path, [".txt"]) if index.knows(x.stem)]
    if lists or not any(map(_starts_with_a_box, texts[:20])):
        texts = []
    if not (lists or texts):
        return None
    sources = [*lists, *files.find_files(root, [".txt", ".names"]), *found]
    table = AnnotationTable.cached(path, sources, lambda: _collect(index, lists, texts), "rows")
    return records.dataset_of(path, "box table", table, masks)


def _starts_with_a_box(file: Path) -> bool:
    match = _NAMED_BOX.fullmatch(
        files.head(file).decode(errors="replace").partition("\n")[0].strip()
    )
    return bool(match) and not re.search(r"\s-?[\d.]+\s", f"{match and match[1]} ")


def _may_hold_boxes(table: Table) -> bool:
    if any(table.titles):
        return box_columns.by_titles(_with_box_unpacked(table).titles) is not None
    numbers = _numbers(table.rows).reshape(len(table.rows), len(table.titles))
    coordinates = ~np.isnan(numbers).all(0) & ~np.isin(numbers, (0, 1)).all(0)
    return bool(coordinates.sum() >= 4 and len(table.titles) <= 7)


def _numbers(rows: Sequence[Row]) -> np.ndarray:
    """`[rows, cells]`, with NaN for what is no number."""

    def number(cell: str) -> float:
        try:
            return float(cell.replace(",", ".", 1) if re.fullmatch(r"-?\d+,\d+", cell) else cell)
        except ValueError:
            return math.nan

    numbers = np.array([list(map(number, row.cells)) for row in rows], float)
    return np.where(np.isinf(numbers), np.nan, numbers)


def _with_box_unpacked(table: Table) -> Table:
    """A column `bbox` holds `[x, y, width, height]`, as COCO's does."""
    column = next((n for n, x in enumerate(table.titles) if _BOX_TITLE.fullmatch(x)), None)
    if column is None or box_columns.by_titles(table.titles):
        return table
    rows = []
    for row in table.rows:
        values = re.findall(r"[^\s,;()\[\]]+", row.cells[column]) or [""] * 4
        if len(values) != 4:
            message = (
                f"{row.place}: `{table.titles[column]}` must hold the four numbers of one box."
            )
            raise DataError(message, file=table.file)
        rows.append(row._replace(cells=[*row.cells[:column], *values, *row.cells[column + 1 :]]))
    titles = [*table.titles[:column], *(f"bbox_{x}" for x in "xywh"), *table.titles[column + 1 :]]
    return Table(table.file, titles, rows)


def _per_image(texts: list[Path], index: ImageIndex) -> Table:
    rows = []
    for file, image in index.one_label_each({x: index.find(x, [x.stem]) for x in texts}).items():
        split = folder_of(index.root, image).split
        rows.append(Row(str(file), image, split, [""] * 5))  # So that an empty file counts too.
        for number, line in enumerate(files.read_lines(file), start=1):
            if match := _NAMED_BOX.fullmatch(line):
                rows.append(Row(f"{file}, line {number}", image, split, list(match.groups())))
            elif line:
                message = f"{file}, line {number}: expected a class and four numbers."
                raise DataError(message, file=file)
    return Table(texts[0], [""] * 5, rows)


def _collect(index: ImageIndex, lists: list[Path], texts: list[Path]) -> Collector:
    collector, by_image = Collector(), dict[Path, tuple[ImageAnnotation, Path]]()
    read = (
        [_per_image(texts, index)] if texts else [image_lists.read_table(x, index) for x in lists]
    )
    tables = [_with_box_unpacked(table) for table in read if table]

    @functools.cache
    def size_of(image: Path) -> tuple[int, int] | None:
        with contextlib.suppress(UnreadableError):  # Data validation reports and skips it later.
            return images.size(image)
        return None

    untitled = [table for table in tables if not any(table.titles)]
    inferred = _inferred(untitled, size_of, collector) if untitled else None
    for table in tables:
        for row in table.rows:
            name = (
                row.image.relative_to(index.root)
                if row.image.is_relative_to(index.root)
                else row.image
            )
            split = row.split or UNSPLIT
            new = ImageAnnotation(name.as_posix(), row.image, size_of(row.image), [split])
            if (owner := by_image.setdefault(row.image, (new, table.file))[1]) != table.file:
                message = f"{row.image} is listed twice, in {owner} and {table.file}."
                raise DataError(f"{message} Give one file as data.path.", file=table.file)
        columns = box_columns.by_titles(table.titles) or inferred
        assert columns is not None
        _add(collector, table, columns, [by_image[row.image][0] for row in table.rows], index.root)
    collector.annotations = [annotation for annotation, _ in by_image.values()]
    collector.note_unpaired(index, "cells in a row for it")
    return collector


def _inferred(
    tables: Sequence[Table], size_of: Callable[[Path], tuple[int, int] | None], collector: Collector
) -> Columns:
    rows = [row for table in tables for row in table.rows if any(row.cells) and size_of(row.image)]
    sizes, file = np.array([size_of(row.image) for row in rows]).reshape(-1, 2), tables[0].file
    numbers = _numbers(rows)
    mostly_numbers = np.isnan(numbers).mean(0) < 0.5 if rows else False
    if gaps := np.argwhere(np.isnan(numbers) & mostly_numbers).tolist():
        row, column = gaps[0]
        message = f"{rows[row].place}: expected a number, and found {rows[row].cells[column]!r}."
        raise DataError(message, file=file)
    readings = box_columns.by_values(numbers, sizes) if rows else []
    if len(readings) != 1:
        ways = " or as ".join(dict.fromkeys(_described(x) for x in readings))
        fault = (
            f"its boxes can be read as {ways}" if readings else "its boxes do not fit their images"
        )
        raise DataError(f"{file} has no header, and {fault}. {_HEADER}", file=file)
    collector.remarks.append(
        f"The boxes are read as {_described(readings[0])}, the one way that fits."
    )
    return readings[0]


def _described(columns: Columns) -> str:
    if columns.label is None:
        return f"({columns.form})"
    return (
        f"(class, {columns.form})" if columns.label < columns.box[0] else f"({columns.form}, class)"
    )


def _require_plain_numbers(table: Table, columns: Columns) -> None:
    """Among whole numbers, `1,300` and `1.300` may well have a separator of thousands."""
    cells = [(row.place, row.cells[column]) for row in table.rows for column in columns.box]
    fractions = [(place, cell) for place, cell in cells if re.search("[.,]", cell)]
    if fractions and all(re.fullmatch(r"[1-9]\d?[.,]\d{3}", cell) for _, cell in fractions):
        place, cell = fractions[0]
        if len(fractions) < len(cells):
            raise DataError(
                f"{place}: write {cell} without a separator of thousands.", file=table.file
            )


def _add(
    collector: Collector, table: Table, columns: Columns, owners: list[ImageAnnotation], root: Path
) -> None:
    """`owners` has the annotation of each row. A row without a box only names its image."""
    file, numbers = table.file, _numbers(table.rows)
    values = numbers[:, list(columns.box)]
    _require_plain_numbers(table, columns)
    sizes = np.array([owner.size or (1, 1) for owner in owners])
    scaled = box_columns.in_pixels(np.nan_to_num(values), columns.form, sizes)
    boxes, names = box_columns.corners(scaled, columns.form).tolist(), None
    for row, owner, box, missing in zip(table.rows, owners, boxes, np.isnan(values), strict=True):
        if missing.all() and not any(row.cells[x].lower() not in ("", "nan") for x in columns.box):
            continue
        with collector.deferring_errors(file):
            if missing.any():
                raise DataError(f"{row.place}: a box needs four numbers, as ({columns.form}).")
            name = "object" if columns.label is None else row.cells[columns.label]
            if not name:
                raise DataError(f"{row.place}: the box has no class.")
            if name.isdecimal():
                names = image_lists.names_near(root, file) if names is None else names
                name = names.get(int(name), f"class_{name}")
            item = ObjectAnnotation(files.class_name(name, file), box)
            collector.add(owner, item, file, row.place)
    used = {*columns.box, columns.label}
    words = [
        x for n, x in enumerate(table.titles) if n not in used and np.isnan(numbers[:, n]).all()
    ]
    if columns.label is None and words:
        advice = f"If `{words[0]}` holds their classes, title it `class`."
        collector.note(file, "Tables whose boxes all get the class `object`", advice)
    collector.skipped_fields.update(
        title or f"column {n + 2}" for n, title in enumerate(table.titles) if n not in used
    )
