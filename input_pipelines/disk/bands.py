"""From an image's stored bands, of any depth, to uint8 RGB."""

import contextlib
import contextvars
import io
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from input_pipelines.disk import limits
from input_pipelines.errors import UnreadableError

# Cameras keep 10, 12 or 14 bits in 16-bit files, which would otherwise come out black.
_WHITE_LEVELS = (255, 1023, 4095, 16383, 65535)
_value_range = contextvars.ContextVar[Sequence[float] | None]("value_range", default=None)


@contextlib.contextmanager
def scaled_from(value_range: Sequence[float] | None) -> Iterator[None]:
    """In the block, images of over 8 bits map these two values to black and white.

    With None, each image is scaled by `fitting_range` of its own values.
    """
    token = _value_range.set(value_range)
    try:
        yield
    finally:
        _value_range.reset(token)


def extremes(bands: np.ndarray) -> tuple[float, float]:
    """The least and the greatest value of the colours in `[H, W, bands]`, without no-data marks."""
    values = bands[..., : 3 if bands.shape[2] > 2 else 1]
    if values.dtype.kind in "if":
        values = values[(values > -9999) & (values < 1e30)]
    return float(values.min(initial=0)), float(values.max(initial=0))


def fitting_range(least: float, most: float, floats: bool) -> tuple[float, float]:
    """The values for black and white: the usual range that holds these, or else these."""
    if least < -0.05 * most:  # As in CT scans, and not just noise around black.
        return least, max(most, least + 1)
    levels = (1, *_WHITE_LEVELS) if floats else _WHITE_LEVELS
    return 0, next((level for level in levels if most <= level), most)


def of_tiff(file: bytes, name: object) -> np.ndarray:
    """The first page of a TIFF as `[H, W, bands]`, in its own type."""
    import tifffile

    try:
        with tifffile.TiffFile(io.BytesIO(file)) as tiff:
            page = tiff.pages.first
            count, pixels = page.samplesperpixel, page.imagewidth * page.imagelength
            with_alpha = count == 2 and any(page.extrasamples)
            inverted = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
            values = page.asarray() if pixels <= limits.PIXELS and count <= 4 else None
    except Exception as error:  # The codecs raise many kinds.
        raise UnreadableError(f"{name} is damaged, or is not an image.", file=name) from error
    if count not in (1, 3, 4) and not with_alpha:
        raise UnreadableError(
            f"{name} has {count} bands. Foveal reads one, three, or the first three of four. "
            "Save the three bands that show your objects best.",
            file=name,
        )
    if values is None or values.dtype.kind not in "buif" or len(page.axes.strip("S")) != 2:
        raise UnreadableError(f"{name} is too large, or is no flat image.", file=name)
    if inverted and values.dtype.kind == "u":
        values = (2**page.bitspersample - 1) - values
    return np.moveaxis(values, 0, -1) if page.axes[0] == "S" else np.atleast_3d(values)


def has_transparency(bands: np.ndarray, tiff: bool) -> bool:
    """Whether the last of two or four bands is alpha, and not, say, infrared.

    Tags cannot tell, since writers call any fourth band alpha. Real alpha is mostly opaque where it
    is not empty. Outside TIFF, where no-data borders are rare, it may also be mostly empty.
    """
    if bands.shape[2] not in (2, 4) or bands.dtype.kind != "u":
        return False
    last = bands[..., -1]
    visible, opaque = np.count_nonzero(last), np.count_nonzero(last == np.iinfo(last.dtype).max)
    return bool(2 * opaque >= visible > 0 or (not tiff and 2 * visible <= last.size))


def to_rgb(bands: np.ndarray, tiff: bool = False) -> np.ndarray:
    """`[H, W, 1 to 4]` as uint8 RGB. What is transparent becomes white."""
    colours = bands[..., : 3 if bands.shape[2] > 2 else 1]
    if colours.dtype != np.uint8:
        floats = colours.dtype.kind == "f"
        black, white = _value_range.get() or fitting_range(*extremes(bands), floats)
        scaled = (np.nan_to_num(colours, posinf=0).clip(black, white) - np.float64(black)) * (
            255 / (white - black)
        )
        colours = np.rint(scaled).astype(np.uint8)
    if has_transparency(bands, tiff):
        alpha = bands[..., -1:] / np.float32(np.iinfo(bands.dtype).max)
        colours = np.rint(colours * alpha + 255 * (1 - alpha)).astype(np.uint8)
    colours = np.ascontiguousarray(colours)
    return cv2.cvtColor(colours, cv2.COLOR_GRAY2RGB) if colours.shape[2] == 1 else colours
