"""Examples with boxes to fixed-shape samples."""

import dataclasses
import functools
import itertools
import math
import sys
from collections.abc import Callable

import numpy as np

from input_pipelines.boxes import box_areas, clip_boxes
from input_pipelines.example import Example, Sample
from input_pipelines.transforms import colours, warps
from input_pipelines.transforms.warps import Placement

_MIN_VISIBLE = 0.3  # A box with less of its area in view is neither object nor background.
_TILE_SCALE = 0.5  # Large objects shrink by this, to fit a mosaic's tile.
_MIN_SIDE = 48  # Objects of this many pixels or fewer do not shrink.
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
    """A random view of an image, or a mosaic of four. The other fields are the `augment` keys.

    The order of the random draws is fixed, since a stored run must resume on the same samples.
    """

    preprocessor: DetectionPreprocessor
    original: bool = False
    zoom: tuple[float, float] = (1.0, 1.0)
    shift: float = 0.0
    aspect: float = 1.0
    mosaic: float = 0.0
    flip: float = 0.0
    flip_vertical: float = 0.0
    colour: float = 0.0

    @property
    def mixes(self) -> bool:
        """Whether samples are pasted from tiles, which may be stretched and show other examples."""
        return not self.original and (self.mosaic > 0 or self.aspect != 1)

    def __call__(
        self, example: Example, rng: np.random.Generator, draw: Callable[[], Example] | None = None
    ) -> Sample:
        """As `DetectionPreprocessor.sample`, with twice the slots if there are mosaics."""
        size, slots = self.preprocessor.size, self.preprocessor.slots
        if len(example.objects) > slots:
            report_overflow(example.name, len(example.objects), slots)
            example = dataclasses.replace(example, objects=example.objects.select(slice(slots)))
        if self.mixes:
            return self._tiled(example, rng, draw)
        if self.original:
            centre, scale = self._original_view(example, rng)
        else:
            scale = self._random_scale(example, rng)
            centre = warps.random_centre(_extent(example), scale, size, rng, self.shift)
        matrix = warps.placement(centre, scale, size, self._random_flips(rng))
        sample = self.preprocessor.sample(example, matrix, size)
        recolour = _original_colours if self.original else colours.jitter_colour
        return sample | {"image": recolour(sample["image"], rng, self.colour)}

    def _random_scale(self, example: Example, rng: np.random.Generator) -> float:
        return fit_scale(example, self.preprocessor.size) * np.exp(rng.uniform(*np.log(self.zoom)))

    def _random_flips(self, rng: np.random.Generator) -> tuple[bool, bool]:
        return rng.random() < self.flip, rng.random() < self.flip_vertical

    def _tiled(
        self, example: Example, rng: np.random.Generator, draw: Callable[[], Example] | None
    ) -> Sample:
        """A mosaic of four tiles, or one tile that fills the canvas."""
        height, width = self.preprocessor.size
        slots = self.preprocessor.slots * (2 if self.mosaic else 1)
        image, parts = np.empty((height, width, 3), np.uint8), []
        if draw and rng.random() < self.mosaic:
            y, x = (rng.uniform(0.35, 0.65, 2) * (height, width)).astype(int).tolist()
            corners = itertools.product(((0, x), (x, width)), ((0, y), (y, height)))
            for tile, source in zip(corners, [example, draw(), draw(), draw()], strict=True):
                parts.append(self._paste(source, image, *tile, self._shrinking(source), rng))
        # Objects without a slot would be trained as background.
        if not parts or sum(len(boxes) for boxes, _, _ in parts) > slots:
            parts = [self._paste(example, image, (0, width), (0, height), 1, rng)]
        boxes, labels, crowd = (padded(np.concatenate(x), slots) for x in zip(*parts, strict=True))
        return {"image": image, "boxes": boxes, "labels": labels, "crowd": crowd}

    def _shrinking(self, example: Example) -> float:
        boxes = example.objects.boxes * fit_scale(example, self.preprocessor.size)
        smallest = np.sqrt(box_areas(boxes)).min(initial=np.inf)
        return float(np.clip(_MIN_SIDE / max(smallest, 1), _TILE_SCALE, 1))

    def _paste(
        self,
        example: Example,
        canvas: np.ndarray,
        across: tuple[int, int],
        down: tuple[int, int],
        scale: float,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Fills a tile of `canvas` with a view, and returns its boxes, labels and crowd flags."""
        tile, objects = canvas[slice(*down), slice(*across)], example.objects
        size = (len(tile), tile.shape[1])
        scale *= self._random_scale(example, rng)
        gains = scale * self.aspect ** (rng.uniform(-0.5, 0.5) * np.array([1, -1]))
        gains *= np.where(self._random_flips(rng), -1, 1)
        matrix = warps.random_view(_extent(example), gains, size, rng, self.shift)
        pixels = warps.warp(example.image, matrix, size, warps.GREY_FILL)
        tile[:] = colours.jitter_colour(pixels, rng, self.colour)
        whole = warps.warp_boxes(objects.boxes, matrix)
        boxes, hidden = clip_boxes(whole, size[::-1], _MIN_VISIBLE)
        kept = box_areas(boxes) > 0
        boxes = (boxes + (across[0], down[0]) * 2).astype(np.float32)
        return boxes[kept], objects.labels[kept], (objects.crowd | hidden)[kept]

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
        if change > 0:
            shares[change] += 1 - factor
    own, mean, grey = shares
    return colours.recolour(image, own, mean, grey, _LIGHTING @ rng.normal(0, 25.5, 3))


@functools.lru_cache(maxsize=2**16)
def report_overflow(name: str, objects: int, slots: int) -> None:
    message = f"{objects - slots} of the {objects} objects in {name!r} are past data.max_objects."
    print(f"Warning: {message}", file=sys.stderr)
