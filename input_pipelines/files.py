"""Finding, reading and checksumming the files of a data set."""

import contextlib
import dataclasses
import hashlib
import io
import os
import tempfile
import tokenize
import zlib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from input_pipelines.errors import DataError
from input_pipelines.example import Example, Objects

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
_AS_STORED = cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION


def find_files(root: Path, suffixes: Collection[str]) -> list[Path]:
    """The files under `root` with one of the suffixes in any letter case, sorted, none hidden."""
    found, seen = [], set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen:  # A link back to a folder above would never end.
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(s for s in subfolders if not s.startswith((".", "__MACOSX")))
        wanted = (name for name in names if os.path.splitext(name)[1].lower() in suffixes)
        found += [Path(folder, name) for name in wanted if not name.startswith(".")]
    return sorted(found)


def nearest(file: Path, others: Sequence[Path]) -> Path:
    """The first of `others` that is beside `file`, or else has the most folder names in common."""
    own = set(file.parent.parts)
    return min(others, key=lambda x: (x.parent != file.parent, -len(own & set(x.parent.parts))))


def cache_folder() -> Path:
    """Where Foveal keeps what it can make again. It may not exist yet, or be writable."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "foveal"


def cached_array(kind: str, source: Path, make: Callable[[Path], np.ndarray]) -> np.ndarray:
    """What `make` derives from a file, kept until that changes."""
    status = source.stat()
    key = f"{source.resolve()} {status.st_size} {status.st_mtime_ns}".encode(errors="replace")
    cached = cache_folder() / kind / f"{hashlib.sha256(key).hexdigest()}.npy"
    with contextlib.suppress(DataError):
        return decode_array(read_bytes(cached), cached)
    array = make(source)
    with contextlib.suppress(OSError):  # Without a cache it is only slower.
        cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=cached.parent, delete=False) as partial:
            np.save(partial, array)
        os.replace(partial.name, cached)
    return array


def read_bytes(path: Path, limit: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limit)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from error


def read_lines(path: Path) -> list[str]:
    """A text file's lines, stripped; blank ones stay, so that line numbers hold."""
    data = read_bytes(path)
    encoding = "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    try:
        return [line.strip() for line in data.decode(encoding).splitlines()]
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text: {error}. Save it as UTF-8.") from error


def read_image(path: Path) -> np.ndarray:
    """Any ordinary image file as uint8 RGB `[H, W, 3]`, turned as its EXIF tag says."""
    return decode_image(read_bytes(path), str(path))


def decode_image(file: bytes, name: str) -> np.ndarray:
    data = np.frombuffer(file, np.uint8)
    image = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB) if data.size else None
    if image is None:
        raise DataError(f"{name} is damaged, or is not an image.")
    return image


def decode_array(file: bytes, path: Path) -> np.ndarray:
    """An `.npy` file. One that holds pickled objects is refused, not run."""
    try:
        return np.lib.format.read_array(io.BytesIO(file), allow_pickle=False)
    except (ValueError, EOFError, MemoryError, SyntaxError, tokenize.TokenError) as error:
        raise DataError(f"{path} is damaged, or is not a NumPy array of numbers.") from error


def image_size(path: Path) -> tuple[int, int]:
    """The (width, height) that `read_image` gives, from the file's header alone."""
    size, turned = _header(path)
    return size[::-1] if turned else size


def _header(path: Path) -> tuple[tuple[int, int], bool]:
    """The stored (width, height), and whether an EXIF tag swaps them."""
    try:
        with Image.open(path) as image:
            # A PNG's tags may follow its pixels, and looking there would decode it.
            tagged = image.format != "PNG" or "exif" in image.info
            orientation = image.getexif().get(ExifTags.Base.Orientation) if tagged else None
            return image.size, orientation in (5, 6, 7, 8)
    except FileNotFoundError as error:
        raise DataError(f"{path} does not exist.") from error
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"{path} is damaged, or is not an image.") from error


def file_digest(path: Path, max_bytes: int) -> int:
    """A checksum of a file's size and its first `max_bytes`."""
    return zlib.crc32(read_bytes(path, max_bytes), path.stat().st_size % 2**32)


@dataclasses.dataclass(frozen=True)
class ImageRecord:
    """An image file and the objects in it."""

    name: str
    path: Path
    objects: Objects
    declared_size: tuple[int, int] | None = None  # (width, height), as its labels say.
    image_id: int | str | None = None

    def load(self) -> Example:
        image = decode_image(self.image_file(), str(self.path))
        return Example(self.name, image, self.objects, image_id=self.image_id)

    def size(self) -> tuple[int, int]:
        return self.declared_size or image_size(self.path)

    def image_file(self) -> bytes:
        if not self._labelled_unturned():
            return read_bytes(self.path)
        pixels = cv2.imdecode(np.frombuffer(read_bytes(self.path), np.uint8), _AS_STORED)
        return b"" if pixels is None else cv2.imencode(".png", pixels)[1].tobytes()

    def digest(self, max_bytes: int) -> int:
        self._labelled_unturned()
        return zlib.crc32(self.objects.to_bytes(), file_digest(self.path, max_bytes))

    def _labelled_unturned(self) -> bool:
        """Whether the labelling tool ignored the EXIF tag. Any other size is refused."""
        stored, turned = _header(self.path)
        if self.declared_size in (None, stored[::-1] if turned else stored):
            return False
        if self.declared_size == stored:
            return True
        raise DataError(
            f"{self.path} has the width and height {stored}, but its labels say "
            f"{self.declared_size}. If it was resized after labelling, scale the labels too."
        )


def declared_size(width: object, height: object) -> tuple[int, int] | None:
    """From a label file's fields, which tools may leave out or at zero."""
    try:
        size = int(float(str(width))), int(float(str(height)))
    except (ValueError, OverflowError):
        return None
    return size if min(size) > 0 else None
