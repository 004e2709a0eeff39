"""Detection samples with random zoom, stretch and colour, of one image or a mosaic of four."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from input_pipelines.example import Example, Sample
from input_pipelines.transforms import colours, warps
from input_pipelines.transforms.detection import (
    DetectionPreprocessor,
    fit_scale,
    padded,
    report_overflow,
)

_MIN_VISIBLE = 0.3  # A box with less of its area in view is neither object nor background.
_TILE_SCALE = 0.5  # Large objects shrink by this, to fit a mosaic's tile.
_MIN_SIDE = 48  # Objects of this many pixels or fewer do not shrink.


@dataclasses.dataclass(frozen=True)
class MosaicAugmentation:
    """The fields after `preprocessor` are the `augment` keys."""

    mixes: ClassVar[bool] = True
    preprocessor: DetectionPreprocessor
    zoom: tuple[float, float]
    aspect: float
    shift: float
    flip: float
    flip_vertical: float
    colour: float
    mosaic: float

    def __call__(
        self, example: Example, rng: np.random.Generator, draw: Callable[[], Example] | None = None
    ) -> Sample:
        """As `DetectionPreprocessor.sample`, with twice the slots if there are mosaics."""
        (height, width), slots = self.preprocessor.size, self.preprocessor.slots
        if len(example.objects) > slots:
            report_overflow(example.name, len(example.objects), slots)
            example = dataclasses.replace(example, objects=example.objects.select(slice(slots)))
        image, slots = np.empty((height, width, 3), np.uint8), slots * (2 if self.mosaic else 1)
        parts = []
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
        smallest = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(-1)).min(initial=np.inf)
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
        size, extent = (len(tile), tile.shape[1]), np.array(example.image.shape[1::-1])
        scale *= fit_scale(example, self.preprocessor.size) * np.exp(
            rng.uniform(*np.log(self.zoom))
        )
        gains = scale * self.aspect ** (rng.uniform(-0.5, 0.5) * np.array([1, -1]))
        gains *= np.where(rng.random(2) < (self.flip, self.flip_vertical), -1, 1)
        matrix = warps.random_view(extent, gains, size, rng, self.shift)
        pixels = warps.warp(example.image, matrix, size, warps.GREY_FILL)
        tile[:] = colours.jitter_colour(pixels, rng, self.colour)
        whole = warps.warp_boxes(objects.boxes, matrix)
        boxes = whole.clip(0, size[::-1] * 2)
        seen, area = ((x[:, 2:] - x[:, :2]).prod(-1) for x in (boxes, whole))
        crowd, kept = objects.crowd | (seen < _MIN_VISIBLE * area), seen > 0
        boxes = (boxes + (across[0], down[0]) * 2).astype(np.float32)
        return boxes[kept], objects.labels[kept], crowd[kept]
