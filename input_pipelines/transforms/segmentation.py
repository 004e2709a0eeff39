"""Examples with class masks to fixed-shape training samples."""

import dataclasses
import math

import cv2
import numpy as np

from input_pipelines.example import IGNORE, Example, Sample
from input_pipelines.transforms import colours, warps

_FILL = 128


@dataclasses.dataclass(frozen=True)
class ResizeRule:
    """The size at which the network sees an image, in training and testing alike."""

    long_side: tuple[int, int] | None = None  # Scale it until its longer side is in this range.
    fixed: tuple[int, int] | None = None  # Or stretch it to this (height, width).

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """(height, width), unrounded."""
        size, longest = np.array(self.fixed or image.shape[:2], float), max(image.shape[:2])
        if self.fixed or not self.long_side:
            return size
        return size * min(max(longest, self.long_side[0]), self.long_side[1]) / longest


@dataclasses.dataclass(frozen=True)
class SegmentationAugmentation:
    """Scales, turns, crops and flips in one warp, then changes the colours.

    The fields after `sizing` are the `augment` config keys.
    """

    size: tuple[int, int]
    sizing: ResizeRule
    scale: tuple[float, float]
    scale_step: float
    aspect: tuple[float, float]
    rotation: float
    flip: float
    flip_vertical: float
    colour: float
    hue: int
    blur: float

    def __call__(self, example: Example, rng: np.random.Generator) -> Sample:
        """`image [H, W, 3]` and `mask [H, W]`, both uint8."""
        assert example.mask is not None
        matrix = self._geometry(example.image, rng)
        image = warps.warp(example.image, matrix, self.size, _FILL)
        image = colours.jitter_colour(image, rng, self.colour, chance=0.5)
        if self.hue and rng.random() < 0.5:
            image = colours.shift_hue(image, int(rng.integers(-self.hue, self.hue + 1)))
        if rng.random() < self.blur:
            image = cv2.GaussianBlur(image, (int(rng.choice([3, 5, 7, 9])),) * 2, 0)
        return {
            "image": image,
            "mask": warps.warp(example.mask, matrix, self.size, IGNORE, nearest=True),
        }

    def _geometry(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        least, most = self.scale
        if self.scale_step:
            steps = round((most - least) / self.scale_step)
            scale = least + int(rng.integers(steps + 1)) * ((most - least) / max(steps, 1))
        else:
            scale = rng.uniform(least, most)
        stretch = math.exp(rng.uniform(math.log(self.aspect[0]), math.log(self.aspect[1])) / 2)
        angle = math.radians(rng.uniform(-self.rotation, self.rotation))
        (height, width), (rows, columns) = image.shape[:2], self.sizing(image).tolist()
        across = max(round(columns * scale * stretch), 1) / width
        down = max(round(rows * scale / stretch), 1) / height
        cos, sin = math.cos(angle), math.sin(angle)
        # The rows for x and for y, in plain floats, as NumPy is slow on so few numbers.
        axes = (cos * across, -sin * down, self.size[1]), (sin * across, cos * down, self.size[0])
        placed = []
        for a, b, crop in axes:
            # The canvas grows to hold the turned image, and is padded at its end up to the crop.
            canvas = abs(a) * width + abs(b) * height
            corner = int(rng.integers(max(round(canvas) - crop, 0) + 1))
            shift = (canvas - a * width - b * height) / 2 - corner
            placed.append([(a, b, shift), (-a, -b, crop - shift)])
        flips = (rng.random() < self.flip, rng.random() < self.flip_vertical)
        return np.array([row[flipped] for row, flipped in zip(placed, flips, strict=True)])
