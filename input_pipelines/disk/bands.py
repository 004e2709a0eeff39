"""From an image's stored bands, of any depth, to uint8 RGB."""

import contextlib
import contextvars
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from input_pipelines.disk import limits
from input_pipelines.errors import UnreadableError

# Cameras keep 10, 12 or 14 bits in 16-bit files, which would otherwise come out black.
_WHITE_LEVELS = (255, 1023, 4095, 16383, 65535)
_OUTLIER_SHARE, _MIN_OUTLIERS = 1e-4, 4  # Of an image's values at either end, such as hot pixels.
_OVERSHOOT, _MIN_USED_SHARE = 1.1, 1 / 8  # Of a usual range, by floats.

#: The values for black and white by type of sample, or under None for every type.
Ranges = Mapping[str | None, Sequence[float]]
_ranges = contextvars.ContextVar[Ranges | None]("ranges", default=None)


def ranges_of(value_range: Any, fitted: Sequence[Sequence[Any]] | None) -> Ranges:
    """From `data.value_range` and `data.value_ranges`. A range set by hand holds for every type."""
    if value_range in (None, "per_file"):
        return {}
    by_type: Ranges = {sample_type: (black, white) for sample_type, black, white in fitted or ()}
    return by_type if tuple(value_range) in by_type.values() else {None: value_range}


@contextlib.contextmanager
def scaled_from(ranges: Ranges) -> Iterator[None]:
    """In the block, images of over 8 bits use these ranges. Without one, an image gets its own."""
    token = _ranges.set(ranges)
    try:
        yield
    finally:
        _ranges.reset(token)


def sample_type(bands: np.ndarray) -> str:
    return "float" if bands.dtype.kind == "f" else bands.dtype.name


def extremes(bands: np.ndarray) -> tuple[float, float]:
    """The least and the greatest colour value in `[H, W, bands]`, but for outliers and no-data."""
    values = bands[..., : 3 if bands.shape[2] > 2 else 1].ravel()
    if values.dtype.kind in "if":
        values = values[(values > -9999) & (values < 1e30)]
    skipped = max(_MIN_OUTLIERS, int(_OUTLIER_SHARE * len(values)))
    if len(values) > 16 * skipped:
        least, most = np.partition(values, (skipped, -1 - skipped))[[skipped, -1 - skipped]]
        if least < most:  # Or else the outliers are all that the image shows.
            values = np.array([least, most])
    return float(values.min(initial=0)), float(values.max(initial=0))


def fitting_range(least: float, most: float, sample_type: str) -> tuple[float, float]:
    """The values for black and white: the usual range that suits these, or else these."""
    if least < -0.05 * most:  # As in CT scans, and not just noise around black.
        return least, max(most, least + 1)
    if sample_type != "float":
        return 0, next((level for level in _WHITE_LEVELS if most <= level), most)
    level = next((level for level in (1, *_WHITE_LEVELS) if most <= _OVERSHOOT * level), most)
    return 0, most if 0 < most < _MIN_USED_SHARE * level else level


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
        ranges, kind = _ranges.get() or {}, sample_type(bands)
        black, white = ranges.get(kind) or ranges.get(None) or fitting_range(*extremes(bands), kind)
        scaled = (np.nan_to_num(colours, posinf=0).clip(black, white) - np.float64(black)) * (
            255 / (white - black)
        )
        colours = np.rint(scaled).astype(np.uint8)
    if has_transparency(bands, tiff):
        alpha = bands[..., -1:] / np.float32(np.iinfo(bands.dtype).max)
        colours = np.rint(colours * alpha + 255 * (1 - alpha)).astype(np.uint8)
    colours = np.ascontiguousarray(colours)
    return cv2.cvtColor(colours, cv2.COLOR_GRAY2RGB) if colours.shape[2] == 1 else colours
