"""An object's outline (polygons or RLE) packed into bytes. Empty bytes mean no outline."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np
from pycocotools import mask as rle

from input_pipelines.errors import DataError

_POLYGONS, _RLE = b"P", b"R"
_SEPARATOR = np.array(np.nan).tobytes()


def of_polygons(polygons: Iterable[Any]) -> bytes:
    """Packs polygons of x, y, x, y, ... in pixels, flat or in pairs. Raises ValueError if odd."""
    parts = (np.array(polygon, np.float64).reshape(-1, 2) for polygon in polygons)
    kept = [part.tobytes() for part in parts if len(part) >= 3 and np.isfinite(part).all()]
    return _POLYGONS + _SEPARATOR.join(kept) if kept else b""


def of_coco(segmentation: Any) -> bytes:
    """Packs a COCO `segmentation`. Raises ValueError, KeyError or TypeError if it is malformed."""
    if segmentation and isinstance(segmentation, dict):
        (height, width), counts = map(int, segmentation["size"]), segmentation["counts"]
        if not isinstance(counts, str):
            counts = [int(count) for count in counts]
            if min(counts) < 0 or sum(counts) != height * width:
                raise ValueError("the run lengths do not add up to the size")
        return _RLE + json.dumps({"size": [height, width], "counts": counts}).encode()
    is_flat = bool(segmentation) and not isinstance(segmentation[0], list)
    return of_polygons([segmentation] if is_flat else segmentation or ())


def bounds(outline: bytes) -> tuple[float, ...]:
    """An outline's bounding box (x0, y0, x1, y1) in pixels."""
    if outline.startswith(_RLE):
        x, y, width, height = rle.toBbox(_compressed(json.loads(outline[1:]))).tolist()
        return x, y, x + width, y + height
    points = np.concatenate(_polygons(outline)).reshape(-1, 2)
    return (*points.min(0).tolist(), *points.max(0).tolist())


def to_mask(outline: bytes, size: tuple[int, ...], name: object) -> np.ndarray:
    """Rasterises an outline to a bool mask of `size` (height, width). `name` is for errors."""
    if outline.startswith(_POLYGONS):
        # Drawing takes memory in proportion to the edges' lengths.
        near = [np.clip(part, -max(size), 2 * max(size)).tolist() for part in _polygons(outline)]
        return rle.decode(rle.merge(rle.frPyObjects(near, *size))).view(bool)
    runs = json.loads(outline[1:])
    if tuple(runs["size"]) != size:
        message = f"{name} has the height and width {size}, but one of its masks {runs['size']}."
        raise DataError(message, file=name)
    try:
        return rle.decode(_compressed(runs)).view(bool)
    except ValueError as error:
        raise DataError(f"A mask of {name} has damaged run lengths.", file=name) from error


def _polygons(outline: bytes) -> list[np.ndarray]:
    values = np.frombuffer(outline[1:], np.float64)
    return [part[np.isfinite(part)] for part in np.split(values, np.flatnonzero(np.isnan(values)))]


def _compressed(runs: dict[str, Any]) -> dict[str, Any]:
    return runs if isinstance(runs["counts"], str) else rle.frPyObjects(runs, *runs["size"])
