"""Decoding image files to uint8 RGB `[H, W, 3]`."""

import io
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from input_pipelines.disk import files, limits
from input_pipelines.errors import DataError, UnreadableError

#: What Pillow raises for a damaged file.
PILLOW_ERRORS = (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError)
# Pillow's default warns at a third of our limit, which large photos exceed.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, limits.PIXELS)


class Header(NamedTuple):
    stored: tuple[int, int]  # (width, height).
    turned: bool  # Whether the EXIF orientation swaps width and height.

    @property
    def size(self) -> tuple[int, int]:
        return self.stored[::-1] if self.turned else self.stored

    def as_stored(self, declared: tuple[int, ...] | None, name: object) -> bool:
        """Whether labels for a `declared` (width, height) ignore EXIF. Raises if neither fits."""
        if declared not in (None, self.size, self.stored):
            raise DataError(
                f"{name} has the width and height {self.size}, but its labels say {declared}. "
                "If it was resized after labelling, scale the labels too.",
                file=name,
            )
        return declared not in (None, self.size)


def opened(file: Path | bytes, name: object) -> Image.Image:
    """Opens an image lazily, reading only its header. `name` is for error messages."""
    try:
        image = Image.open(io.BytesIO(file) if isinstance(file, bytes) else file)
    except FileNotFoundError as error:
        raise UnreadableError(f"{name} does not exist.", file=name) from error
    except Image.DecompressionBombError:
        image = None
    except PILLOW_ERRORS as error:
        raise UnreadableError(f"{name} is damaged, or is not an image.", file=name) from error
    if image is None or image.width * image.height > limits.PIXELS:
        message = f"{name} is past the limit of {limits.PIXELS:,} pixels. Shrink it."
        raise UnreadableError(message, file=name)
    return image


def header(file: Path | bytes, name: object = None) -> Header:
    with opened(file, name or file) as image:
        return _header(image)


def _header(image: Image.Image) -> Header:
    # A PNG's tags may follow its pixels, and looking there would decode it.
    tagged = image.format not in ("PNG", "JPEG") or image.info.keys() & {"exif", "xmp"}
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation) if tagged else None
    except PILLOW_ERRORS:
        orientation = None
    return Header(image.size, orientation in (5, 6, 7, 8))


def size(path: Path) -> tuple[int, int]:
    """An image's (width, height) after EXIF rotation, as `read` returns it."""
    return header(path).size


def read(path: Path, declared: tuple[int, ...] | None = None) -> np.ndarray:
    return decode(files.read_bytes(path), path, declared)


def decode(file: bytes, name: object, declared: tuple[int, ...] | None = None) -> np.ndarray:
    """Decodes an image with EXIF rotation, unless the labels' `declared` size is the unrotated."""
    image = opened(file, name)
    as_stored = declared is not None and _header(image).as_stored(declared, name)
    # OpenCV is faster, but would fill in a JPEG that is cut short.
    plain = image.mode in ("RGB", "L", "P") and "transparency" not in image.info
    plain &= b"tiff:Orientation" not in image.info.get("xmp", b"")  # Only Pillow reads that.
    if plain and (image.format == "PNG" or (image.format == "JPEG" and file.endswith(b"\xff\xd9"))):
        flags = cv2.IMREAD_COLOR_RGB | as_stored * cv2.IMREAD_IGNORE_ORIENTATION
        if (pixels := cv2.imdecode(np.frombuffer(file, np.uint8), flags)) is not None:
            return pixels
    try:
        return _as_rgb(image if as_stored else ImageOps.exif_transpose(image))
    except PILLOW_ERRORS as error:
        raise UnreadableError(f"{name} is damaged, or is not an image.", file=name) from error


def from_memory(pixels: Any, name: str) -> np.ndarray:
    if isinstance(pixels, Image.Image):
        return _as_rgb(ImageOps.exif_transpose(pixels))
    array = np.asarray(pixels)
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if array.dtype.kind == "f" and array.size and array.min() >= 0 and array.max() <= 1:
        array = np.rint(255 * array).astype(np.uint8)
    has_image_shape = array.size and array.ndim >= 2 and array.shape[2:] in ((), (3,), (4,))
    if array.dtype != np.uint8 or not has_image_shape:
        raise DataError(
            f"{name} is {array.dtype} of shape {array.shape}. An image is [H, W], [H, W, 3] or "
            "[H, W, 4], as uint8 or as floats from 0 to 1.",
            file=name,
        )
    return _as_rgb(Image.fromarray(array))


def _as_rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image), posinf=0).clip(0)
        # Cameras keep 10, 12 or 14 bits in such files, which would otherwise come out black.
        tops = (1, 255, 1023, 4095, 16383, 65535)[image.mode != "F" :]
        top = next((top for top in tops if values.max() <= top), values.max())
        return cv2.cvtColor(np.rint(values * (255 / top)).astype(np.uint8), cv2.COLOR_GRAY2RGB)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.array(image.convert("RGB"))


def as_file(file: bytes, name: object, declared: tuple[int, ...] | None) -> bytes:
    """The image file, re-encoded unrotated if the labels' `declared` size ignores its EXIF tag."""
    if not header(file, name).as_stored(declared, name):
        return file
    return cv2.imencode(".png", decode(file, name, declared)[..., ::-1])[1].tobytes()
