"""An object's outline packed into bytes. Empty bytes mean no outline.

An outline is polygons, COCO's run lengths, a small bitmap, or a union of those with holes.
"""

import json
import struct
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as rle

from input_pipelines.disk import limits
from input_pipelines.errors import DataError

_POLYGONS, _RLE, _BITMAP, _COMPOUND = b"P", b"R", b"B", b"C"
_SEPARATOR = np.array(np.nan).tobytes()
_PLACE = struct.Struct("<4q")  # A bitmap's left, top, width and height.
_UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(48) / 48)


class ShortRunsError(ValueError):
    """Compressed run lengths do not add up to their mask's size."""


def of_polygons(polygons: Iterable[Any]) -> bytes:
    """Packs polygons of x, y, x, y, ... in pixels, flat or in pairs. Raises ValueError if odd."""
    parts = (np.array(polygon, np.float64).reshape(-1, 2) for polygon in polygons)
    kept = [part.tobytes() for part in parts if len(part) >= 3 and np.isfinite(part).all()]
    return _POLYGONS + _SEPARATOR.join(kept) if kept else b""


def of_coco(segmentation: Any) -> bytes:
    """Packs a COCO `segmentation`. Raises ValueError, KeyError or TypeError if it is malformed."""
    if segmentation and isinstance(segmentation, dict):
        (height, width), counts = map(int, segmentation["size"]), segmentation["counts"]
        runs = _uncompressed(counts) if isinstance(counts, str) else [int(x) for x in counts]
        if min(runs, default=0) < 0 or sum(runs) != height * width:
            kind = ShortRunsError if isinstance(counts, str) else ValueError
            raise kind("the run lengths do not add up to the size")
        counts = counts if isinstance(counts, str) else runs
        return _RLE + json.dumps({"size": [height, width], "counts": counts}).encode()
    is_flat = bool(segmentation) and not isinstance(segmentation[0], list)
    return of_polygons([segmentation] if is_flat else segmentation or ())


def of_bitmap(mask: np.ndarray, left: int, top: int) -> bytes:
    """Packs a bool mask `[h, w]` whose first pixel is the image's (left, top)."""
    x, y, width, height = cv2.boundingRect(np.ascontiguousarray(mask, bool).view(np.uint8))
    bits = zlib.compress(np.packbits(mask[y : y + height, x : x + width]).tobytes(), 1)
    return _BITMAP + _PLACE.pack(left + x, top + y, width, height) + bits if width else b""


def union(parts: Sequence[bytes], holes: Sequence[bytes] = ()) -> bytes:
    """What lies in any of the parts and in none of the holes."""
    if not holes and all(part.startswith(_POLYGONS) for part in parts):
        return _POLYGONS + _SEPARATOR.join(part[1:] for part in parts) if parts else b""
    if not holes and len(parts) == 1:
        return parts[0]
    return _COMPOUND + json.dumps([[x.hex() for x in side] for side in (parts, holes)]).encode()


def corners(box: Sequence[float], radians: float = 0) -> np.ndarray:
    """The corners `[4, 2]` of (x0, y0, x1, y1), turned clockwise on screen about its centre."""
    x0, y0, x1, y1 = box
    points = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], np.float64)
    if not radians:
        return points
    offsets = (points - points.mean(0)).view(complex) * np.exp(1j * radians)
    return (offsets.view(float) + points.mean(0)).round(6)


def ellipse(centre: Sequence[float], radii: Sequence[float], radians: float = 0) -> np.ndarray:
    """Points `[48, 2]` as (x, y) on an ellipse that is turned clockwise on screen."""
    rim = (radii[0] * _UNIT_CIRCLE.real + 1j * radii[1] * _UNIT_CIRCLE.imag) * np.exp(1j * radians)
    return np.column_stack([rim.real + centre[0], rim.imag + centre[1]])


def polygons(outline: bytes) -> list[np.ndarray] | None:
    """The polygons, each `[n, 2]` as (x, y), or None for another kind of outline."""
    if not outline.startswith(_POLYGONS):
        return None
    values = np.frombuffer(outline[1:], np.float64)
    parts = np.split(values, np.flatnonzero(np.isnan(values)))
    return [part[np.isfinite(part)].reshape(-1, 2) for part in parts]


def quadrilateral(outline: bytes) -> np.ndarray | None:
    """The corners `[4, 2]` of an outline that is one polygon of four, and else None."""
    if len(outline) != 1 + 8 * len(_SEPARATOR) or not outline.startswith(_POLYGONS):
        return None
    return np.frombuffer(outline[1:], np.float64).reshape(4, 2)


def encloses(outer: np.ndarray, inner: np.ndarray) -> bool:
    """Whether all the corners of one polygon `[n, 2]` lie strictly inside another."""
    contour = outer.astype(np.float32)
    return all(cv2.pointPolygonTest(contour, point, False) > 0 for point in inner.tolist())


def bounds(outline: bytes) -> tuple[float, ...]:
    """An outline's bounding box (x0, y0, x1, y1) in pixels."""
    if outline.startswith(_RLE):
        x, y, width, height = rle.toBbox(_compressed(json.loads(outline[1:]))).tolist()
    elif outline.startswith(_BITMAP):
        x, y, width, height = _PLACE.unpack_from(outline, 1)
    else:
        parts = polygons(outline) or [np.reshape(bounds(x), (2, 2)) for x in _sides(outline)[0]]
        points = np.concatenate(parts)
        return (*points.min(0).tolist(), *points.max(0).tolist())
    return x, y, x + width, y + height


def to_mask(outline: bytes, size: tuple[int, ...], name: object) -> np.ndarray:
    """Rasterises an outline to a bool mask of `size` (height, width). `name` is for errors."""
    if parts := polygons(outline):
        # Drawing takes memory in proportion to the edges' lengths.
        clipped = [np.clip(part, -max(size), 2 * max(size)) for part in parts]
        edges = (np.abs(part - np.roll(part, 1, 0)).max(1).clip(1) for part in clipped)
        if (length := sum(x.sum() for x in edges)) > limits.OUTLINE_PIXELS:
            raise DataError(
                f"{name} has an outline {length:,.0f} pixels long, past the limit of "
                f"{limits.OUTLINE_PIXELS:,}. Simplify it, or save it as a mask.",
                file=name,
            )
        near = [part.ravel().tolist() for part in clipped]
        return rle.decode(rle.merge(rle.frPyObjects(near, *size))).view(bool)
    if outline.startswith(_BITMAP):
        x, y, width, height = _PLACE.unpack_from(outline, 1)
        bits = np.frombuffer(zlib.decompress(outline[1 + _PLACE.size :]), np.uint8)
        crop = np.unpackbits(bits, count=width * height).reshape(height, width)
        crop, mask = crop[max(-y, 0) :, max(-x, 0) :], np.zeros(size, bool)
        window = mask[max(y, 0) :, max(x, 0) :][: crop.shape[0], : crop.shape[1]]
        window[:] = crop[: window.shape[0], : window.shape[1]]
        return mask
    if outline.startswith(_COMPOUND):
        mask = np.zeros(size, bool)
        for value, side in zip((True, False), _sides(outline), strict=True):
            for part in side:
                mask[to_mask(part, size, name)] = value
        return mask
    runs = json.loads(outline[1:])
    if tuple(runs["size"]) != size:
        message = f"{name} has the height and width {size}, but one of its masks {runs['size']}."
        raise DataError(message, file=name)
    return rle.decode(_compressed(runs)).view(bool)


def _sides(compound: bytes) -> list[list[bytes]]:
    return [list(map(bytes.fromhex, side)) for side in json.loads(compound[1:])]


def _compressed(runs: dict[str, Any]) -> dict[str, Any]:
    return runs if isinstance(runs["counts"], str) else rle.frPyObjects(runs, *runs["size"])


def _uncompressed(counts: str) -> list[int]:
    """The run lengths in COCO's text, which pycocotools would decode without checking them.

    Each character holds five bits and a flag for more. From the fourth on, a run is stored as its
    difference from the last but one.
    """
    codes = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - ord("0")
    ends = np.flatnonzero(codes & 32 == 0)
    if not len(ends) or ends[-1] != len(codes) - 1:
        return []
    lengths = np.diff(ends, prepend=-1)
    starts = ends + 1 - lengths
    shifts = 5 * (np.arange(len(codes)) - np.repeat(starts, lengths))
    runs = np.add.reduceat((codes & 31) << shifts, starts) - (codes[ends] >> 4 & 1) * 32**lengths
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs.tolist()
