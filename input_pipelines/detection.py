"""Examples with boxes to fixed-shape samples."""

import dataclasses

import numpy as np

from input_pipelines import transforms
from input_pipelines.example import Example, Sample

_FILL = 114


def fit_scale(example: Example, size: tuple[int, int]) -> float:
    """The magnification at which the whole image just fits `size` (height, width)."""
    return float(min(np.divide(size, example.image.shape[:2])))


def fit(example: Example, size: tuple[int, int]) -> np.ndarray:
    """The matrix that shows the whole image, centred and undistorted."""
    centre = np.array(example.image.shape[1::-1]) / 2
    return transforms.placement(centre, fit_scale(example, size), size)


def to_sample(example: Example, matrix: np.ndarray, size: tuple[int, int], slots: int) -> Sample:
    """The warped `image [H, W, 3]`, with `boxes [slots, 4]`, `labels` and `crowd [slots]`.

    Boxes are (x0, y0, x1, y1) in the warped pixels, and unused slots are zero.
    """
    objects = example.objects.select(np.arange(min(len(example.objects), slots)))
    inside = np.clip(objects.boxes, 0, example.image.shape[1::-1] * 2)

    def padded(values: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [values, np.zeros((slots - len(values), *values.shape[1:]), values.dtype)]
        )

    return {
        "image": transforms.warp(example.image, matrix, size, _FILL),
        "boxes": padded(transforms.warp_boxes(inside, matrix).astype(np.float32)),
        "labels": padded(objects.labels),
        "crowd": padded(objects.crowd),
    }


@dataclasses.dataclass(frozen=True)
class Augment:
    """A random zoom, shift, flip and colour change. The fields are the `augment` config keys."""

    size: tuple[int, int]
    slots: int
    zoom: tuple[float, float]
    shift: float
    flip: float
    flip_vertical: float
    colour: float

    def __call__(self, example: Example, rng: np.random.Generator) -> Sample:
        scale = fit_scale(example, self.size) * np.exp(rng.uniform(*np.log(self.zoom)))
        extent = np.array(example.image.shape[1::-1])
        # The view roams over whatever the zoom pushed out of it, and `shift` further.
        slack = np.abs(extent - np.array(self.size[::-1]) / scale) / 2 + self.shift * extent
        centre = extent / 2 + rng.uniform(-slack, slack)
        flip = (rng.random() < self.flip, rng.random() < self.flip_vertical)
        matrix = transforms.placement(centre, scale, self.size, flip)
        sample = to_sample(example, matrix, self.size, self.slots)
        return sample | {"image": transforms.jitter_colour(sample["image"], rng, self.colour)}
