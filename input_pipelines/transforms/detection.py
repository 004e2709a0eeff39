"""Examples with boxes to fixed-shape samples."""

import dataclasses
import functools
import math
import sys

import numpy as np

from input_pipelines.example import Example, Sample
from input_pipelines.transforms import colours, warps
from input_pipelines.transforms.warps import Placement

# The principal components of colour in natural images, as RGB columns scaled by their spread.
_LIGHTING = np.array(
    [
        [-0.56089297, 0.71832671, 0.41158938],
        [-0.5832747, 0.00994535, -0.81221408],
        [-0.58752847, -0.69563484, 0.41340352],
    ]
) * (0.2141788, 0.01817699, 0.00341571)


def fit_scale(example: Example, size: tuple[int, int]) -> float:
    """The magnification at which the whole image just fits `size` (height, width)."""
    return float(min(np.divide(size, example.image.shape[:2])))


def padded(values: np.ndarray, slots: int) -> np.ndarray:
    filled = np.zeros((slots, *values.shape[1:]), values.dtype)
    filled[: len(values)] = values
    return filled


def _extent(example: Example) -> np.ndarray:
    return np.array(example.image.shape[1::-1])


@dataclasses.dataclass(frozen=True)
class DetectionPreprocessor:
    """Puts an image on a canvas, with its boxes in `slots` places."""

    size: tuple[int, int]
    slots: int
    black: bool = False  # Fill with black, as the originals do, and not with grey.

    def fit(self, example: Example, scale: float) -> Placement:
        """The whole image, centred and undistorted, on a canvas of `scale` times `size`."""
        rows, columns = (
            math.ceil(side * scale / 32) * 32 if scale != 1 else side for side in self.size
        )
        gain = scale * fit_scale(example, self.size)
        return warps.placement(_extent(example) / 2, gain, (rows, columns)), (rows, columns)

    def keep_resolution(self, example: Example, scale: float) -> Placement:
        """The image at `scale` times its own size, on the next larger of a few canvases."""
        scaled = np.floor(_extent(example) * scale).astype(int)
        steps = [max(128, 2 ** side.bit_length() // 8) for side in scaled.tolist()]
        columns, rows = ((scaled // steps + 1) * steps).tolist()
        return warps.placement(scaled // 2 / scale, scale, (rows, columns)), (rows, columns)

    def sample(self, example: Example, matrix: np.ndarray, size: tuple[int, int]) -> Sample:
        """The warped `image [H, W, 3]`, with `boxes [slots, 4]`, `labels` and `crowd [slots]`.

        Boxes are (x0, y0, x1, y1) in the warped pixels, and unused slots are zero.
        """
        objects = example.objects.select(slice(self.slots))
        inside = np.minimum(np.maximum(objects.boxes, 0), example.image.shape[1::-1] * 2)
        return {
            "image": warps.warp(example.image, matrix, size, 0 if self.black else warps.GREY_FILL),
            "boxes": padded(warps.warp_boxes(inside, matrix).astype(np.float32), self.slots),
            "labels": padded(objects.labels, self.slots),
            "crowd": padded(objects.crowd, self.slots),
        }


@dataclasses.dataclass(frozen=True)
class DetectionAugmentation:
    """A random zoom, shift, flip and colour change. The other fields are the `augment` keys."""

    preprocessor: DetectionPreprocessor
    original: bool
    zoom: tuple[float, float]
    shift: float
    flip: float
    flip_vertical: float
    colour: float

    def __call__(self, example: Example, rng: np.random.Generator) -> Sample:
        size = self.preprocessor.size
        centre, scale = (self._original_view if self.original else self._view)(example, rng)
        flip = (rng.random() < self.flip, rng.random() < self.flip_vertical)
        matrix = warps.placement(centre, scale, size, flip)
        sample = self.preprocessor.sample(example, matrix, size)
        recolour = _original_colours if self.original else colours.jitter_colour
        sample["image"] = recolour(sample["image"], rng, self.colour)
        if len(example.objects) > self.preprocessor.slots:
            report_overflow(example.name, len(example.objects), self.preprocessor.slots)
        return sample

    def _view(self, example: Example, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        size, extent = self.preprocessor.size, _extent(example)
        scale = fit_scale(example, size) * np.exp(rng.uniform(*np.log(self.zoom)))
        # The view roams over whatever the zoom pushed out of it, and `shift` further.
        slack = np.abs(extent - np.array(size[::-1]) / scale) / 2 + self.shift * extent
        return extent / 2 + rng.uniform(-slack, slack), scale

    def _original_view(
        self, example: Example, rng: np.random.Generator
    ) -> tuple[np.ndarray, float]:
        extent = example.image.shape[1::-1]
        scale = self.preprocessor.size[1] / (max(extent) * (rng.integers(6, 14) / 10))

        def centre(side: int) -> int:
            border = next(128 >> n for n in range(9) if side > 2 * (128 >> n))
            return int(rng.integers(border, side - border))

        return np.array([centre(side) for side in extent]), scale


def _original_colours(image: np.ndarray, rng: np.random.Generator, strength: float) -> np.ndarray:
    """Brightness, contrast and saturation in a random order, then lighting noise, in one pass."""
    if not strength:
        return image
    shares = [1.0, 0.0, 0.0]  # Of the pixel, of the mean grey, and of the pixel's grey.
    for change in rng.permutation(3).tolist():
        factor = rng.uniform(1 - strength, 1 + strength)
        shares = [share * factor for share in shares]
        shares[change] += (1 - factor) * (change > 0)
    own, mean, grey = shares
    return colours.recolour(image, own, mean, grey, _LIGHTING @ rng.normal(0, 25.5, 3))


@functools.lru_cache(maxsize=2**16)
def report_overflow(name: str, objects: int, slots: int) -> None:
    message = f"{objects - slots} of the {objects} objects in {name!r} are past data.max_objects."
    print(f"Warning: {message}", file=sys.stderr)
