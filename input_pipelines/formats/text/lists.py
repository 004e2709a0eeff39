"""Lists of images with their text: plain, CSV and TSV, and SEE's ground truth and curricula."""

import collections
import dataclasses
import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from input_pipelines.dataset import UNSPLIT, Dataset, parse_split
from input_pipelines.disk import files
from input_pipelines.disk.tables import cells
from input_pipelines.errors import DataError, DataIssue
from input_pipelines.formats import foreign, split_names
from input_pipelines.formats.image_lists import LINE, NO_LABELS
from input_pipelines.formats.pairing import ImageIndex, folder_of
from input_pipelines.formats.text import tables
from input_pipelines.formats.text.records import TextRecord, alphabet, dataset_of, tidy

_ENDING = files.IMAGE_ENDING.pattern
# MJSynth's lists give a word's number, and the word itself is in the file's name.
_SYNTHETIC_WORD = re.compile(r"/\d+_([^_/]+)_(\d+)\.jpg$")
_ICDAR_WORD = re.compile(r' "((?:[^"\\]|\\["\\])*)"')  # It escapes with backslashes.
_NEVER_QUOTED = "rec_gt.txt"  # PPOCRLabel's.
_STATE_FILES = ("filestate.txt",)  # PPOCRLabel's record of the pages that were checked.
_MAX_SEARCHED = 200_000  # For unlisted images. Walking the folders of a larger set takes minutes.
_SEE_HEADER = re.compile(r"(\d+)\t(\d+)")


def read(path: Path, char_map: str | None = None) -> Dataset | None:
    """Reads a list, a folder of lists or a curriculum. `char_map` is for SEE's own files."""
    if path.suffix.lower() == ".json" and path.is_file():
        return _curriculum(path, char_map)
    listings = [path] if path.is_file() else files.near(path, files.LIST_SUFFIXES)
    splits: dict[str, list[TextRecord]] = collections.defaultdict(list)
    kind, problems = "text lists", []
    for listing in (x for x in listings if x.suffix.lower() in files.LIST_SUFFIXES):
        root = path.parent if listing == path else path
        if listing.name.lower() in _STATE_FILES or foreign.refusal_of(listing):
            problems.append(
                DataIssue(str(listing), "Skipped lists without texts", "Nothing to do.")
            )
        elif found := _listed(listing, root, char_map):
            own = listing != path and split_names.of_labels(root, listing)
            for record in found:
                splits[own or folder_of(root, record.path).split or UNSPLIT].append(record)
            kind = "SEE" if _is_see_format(listing) else kind
        else:
            files.forget(listing)
    if not splits:
        return None
    problems += _unlisted(path, splits)
    return dataset_of(path, kind, splits).with_issues(problems)


def _unlisted(path: Path, splits: Mapping[str, Sequence[TextRecord]]) -> list[DataIssue]:
    """An issue for each image without a text. Raises for one that has two."""
    texts: dict[Path, str] = {}
    for record in (record for records in splits.values() for record in records):
        if texts.setdefault(record.path, record.text) != record.text:
            message = f"{record.path} is listed as {texts[record.path]!r} and as {record.text!r}."
            raise DataError(
                f"{message} Remove one, or give one list as data.path.", file=record.path
            )
    if path.is_file() or len(texts) > _MAX_SEARCHED:
        return []
    index = ImageIndex(path, files.find_files(path, files.IMAGE_SUFFIXES), ())
    return index.unused(texts, "List it with its text.")


def _listed(listing: Path, root: Path, char_map: str | None) -> list[TextRecord]:
    if NO_LABELS.search(listing.name):
        return []
    if not re.search(_ENDING.encode(), files.head(listing), re.I):
        return []
    is_table = listing.suffix.lower() in (".csv", ".tsv") and not _is_see_format(listing)
    images = functools.cache(
        lambda: ImageIndex(root, files.find_files(root, files.IMAGE_SUFFIXES), [listing])
    )
    records = []
    for number, path, text in tables.rows(listing) if is_table else _lines(listing, char_map):
        if odd := re.search(r"[\x00-\x08\x0e-\x1f\x7f]", text):
            message = f"{listing}, line {number}: the text has the control code {odd[0]!r}."
            raise DataError(message, file=listing)
        image = _find(path.replace("\\", "/"), listing, images)
        name = image.relative_to(root).as_posix() if image.is_relative_to(root) else path
        records.append(TextRecord(name, image, tidy(text)))
    return records


def _is_see_format(listing: Path) -> bool:
    return bool(re.match(rb"\W*\d+\t\d+\s", files.head(listing)))


def _lines(listing: Path, char_map: str | None) -> Iterator[tuple[int, str, str]]:
    """Each image's line number, path and text."""
    lines = {number: line for number, line in enumerate(files.read_lines(listing), start=1) if line}
    shape = _SEE_HEADER.fullmatch(lines[min(lines)])
    first = lines[min(lines)]
    if shape or not (LINE.fullmatch(first) or re.match(r"[^\s,;#]*(\w\.\w|[\d/\\])", first)):
        del lines[min(lines)]  # A header, and no mistyped path.
    matches = {number: LINE.fullmatch(line) for number, line in lines.items()}
    texts = [match["rest"] for match in matches.values() if match and match["rest"]]
    if all(text.lower().endswith((*files.IMAGE_SUFFIXES, ".xml", ".json")) for text in texts):
        return
    characters = _CharMap(listing, char_map)
    for number, match in matches.items():
        place = f"{listing}, line {number}"
        if match is None:
            message = (
                f"{place}: expected an image's path and its text, and found {lines[number][:60]!r}."
            )
            raise DataError(message, file=listing)
        text = match["rest"] or ""
        if shape:
            text = _see_text(cells(text, "\t"), int(shape[1]), int(shape[2]), characters, place)
        elif (word := _SYNTHETIC_WORD.search(match["path"])) and word[2] == text:
            text = word[1]
        elif match["separator"] == "," and (escaped := _ICDAR_WORD.fullmatch(text)):
            text = re.sub(r"\\(.)", r"\1", escaped[1])
        elif match["separator"] in (",", ";", "\t") and listing.name != _NEVER_QUOTED:
            if len(fields := cells(text, match["separator"])) > 1:
                message = f"{place}: too many columns. Quote a text with commas."
                raise DataError(message, file=listing)
            text = "".join(fields)
        yield number, match["path"], text


def _find(name: str, listing: Path, images: Callable[[], ImageIndex]) -> Path:
    for folder in ("", "images", listing.stem):
        if os.path.isfile(image := files.child(listing.parent, folder) / name):
            return image
    return images().listed(listing, name, parse_split(listing.stem)[0])


class _CharMap(dict[str, str]):
    """SEE's map from class index to character, loaded lazily as not every list needs one."""

    def __init__(self, listing: Path, given: str | None) -> None:
        self.listing, self._given = listing, given

    def __missing__(self, index: str) -> str:
        if not self:
            folders = (self.listing.parent, self.listing.parent.parent)
            near = (file for folder in folders for file in sorted(folder.glob("*char*map*.json")))
            file = Path(self._given).expanduser() if self._given else next(near, None)
            if file is None:
                message = f"{self.listing} holds class indices. Set data.char_map=FILE."
                raise DataError(message, file=self.listing)
            try:
                self.update({k: chr(x) for k, x in files.read_json(file).items()})
            except (ValueError, TypeError, AttributeError, OverflowError) as error:
                message = f"{file} must map class indices to code points: {error}"
                raise DataError(message, file=file) from error
            self["0"] = ""
        if index not in self:
            raise KeyError(index)
        return self[index]


def _see_text(
    fields: list[str], regions: int, length: int, characters: _CharMap, place: str
) -> str:
    if len(fields) == 1 < regions * length:
        return fields[0]
    if len(fields) != regions * length:
        message = f"{place}: expected {regions * length} labels, and found {len(fields)}."
        raise DataError(message, file=characters.listing)
    try:
        text = [characters[field] for field in fields]
    except KeyError as error:
        message = f"{place}: the char map has no class {error}."
        raise DataError(message, file=characters.listing) from error
    words = ("".join(text[start : start + length]) for start in range(0, len(text), length))
    return (" " if length > 1 else "").join(words)


def _curriculum(file: Path, char_map: str | None) -> Dataset:
    try:
        levels = [
            {"train": file.parent / level["train"], "val": file.parent / level["validation"]}
            for level in files.read_json(file)
        ]
        if not levels:
            raise ValueError
    except (ValueError, KeyError, TypeError) as error:
        message = f"{file} must list levels, each with a `train` and a `validation` file."
        raise DataError(message, file=file) from error
    sets = []
    for level in levels:
        splits = {name: _listed(listing, file.parent, char_map) for name, listing in level.items()}
        sets.append(dataset_of(level["train"], "SEE", splits))
    classes = alphabet(category.name for level in sets for category in level.classes)
    return dataclasses.replace(sets[-1], classes=classes, easier=tuple(sets[:-1]))
