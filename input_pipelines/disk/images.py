"""Decoding image files to uint8 RGB `[H, W, 3]`, turned as their EXIF tags say."""

import contextlib
import contextvars
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from input_pipelines.disk import bands, files, limits
from input_pipelines.errors import DataError, UnreadableError

#: What Pillow raises for a damaged file.
PILLOW_ERRORS = (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError)
# Pillow would warn about large photos, and about those that `opened` refuses itself.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, 2 * limits.PIXELS)
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_BITS_PER_SAMPLE, _SAMPLES_PER_PIXEL = 258, 277
_PNG_TAIL = 2**16
# The steps along rows and columns for each EXIF orientation. From 5 on, a transposition is first.
_STEPS = {2: (1, -1), 3: (-1, -1), 4: (-1, 1), 5: (1, 1), 6: (1, -1), 7: (-1, -1), 8: (-1, 1)}


class Header(NamedTuple):
    stored: tuple[int, int]  # (width, height).
    orientation: int = 1  # EXIF's.
    has_frames: bool = False

    @property
    def size(self) -> tuple[int, int]:
        return self.stored[::-1] if self.orientation > 4 else self.stored

    def as_stored(self, declared: tuple[int, ...] | None, name: object) -> bool:
        """Whether labels for a `declared` (width, height) ignore EXIF. Raises if neither fits."""
        if declared not in (None, self.size, self.stored):
            raise DataError(
                f"{name} has the width and height {self.size}, but its labels say {declared}. "
                "If it was resized after labelling, scale the labels too.",
                file=name,
            )
        return declared not in (None, self.size)


class FileInfo(NamedTuple):
    """What an image's file held, which its RGB pixels no longer show."""

    file_bytes: int = 0
    values: tuple[str, float, float] | None = None  # Over 8 bits: its sample type and extremes.
    notes: tuple[str, ...] = ()


_watched = contextvars.ContextVar[list[FileInfo] | None]("decoded", default=None)


@contextlib.contextmanager
def watching() -> Iterator[list[FileInfo]]:
    """Yields a list that starts with an empty entry, and gains one for each image decoded."""
    token = _watched.set(decoded := [FileInfo()])
    try:
        yield decoded
    finally:
        _watched.reset(token)


def opened(file: Path | bytes, name: object) -> Image.Image:
    """Opens an image lazily, reading only its header. `name` is for error messages."""
    try:
        image = Image.open(io.BytesIO(file) if isinstance(file, bytes) else file)
    except FileNotFoundError as error:
        raise UnreadableError(f"{name} does not exist.", file=name) from error
    except Image.DecompressionBombError:
        image = None
    except PILLOW_ERRORS as error:
        raise damaged(name, error) from error
    if image is None or image.width * image.height > limits.PIXELS:
        message = f"{name} is past the limit of {limits.PIXELS:,} pixels. Shrink it."
        raise UnreadableError(message, file=name)
    return image


def damaged(name: object, error: Exception) -> UnreadableError:
    if "truncated" in str(error).lower():
        message = f"{name} is damaged: the file is truncated. Copy or download it again."
        return UnreadableError(message, file=name)
    return UnreadableError(f"{name} is damaged, or is not an image.", file=name)


def header(file: Path | bytes, name: object = None) -> Header:
    try:
        image = opened(file, name or file)
    except UnreadableError:
        data = file if isinstance(file, bytes) else files.read_bytes(file)
        if not data.startswith(_TIFF_STARTS):
            raise
        return stored_bands(data, name or file)[1]
    with image:
        return _header(image)


def _header(image: Any) -> Header:
    tagged = image.format not in ("PNG", "JPEG") or image.info.keys() & {"exif", "xmp"}
    if image.format == "PNG" and not tagged:
        # The tags may follow the pixels, and Pillow decodes those to find out.
        image.fp.seek(max(0, image.fp.seek(0, io.SEEK_END) - _PNG_TAIL))
        tagged = b"eXIf" in image.fp.read() or "Raw profile type exif" in image.info
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation) if tagged else None
    except PILLOW_ERRORS:
        orientation = None
    size = image.size
    if image.format == "TIFF":  # Pillow reports the turned size of these alone.
        size = image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
    # The further frames of a phone's JPEG are previews and depth maps.
    has_frames = image.format != "MPO" and getattr(image, "is_animated", False)
    return Header(size, int(orientation) if orientation in _STEPS else 1, has_frames)


def size(path: Path) -> tuple[int, int]:
    """An image's (width, height) after EXIF rotation, as `read` returns it."""
    return header(path).size


def read(path: Path, declared: tuple[int, ...] | None = None) -> np.ndarray:
    return decode(files.read_bytes(path), path, declared)


def decode(file: bytes, name: object, declared: tuple[int, ...] | None = None) -> np.ndarray:
    """Decodes an image with EXIF rotation, unless the labels' `declared` size is the unrotated."""
    values, about = stored_bands(file, name)
    if (watched := _watched.get()) is not None:
        watched.append(_described(file, values, about))
    if not about.as_stored(declared, name):
        values = _turned(values, about.orientation)
    return bands.to_rgb(values, is_tiff(file))


def _described(file: bytes, values: np.ndarray, about: Header) -> FileInfo:
    notes = []
    if about.has_frames:
        notes.append("Images hold several pages or frames, of which only the first is used")
    if values.shape[2] == 4 and not bands.has_transparency(values, is_tiff(file)):
        notes.append("The images' fourth band is not transparency, and is left out")
    deep = (
        None if values.dtype == np.uint8 else (bands.sample_type(values), *bands.extremes(values))
    )
    return FileInfo(len(file), deep, tuple(notes))


def is_tiff(file: bytes) -> bool:
    return file.startswith(_TIFF_STARTS)


def stored_bands(file: bytes, name: object) -> tuple[np.ndarray, Header]:
    """The first frame as `[H, W, bands]` in the file's own depth, and not yet turned."""
    try:
        image: Any = opened(file, name)
    except UnreadableError:
        if not is_tiff(file):
            raise
        values = bands.of_tiff(file, name)  # Pillow knows only some layouts of bands.
        return values, Header((values.shape[1], values.shape[0]))
    about = _header(image)
    if image.format == "TIFF" and image.mode not in ("CMYK", "P", "PA", "LAB", "YCbCr"):
        count, bits = image.tag_v2.get(_SAMPLES_PER_PIXEL, 1), image.tag_v2.get(_BITS_PER_SAMPLE)
        if count > 3 or np.max(bits or 1) > 8:  # Pillow would drop bits, or divide by "alpha".
            return bands.of_tiff(file, name), about
    if (pixels := _by_opencv(image, file)) is not None:
        return pixels, about
    try:
        values = _bands_of(image)
    except PILLOW_ERRORS as error:
        raise damaged(name, error) from error
    if image.format == "TIFF":  # Pillow has turned it.
        values = _turned(values, {6: 8, 8: 6}.get(about.orientation, about.orientation))
    return values, about


def _by_opencv(image: Image.Image, file: bytes) -> np.ndarray | None:
    """OpenCV is faster, and keeps 16 bits of colour. It would fill in a JPEG that is cut short."""
    data, png = np.frombuffer(file, np.uint8), image.format == "PNG"
    maybe_deep = (png and file[24] == 16) or image.format in ("PPM", "JPEG2000")
    if maybe_deep and len(image.getbands()) > 1:
        values = cv2.imdecode(data, cv2.IMREAD_UNCHANGED)
        if values is None or values.ndim != 3 or values.dtype != np.uint16:
            return None
        return values[..., [2, 1, 0, 3][: values.shape[2]]]
    plain = image.mode in ("RGB", "L", "P") and "transparency" not in image.info
    if plain and (png or (image.format == "JPEG" and file.endswith(b"\xff\xd9"))):
        return cv2.imdecode(data, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
    return None


def _bands_of(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        return np.atleast_3d(np.asarray(image))
    return np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))


def _turned(values: np.ndarray, orientation: int) -> np.ndarray:
    rows, columns = _STEPS.get(orientation, (1, 1))
    return (values.swapaxes(0, 1) if orientation > 4 else values)[::rows, ::columns]


def from_memory(pixels: Any, name: str) -> np.ndarray:
    if isinstance(pixels, Image.Image):
        return bands.to_rgb(_bands_of(ImageOps.exif_transpose(pixels)))
    array = np.asarray(pixels)
    if array.dtype.kind == "f" and array.size and array.min() >= 0 and array.max() <= 1:
        array = np.rint(255 * array).astype(np.uint8)
    has_image_shape = array.size and array.ndim >= 2 and array.shape[2:] in ((), (1,), (3,), (4,))
    if array.dtype not in (np.uint8, np.uint16) or not has_image_shape:
        raise DataError(
            f"{name} is {array.dtype} of shape {array.shape}. An image is [H, W], [H, W, 3] or "
            "[H, W, 4], as uint8, as uint16 or as floats from 0 to 1.",
            file=name,
        )
    return bands.to_rgb(np.atleast_3d(array).copy())


def as_file(file: bytes, name: object, declared: tuple[int, ...] | None) -> bytes:
    """The image file, re-encoded unrotated if the labels' `declared` size ignores its EXIF tag."""
    if not header(file, name).as_stored(declared, name):
        return file
    return cv2.imencode(".png", decode(file, name, declared)[..., ::-1])[1].tobytes()
