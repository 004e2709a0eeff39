"""Reading mask files, and mapping their stored values to class labels."""

import dataclasses
import functools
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


def read_values(path: Path, by_colour: bool = False) -> np.ndarray:
    """A mask's values `[H, W]`: grey levels or palette indices, or else `COLOUR | 0xRRGGBB`.

    With `by_colour`, a palette image gives its colours.
    """
    values, palette = read_stored(path)
    return np.take(palette, values, mode="clip") if by_colour and palette is not None else values


def read_stored(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """A mask's values as `read_values` gives them, and its palette as packed colours, if any."""
    data = files.read_bytes(path)
    if path.suffix.lower() != ".npy":
        return decode(data, path)
    values = files.decode_array(data, path).squeeze()
    if values.ndim != 2 or values.dtype.kind not in "buif":
        raise UnreadableError(f"The mask {path} is no array of shape [H, W].", file=path)
    return _whole_numbers(values, path), None


def decode(data: bytes, path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """`read_stored` for the bytes of an image file."""
    image = images.opened(data, f"The mask {path}")
    # OpenCV is faster, but knows no palettes, and prints warnings about odd or cut files.
    if image.mode == "L" and not image.info and data.endswith(_PNG_END):
        values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        if values is not None:
            return values, None
    deep_colour = image.format == "PNG" and data[24] == 16 and len(image.getbands()) > 1
    try:
        image.load()
    except images.PILLOW_ERRORS as error:
        raise images.damaged(f"The mask {path}", error) from error
    if image.format == "JPEG":
        return _from_jpeg(np.asarray(image.convert("RGB")), path), None
    if image.mode == "P":
        return np.asarray(image), _packed(np.reshape(image.getpalette() or [0] * 3, (-1, 3)))
    if len(image.getbands()) == 1:
        return _whole_numbers(
            np.asarray(image.convert("L") if image.mode == "1" else image), path
        ), None
    rgba = np.asarray(image.convert("RGBA"))
    if deep_colour and (stored := images.stored_bands(data, path)[0][..., :3]).max() < 256:
        rgba = stored  # Pillow keeps only the upper byte.
    colours = _packed(rgba)
    if rgba.shape[2] == 4 and rgba[..., 3].min() < 255 and colours.min() == colours.max():
        return rgba[..., 3].copy(), None  # One colour, painted on a transparent layer.
    if rgba.shape[2] == 4 and rgba[..., 3].any():
        colours[rgba[..., 3] == 0] = COLOUR  # An eraser leaves the colour, and only hides it.
    return colours, None


def _packed(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(rgb[..., :3].astype(np.int32), -1, 0)
    return COLOUR | red << 16 | green << 8 | blue


def _whole_numbers(values: np.ndarray, path: Path) -> np.ndarray:
    """Negative values, which LabelMe and others use for pixels to ignore, become `IGNORE`."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind == "f" and (values != np.rint(values)).any():
        raise DataError(
            f"The mask {path} holds fractions, and classes are whole numbers.", file=path
        )
    values = values.astype(np.int32)
    return np.where(values < 0, IGNORE, values)


def _from_jpeg(rgb: np.ndarray, path: Path) -> np.ndarray:
    grey, in_colour = rgb.mean(-1), np.ptp(rgb, axis=-1).max() > 96
    between = ((grey > 48) & (grey < 207)).view(np.uint8)
    if in_colour or cv2.erode(between, np.ones((7, 7))).any() or 0 < grey.max() < 128:
        message = f"{path} is a JPEG, which blurs class values. Export the masks as PNG."
        raise DataError(message, file=path)
    return np.where(grey > 127, 255, 0).astype(np.uint8)


@dataclasses.dataclass(frozen=True)
class MaskEncoding:
    """Maps each value that a data set's masks may store to a class label or `IGNORE`."""

    labels: dict[int, int]
    expected: str  # Describes the valid values, for error messages.
    by_colour: bool = False  # Whether palette images mean their colours, and not their indices.

    def read(self, path: Path) -> np.ndarray:
        """A mask file's labels `[H, W]`."""
        return self.decode(read_values(path, self.by_colour), path)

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

    def require_known(self, values: Iterable[int], path: Path) -> None:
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

    @property
    def paths(self) -> tuple[Path, ...]:
        return self.path, self.mask_path

    def load(self) -> Example:
        mask = self.coding.read(self.mask_path)
        return Example(self.name, image_under(self.path, self.mask_path, mask), mask=mask)

    def image_file(self) -> bytes:
        size = read_values(self.mask_path).shape[::-1]
        return images.as_file(files.read_bytes(self.path), self.path, size)

    def digest(self, max_bytes: int) -> int:
        return files.files_digest(self.paths, max_bytes)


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
