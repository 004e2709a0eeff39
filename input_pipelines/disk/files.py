"""Finding, reading and checksumming the files of a data set."""

import contextlib
import contextvars
import io
import json
import os
import re
import tokenize
import unicodedata
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import numpy as np
from defusedxml import DefusedXmlException, ElementTree
from PIL import Image

from input_pipelines.disk import limits, listing, outputs
from input_pipelines.errors import DataError, UnreadableError

# Pillow knows these too, but they need another program, or their suffixes mostly mean other files.
_NO_IMAGES = ("BUFR", "EPS", "GRIB", "HDF5", "IPTC", "MPEG", "PALM", "PCD", "PDF", "WMF")
_COMMONEST = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
_OPENED = sorted(x for x, kind in Image.registered_extensions().items() if kind not in _NO_IMAGES)
IMAGE_SUFFIXES = tuple(dict.fromkeys([*_COMMONEST, *_OPENED]))
#: Finds the end of an image's name in a line of text.
IMAGE_ENDING = re.compile(rf"(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})\b", re.IGNORECASE)
LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst")
#: As the `max_bytes` of a digest: all of each file, or just what shows that it has changed.
WHOLE, STAMP = 2**30, -1
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\u2060\ufeff"))
_recorded = contextvars.ContextVar[set[str] | None]("recorded", default=None)


def find_files(root: Path, suffixes: Collection[str]) -> list[Path]:
    """The files under `root` with one of the suffixes in any letter case, sorted, none hidden."""
    seen, suffixes = set(), set(suffixes)

    def under(folder: Path) -> list[Path]:
        if (real := os.path.realpath(folder)) in seen:  # A link to a parent would loop for ever.
            return []
        seen.add(real)
        found: list[Path] = []
        for path, is_folder in listing.of(folder).entries(suffixes, nested=folder is not root):
            found += under(path) if is_folder else (path,)
        return found

    return under(root)


def images_in(paths: Iterable[Path]) -> list[Path]:
    suffixes = set(IMAGE_SUFFIXES)
    return [path for path in paths if path.suffix.lower() in suffixes]


def nearest(file: Path, others: Sequence[Path]) -> Path:
    """The first of `others` that is beside `file`, or else has the most folder names in common."""
    own = set(file.parent.parts)
    return min(others, key=lambda x: (x.parent != file.parent, -len(own & set(x.parent.parts))))


def near(folder: Path, suffixes: Collection[str], nested: bool = False) -> list[Path]:
    """As `find_files`, but only in `folder` and one level down, or else in its only folder."""
    entries = listing.of(folder).entries(suffixes, nested)
    found: list[Path] = []
    for path, is_folder in entries:
        found += (
            (x for x, deeper in listing.of(path).entries(suffixes, nested=True) if not deeper)
            if is_folder
            else (path,)
        )
    # An archive often unpacks into one more folder.
    return found or (near(entries[0][0], suffixes, nested=True) if len(entries) == 1 else [])


def child(folder: Path, relative: str) -> Path:
    """`folder / relative`, in whichever letter case exists."""
    for name in filter(None, relative.split("/")):
        if not os.path.exists(folder / name) and os.path.isdir(folder):
            name = next((x for x in sorted(os.listdir(folder)) if x.lower() == name.lower()), name)
        folder /= name
    return folder


@contextlib.contextmanager
def _reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise UnreadableError(f"{path} does not exist.", file=path) from error
    except (OSError, ValueError) as error:
        message = f"Cannot read {path}: {getattr(error, 'strerror', error)}."
        raise UnreadableError(message, file=path) from error


def read_bytes(path: Path | str, limit: int = -1) -> bytes:
    with _reading(path), open(path, "rb") as file:
        return file.read(limit)


@contextlib.contextmanager
def recording() -> Iterator[set[str]]:
    """Yields a set that gathers the label files and lists which the block reads in full."""
    token = _recorded.set(paths := set[str]())
    try:
        yield paths
    finally:
        _recorded.reset(token)


def record(paths: Iterable[Path | str]) -> None:
    """Counts files as read, where their content comes from a cache or from another library."""
    if (recorded := _recorded.get()) is not None:
        recorded.update(map(str, paths))


def forget(path: Path) -> None:
    """Counts a file as unread, after it has turned out to hold something else."""
    if (recorded := _recorded.get()) is not None:
        recorded.discard(str(path))


def read_at_most(path: Path, limit: int) -> bytes:
    record([path])
    if os.path.exists(path) and os.path.getsize(path) > limit:
        message = f"{path} is past the limit of {limit >> 20:,} MiB for such a file. Split it."
        raise DataError(message, file=path)
    return read_bytes(path)


def head(path: Path) -> bytes:
    """A text file's first 16 KiB without BOM and NULs, so that ASCII patterns match UTF-16 too."""
    start = read_bytes(path, 2**14).replace(b"\0", b"")
    return re.sub(rb"\A(\xef\xbb\xbf|\xff\xfe|\xfe\xff)", b"", start)


def tail(path: Path) -> bytes:
    """A text file's last 16 KiB, as `head` gives the first."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 2**14))
        return file.read().replace(b"\0", b"")
    return b""


def read_lines(path: Path) -> list[str]:
    """A text file's lines, stripped; blank ones stay, so that line numbers hold."""
    return [line.strip() for line in read_text(path).splitlines()]


def read_text(path: Path, limit: int = limits.SMALL_FILE_BYTES) -> str:
    data = read_at_most(path, limit)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        message = f"{path} is not UTF-8 text: {error}. Save it as UTF-8."
        raise DataError(message, file=path) from error


def read_json(path: Path, **options: Any) -> Any:
    text = read_text(path, limits.ANNOTATION_BYTES)
    try:
        return json.loads(text, **options)
    except RecursionError as error:
        raise DataError(f"{path} is nested too deeply to be labels.", file=path) from error
    except ValueError as error:
        raise DataError(f"{path} is not valid JSON: {error}.", file=path) from error


def read_xml(path: Path, limit: int = limits.SMALL_FILE_BYTES) -> Element:
    try:
        data = read_at_most(path, limit).lstrip()
        # The parser knows few of the encodings that a file can declare.
        declared = re.match(rb"""<\?xml[^>]*encoding=["']([\w-]+)""", data)
        return ElementTree.fromstring(data.decode(declared[1].decode()) if declared else data)
    except DefusedXmlException as error:
        message = f"{path} declares XML entities, which are never expanded."
        raise DataError(message, file=path) from error
    except DataError:
        raise
    except (ParseError, ValueError, LookupError) as error:
        raise DataError(f"{path} is not valid XML: {error}.", file=path) from error


def write(path: Path, content: str | bytes) -> None:
    """Writes a file of a data set, and makes its folders. Text is saved as UTF-8."""
    data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
    with outputs.atomic(path, flush=False) as draft:
        draft.write_bytes(data)


def decode_array(file: bytes, path: Path) -> np.ndarray:
    """Decodes the bytes of an `.npy` file. Pickled objects are refused, never run."""
    try:
        return np.lib.format.read_array(io.BytesIO(file), allow_pickle=False)
    except (ValueError, EOFError, MemoryError, SyntaxError, tokenize.TokenError) as error:
        message = f"{path} is damaged, or is not a NumPy array of numbers."
        raise UnreadableError(message, file=path) from error


def stamp(path: Path | str) -> str:
    """Changes with a file's content, even if a program sets its modification time back."""
    status = os.stat(path)
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def file_digest(path: Path | str, max_bytes: int) -> int:
    """A checksum of a file's size and its first `max_bytes`, or for `STAMP` of its `stamp`."""
    with _reading(path):
        if max_bytes == STAMP:
            return zlib.crc32(stamp(path).encode())
        return outputs.crc32(path, max_bytes, os.path.getsize(path) % 2**32)


def files_digest(paths: Iterable[Path | None], max_bytes: int) -> int:
    """One checksum over the `file_digest` of each path that is not None."""
    return zlib.crc32(repr([file_digest(path, max_bytes) for path in paths if path]).encode())


def declared_size(width: object, height: object) -> tuple[int, int] | None:
    """(width, height) from a label file's fields, or None if they are missing or zero."""
    try:
        size = int(float(str(width))), int(float(str(height)))
    except (ValueError, OverflowError):
        return None
    return size if min(size) > 0 else None


def tidy_name(name: str) -> str:
    """One form for names that differ only in their Unicode form or their white space."""
    return " ".join(unicodedata.normalize("NFC", name.translate(_INVISIBLE)).split())


def class_name(value: object, file: Path) -> str:
    if not isinstance(value, str | int) or not (name := tidy_name(str(value))):
        raise DataError(f"{file} has a class whose name is empty, or is not text.", file=file)
    return name
