"""Which values each of a data set's masks holds, counted once and cached."""

import collections
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from input_pipelines.disk import cache
from input_pipelines.errors import DataError, UnreadableError
from input_pipelines.formats.masks import records

_MAX_VALUES = 2**14


class Contents(NamedTuple):
    """One mask's values, as `records.read_values` gives them."""

    values: Sequence[int] = ()
    pixels: Sequence[int] = ()  # Of each value.
    inner: Sequence[int] = ()  # Of those, the pixels whose four neighbours are alike.
    colours: Sequence[int] = ()  # In a palette image, each value's colour.
    palette_size: int = 0

    def in_colour(self) -> "Contents":
        return self._replace(values=self.colours) if self.colours else self


def of_masks(root: Path, masks: Sequence[Path]) -> list[Contents]:
    """An unreadable mask has no values, as data validation reports and skips it later."""
    memo = cache.Memo("mask contents", str(root.absolute()))

    def of_mask(mask: Path) -> Contents:
        try:
            return Contents(*memo(cache.stamp(mask), lambda: _count(mask)))
        except UnreadableError:
            return Contents()

    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(of_mask, masks))
    memo.save(keep=map(cache.stamp, masks))
    if not any(x.values for x in found):
        _count(masks[0])  # No mask is readable, so raise the first one's error.
    return found


def totals(found: Sequence[Contents]) -> tuple[dict[int, int], dict[int, int]]:
    """The pixels, and the inner pixels, of each value over all the masks."""
    pixels, inner = collections.Counter[int](), collections.Counter[int]()
    for contents in found:
        for value, count, inside in zip(*contents[:3], strict=True):
            pixels[value] += count
            inner[value] += inside
    return pixels, inner


def _count(mask: Path) -> Contents:
    stored, palette = records.read_stored(mask)
    padded = np.pad(stored, 1, "edge")
    sides = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    on_edge = stored[np.logical_or.reduce([side != stored for side in sides])]
    if stored.dtype == np.uint8:
        counts = np.bincount(stored.ravel())
        values, pixels = np.flatnonzero(counts), counts[counts > 0]
    else:
        values, pixels = np.unique(stored, return_counts=True)
    if len(values) > _MAX_VALUES:
        message = f"{mask} holds {len(values):,} different values, like a photo and not a mask."
        raise DataError(message, file=mask)
    inner = pixels - np.bincount(np.searchsorted(values, on_edge), minlength=len(values))
    colours = [] if palette is None else np.take(palette, values, mode="clip").tolist()
    size = 0 if palette is None else len(palette)
    return Contents(values.tolist(), pixels.tolist(), inner.tolist(), colours, size)
