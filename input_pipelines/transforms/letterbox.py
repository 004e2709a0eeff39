"""Bars around a training image, as tools add them to make an image square."""

import dataclasses

import numpy as np

from input_pipelines.example import Example

_GREYS = (0, 114, 128, 255)
_MAX_BAR = 0.3  # Each bar's share of the image's side.


def with_bars(example: Example, rng: np.random.Generator, chance: float) -> Example:
    """With that `chance`, the example between two plain bars: above and below, or at its sides."""
    if not chance or rng.random() >= chance:
        return example
    bars, axis = np.zeros(2, int), rng.integers(2)  # As (rows, columns).
    bars[axis] = rng.uniform(0.05, _MAX_BAR) * example.image.shape[axis]
    widths = (*((bar, bar) for bar in bars), (0, 0))
    image = np.pad(example.image, widths, constant_values=rng.choice(_GREYS))
    inside = np.clip(example.objects.boxes, 0, example.image.shape[1::-1] * 2)
    objects = dataclasses.replace(example.objects, boxes=inside + np.tile(bars[::-1], 2))
    return dataclasses.replace(example, image=image, objects=objects)
