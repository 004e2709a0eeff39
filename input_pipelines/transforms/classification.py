"""Examples with one class each to fixed-shape samples."""

import dataclasses

import numpy as np

from input_pipelines.example import Example, Sample
from input_pipelines.transforms import colours, warps


def stretched(example: Example, size: tuple[int, int]) -> Sample:
    """The whole `image` at `size` (height, width), and its `label`, or -1 if it has none."""
    matrix = np.diag([*np.divide(size, example.image.shape[:2])[::-1], 0])[:2]
    return _sample(example, matrix, size)


def _sample(example: Example, matrix: np.ndarray, size: tuple[int, int]) -> Sample:
    label = np.array(-1 if example.label is None else example.label, np.int32)
    return {"image": warps.warp(example.image, matrix, size, fill=None), "label": label}


@dataclasses.dataclass(frozen=True)
class ClassificationAugmentation:
    """A random crop, flip and colour change. The fields after `size` are the `augment` keys."""

    size: tuple[int, int]
    zoom: tuple[float, float]
    flip: float
    flip_vertical: float
    colour: float

    def __call__(self, example: Example, rng: np.random.Generator) -> Sample:
        extent = np.array(example.image.shape[1::-1])
        gains = self.size[::-1] / extent * np.exp(rng.uniform(*np.log(self.zoom)))
        flips = rng.random(2) < (self.flip, self.flip_vertical)
        matrix = warps.random_view(extent, np.where(flips, -gains, gains), self.size, rng)
        sample = _sample(example, matrix, self.size)
        return sample | {"image": colours.jitter_colour(sample["image"], rng, self.colour)}
