"""Test-time views of an image (scales, flips, sliding windows), and joining their class scores."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from input_pipelines.example import IGNORE, Example, Sample
from input_pipelines.transforms import warps
from input_pipelines.transforms.segmentation import ResizeRule
from trainers.config import rules
from trainers.config.keys import INFERENCE, NOT_EXPORT, Key
from trainers.config.values import as_pair
from trainers.errors import ConfigError

WINDOW = Key("test.window", None, rules.SIZE, "The size of a sliding window: N or (height, width).",
             load=as_pair, commands=INFERENCE)  # fmt: skip
STRIDE = Key("test.stride", None, rules.SIZE, "The window's step; by default two thirds of it.",
             load=as_pair, commands=NOT_EXPORT)  # fmt: skip


def require_stride_within(window: Sequence[int] | None, stride: Sequence[int] | None) -> None:
    if stride and not (window and np.less_equal(stride, window).all()):
        raise ConfigError(f"test.stride={stride} needs a test.window at least as large.")


class Tile(NamedTuple):
    """The scale, flip and window that one test-time view shows of an image."""

    size: tuple[int, int]  # (height, width) of the scaled image.
    flipped: tuple[int, ...]  # Axes: 0 for up-down, 1 for left-right.
    rows: slice  # Within the scaled and flipped image.
    columns: slice


def window_starts(length: int, window: int, stride: int) -> list[int]:
    """Sliding-window offsets along one axis. The last is moved inside, so none needs padding."""
    last = max(length - window, 0)
    return [*range(0, last, stride), last]


def bucket(side: int) -> int:
    """Rounds a side up to 32, 64, 96, 128, 192, 256, 384, ..., so that few shapes are compiled."""
    step = max(32, 2 ** (side - 1).bit_length() // 4)
    return math.ceil(side / step) * step


@dataclasses.dataclass(frozen=True)
class Tiling:
    """Cuts an image into test-time views as the `test` keys say. Sizes are (height, width)."""

    sizing: ResizeRule
    scales: tuple[float, ...] = (1.0,)
    flip: bool = False
    flip_vertical: bool = False
    window: tuple[int, int] | None = None
    stride: tuple[int, int] | None = None

    def cut(self, example: Example) -> Iterator[tuple[Sample, Tile]]:
        """Yields each view's `image` and `mask`, padded right and below to a `bucket` size."""
        whole = example.mask
        if whole is None:
            whole = np.full(example.image.shape[:2], IGNORE, np.uint8)
        choices = ([(), (0,)] if self.flip_vertical else [()], [(), (1,)] if self.flip else [()])
        for scale in self.scales:
            height, width = (max(1, int(side * scale + 0.5)) for side in self.sizing(example.image))
            size = (height, width)
            matrix = np.diag([*np.divide(size, whole.shape)[::-1], 0])[:2]
            image = warps.resize(example.image, size)
            mask = warps.warp(whole, matrix, size, IGNORE, nearest=True)
            for down, across in itertools.product(*choices):
                axes = down + across
                for rows, columns in itertools.product(*map(self._spans, (0, 1), size)):
                    sample = _padded(*(np.flip(x, axes)[rows, columns] for x in (image, mask)))
                    yield sample, Tile(size, axes, rows, columns)

    def _spans(self, axis: int, length: int) -> list[slice]:
        window = self.window[axis] if self.window else length
        stride = self.stride[axis] if self.stride else max(1, 2 * window // 3)
        return [slice(at, min(at + window, length)) for at in window_starts(length, window, stride)]


def _padded(image: np.ndarray, mask: np.ndarray) -> Sample:
    below, right = (bucket(side) - side for side in mask.shape)
    # A blank border, which training crops seldom have, would spoil the rows beside it.
    image = np.pad(image, ((0, below), (0, right), (0, 0)), "symmetric")
    return {"image": image, "mask": np.pad(mask, ((0, below), (0, right)), constant_values=IGNORE)}


def mean_logits(
    tiles: Sequence[Tile], logits: Sequence[np.ndarray], size: tuple[int, ...]
) -> Iterator[np.ndarray]:
    """Each class's map `[H, W]` at `size` in turn, from the tiles' `logits [C, h, w]`.

    Windows are averaged where they overlap, and then scales and flips. A class at a time, because
    all of them at a photo's size would not fit in memory.
    """
    grouped = itertools.groupby(zip(tiles, logits, strict=True), lambda x: x[0][:2])
    passes = [list(group) for _, group in grouped]  # One for each scale and flip.
    coverage = [_paste([(t, np.ones(x.shape[1:], np.float32)) for t, x in p]) for p in passes]
    for label in range(len(logits[0])):
        total = np.zeros(size, np.float32)
        for group, count in zip(passes, coverage, strict=True):
            total += cv2.resize(_paste([(tile, x[label]) for tile, x in group]) / count, size[::-1])
        yield total / len(passes)


def _paste(pieces: Sequence[tuple[Tile, np.ndarray]]) -> np.ndarray:
    first = pieces[0][0]
    canvas = np.zeros(first.size, np.float32)
    for tile, values in pieces:
        target = np.flip(canvas, first.flipped)[tile.rows, tile.columns]
        target += values[: target.shape[0], : target.shape[1]]
    return canvas


def best_classes(maps: Iterator[np.ndarray]) -> np.ndarray:
    """The index of the highest map at each pixel, as uint8."""
    best = next(maps)
    labels = np.zeros(best.shape, np.uint8)
    for label, values in enumerate(maps, start=1):
        labels[values > best] = label
        np.maximum(best, values, out=best)
    return labels
