"""Examples with class masks to fixed-shape training samples."""

import dataclasses

import cv2
import numpy as np

from input_pipelines import transforms
from input_pipelines.example import IGNORE, Example, Sample

_FILL = 128


@dataclasses.dataclass(frozen=True)
class Sizing:
    """The size at which the network sees an image, in training and testing alike."""

    long_side: tuple[int, int] | None = None  # Scale it until its longer side is in this range.
    fixed: tuple[int, int] | None = None  # Or stretch it to this (height, width).

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """(height, width), unrounded."""
        size = np.array(self.fixed or image.shape[:2], float)
        if self.fixed or not self.long_side:
            return size
        return size * np.clip(size.max(), *self.long_side) / size.max()


@dataclasses.dataclass(frozen=True)
class Augment:
    """Scales, turns, crops and flips in one warp, then changes the colours.

    The fields after `sizing` are the `augment` config keys.
    """

    size: tuple[int, int]
    sizing: Sizing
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
        image = transforms.warp(example.image, matrix, self.size, _FILL)
        image = transforms.jitter_colour(image, rng, self.colour, chance=0.5)
        if self.hue and rng.random() < 0.5:
            image = transforms.shift_hue(image, int(rng.integers(-self.hue, self.hue + 1)))
        if rng.random() < self.blur:
            image = cv2.GaussianBlur(image, (int(rng.choice([3, 5, 7, 9])),) * 2, 0)
        return {
            "image": image,
            "mask": transforms.warp(example.mask, matrix, self.size, IGNORE, nearest=True),
        }

    def _geometry(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        least, most = self.scale
        if self.scale_step:
            scale = rng.choice(
                np.linspace(least, most, round((most - least) / self.scale_step) + 1)
            )
        else:
            scale = rng.uniform(least, most)
        stretch = np.exp(rng.uniform(*np.log(self.aspect)) * np.array([0.5, -0.5]))
        extent, crop = np.array(image.shape[1::-1]), np.array(self.size[::-1])
        angle = np.radians(rng.uniform(-self.rotation, self.rotation))
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        linear = turn * np.maximum(np.round(self.sizing(image)[::-1] * scale * stretch), 1) / extent
        # The canvas grows to hold the turned image, and is padded right and below up to the crop.
        canvas = np.abs(linear) @ extent
        corner = rng.integers(np.maximum(np.round(canvas) - crop, 0).astype(int) + 1)
        shift = canvas / 2 - linear @ extent / 2 - corner
        flips = rng.random(2) < (self.flip, self.flip_vertical)
        signs = np.where(flips, -1, 1)[:, None]
        return signs * np.column_stack([linear, shift - flips * crop])
