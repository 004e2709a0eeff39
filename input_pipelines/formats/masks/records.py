"""Reading mask files, and mapping their stored values to class labels."""

import dataclasses
import functools
import zlib
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from input_pipelines.disk import files, images
from input_pipelines.errors import DataError, UnreadableError
from input_pipelines.example import IGNORE, Example

#: Added to a packed colour 0xRRGGBB, to tell it from an index.
COLOUR = 1 << 24
_UNKNOWN = 256
_PNG_END = b"IEND\xaeB`\x82"


def describe_value(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def read_values(path: Path) -> np.ndarray:
    """A mask's values `[H, W]`: palette or grey indices, or else `COLOUR | 0xRRGGBB`."""
    return decode_values(files.read_bytes(path), path)


def decode_values(data: bytes, path: Path) -> np.ndarray:
    image = images.opened(data, f"The mask {path}")
    # OpenCV is faster, but knows no palettes, and prints warnings about odd or cut files.
    if image.mode == "L" and not image.info and data.endswith(_PNG_END):
        values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        if values is not None:
            return values
    try:
        image.load()
    except images.PILLOW_ERRORS as error:
        message = f"The mask {path} is damaged, or is not an image."
        raise UnreadableError(message, file=path) from error
    if image.format == "JPEG":
        return _from_jpeg(np.asarray(image.convert("L")), path)
    if image.mode in ("1", "LA"):
        image = image.convert("L")
    if len(image.getbands()) == 1:
        return np.asarray(image) if image.mode in ("L", "P") else np.asarray(image).astype(np.int32)
    red, green, blue = np.moveaxis(np.asarray(image.convert("RGB")).astype(np.int32), -1, 0)
    return COLOUR | red << 16 | green << 8 | blue


def _from_jpeg(grey: np.ndarray, path: Path) -> np.ndarray:
    if ((grey > 48) & (grey < 207)).mean() > 0.02 or 0 < grey.max() < 128:
        message = f"{path} is a JPEG, which blurs class values. Export the masks as PNG."
        raise DataError(message, file=path)
    return np.where(grey > 127, 255, 0).astype(np.uint8)


@dataclasses.dataclass(frozen=True)
class MaskEncoding:
    """Maps each value that a data set's masks may store to a class label or `IGNORE`."""

    labels: dict[int, int]
    expected: str  # Describes the valid values, for error messages.

    def decode(self, values: np.ndarray, path: Path) -> np.ndarray:
        if values.dtype == np.uint8:
            if not (self._by_byte[: int(values.max()) + 1] == _UNKNOWN).any():
                return cv2.LUT(values, self._by_byte.astype(np.uint8))
            labels = cv2.LUT(values, self._by_byte)
        else:
            stored, places = np.unique(values, return_inverse=True)
            labels = self._table(stored.tolist())[places].reshape(values.shape)
        if labels.max() == _UNKNOWN:
            self.require_known(np.unique(values).tolist(), path)
        return labels.astype(np.uint8)

    @functools.cached_property
    def _by_byte(self) -> np.ndarray:
        return self._table(range(256))

    def _table(self, stored: Iterable[int]) -> np.ndarray:
        return np.array([self.label_of(value) for value in stored], np.uint16)

    def label_of(self, value: int) -> int:
        grey = value & 255
        if value not in self.labels and value == COLOUR | grey * 0x010101:
            value = grey  # Indices saved as RGB.
        elif value not in self.labels and value < 256:
            value = COLOUR | value * 0x010101  # A colour mask that has only greys, saved as grey.
        return self.labels.get(value, _UNKNOWN)

    def require_known(self, values: list[int], path: Path) -> None:
        if bad := [value for value in values if self.label_of(value) == _UNKNOWN]:
            shown = ", ".join(map(describe_value, bad[:8])) + (", ..." if len(bad) > 8 else "")
            message = f"The mask {path} holds {shown}, but should hold {self.expected}."
            raise DataError(message, file=path)


def plain_coding(classes: int) -> MaskEncoding:
    labels = {label: label for label in range(classes)} | {IGNORE: IGNORE}
    expected = f"classes from 0 to {classes - 1}, or {IGNORE} for pixels to ignore"
    return MaskEncoding(labels, expected)


@dataclasses.dataclass(frozen=True)
class MaskRecord:
    name: str
    path: Path
    mask_path: Path
    coding: MaskEncoding

    def load(self) -> Example:
        mask = self.coding.decode(read_values(self.mask_path), self.mask_path)
        return Example(self.name, image_under(self.path, self.mask_path, mask), mask=mask)

    def image_file(self) -> bytes:
        return images.as_file(files.read_bytes(self.path), self.path, images.size(self.mask_path))

    def digest(self, max_bytes: int) -> int:
        digests = [files.file_digest(path, max_bytes) for path in (self.path, self.mask_path)]
        return zlib.crc32(repr(digests).encode())


def image_under(path: Path, mask_path: Path, mask: np.ndarray) -> np.ndarray:
    """Reads a mask's image, with or without EXIF rotation, whichever matches the mask's size."""
    file = files.read_bytes(path)
    try:
        return images.decode(file, path, mask.shape[::-1])
    except DataError:
        if mask.shape[::-1] != (header := images.header(file, path)).stored:
            require_same_size(path, header.size, mask_path, mask.shape[::-1])
        raise


def require_same_size(
    image: Path, size: tuple[int, ...], mask: Path, mask_size: tuple[int, ...]
) -> None:
    """Raises unless an image and its mask have the same (width, height)."""
    if size != mask_size:
        found, wanted = (f"{width}x{height}" for width, height in (mask_size, size))
        message = f"The mask {mask} is {found}, but its image {image} is {wanted}."
        raise DataError(f"{message} Save them at one size.", file=mask)
