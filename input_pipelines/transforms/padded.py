"""Samples for a network that masks its padding: the image lies at the canvas's top left.

Each has `extent`, the (width, height) in pixels that the image covers.
"""

import dataclasses
from typing import Any

import numpy as np

from input_pipelines.boxes import clip_boxes
from input_pipelines.example import Example, Sample
from input_pipelines.transforms import detection, warps
from input_pipelines.transforms.instances import InstancePreprocessor

#: The sides of a canvas are multiples of this.
CELL = 32
# An object with less of its box in view is neither object nor background.
_MIN_VISIBLE = 0.25
_TRIM_STEP = 256


def oriented(size: tuple[int, int], example: Example) -> tuple[int, int]:
    """`size` (height, width), with its longer side along the image's."""
    height, width = example.image.shape[:2]
    return (max(size), min(size)) if height > width else (min(size), max(size))


def canvas_for(size: tuple[int, ...]) -> tuple[int, int]:
    rows, columns = (-(-side // CELL) * CELL for side in size)
    return rows, columns


def to_corner(
    example: Example, matrix: np.ndarray, canvas: tuple[int, int], whole_cells: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Moves what `matrix [2, 3]` shows of the image to the top left: the new matrix and extent.

    With `whole_cells` the image is also stretched, by half a cell at most, to end with a cell.
    """
    whole = np.array([[0, 0, *example.image.shape[1::-1]]])
    start, end = np.clip(warps.warp_boxes(whole, matrix).reshape(2, 2), 0, canvas[::-1])
    shown, unit = np.maximum(end - start, 1), CELL if whole_cells else 1
    extent = np.maximum(np.rint(shown / unit), 1) * unit
    moved = np.column_stack([matrix[:, :2], matrix[:, 2] - start])
    return moved * (extent / shown)[:, None], extent.astype(np.float32)


def trimmed(sample: Sample) -> Sample:
    """Without most of the padding along the longer side, in steps so large that shapes stay few."""
    axis = int(sample["image"].shape[1] >= sample["image"].shape[0])
    side, least = sample["image"].shape[axis], sample["image"].shape[1 - axis]
    spare = int(side - max(sample["extent"][1 - axis], least)) // _TRIM_STEP * _TRIM_STEP
    return sample | {"image": sample["image"].take(range(side - spare), axis)}


@dataclasses.dataclass(frozen=True)
class PaddedBoxPreprocessor(detection.DetectionPreprocessor):
    whole_cells: bool = False

    def place(
        self, example: Example, matrix: np.ndarray, size: tuple[int, int]
    ) -> tuple[Sample, np.ndarray]:
        """The sample, with its boxes cut to the extent, and the matrix that it was warped by."""
        canvas = canvas_for(size)
        matrix, extent = to_corner(example, matrix, canvas, self.whole_cells)
        sample = super().sample(example, matrix, canvas)
        boxes, hidden = clip_boxes(sample["boxes"], extent, _MIN_VISIBLE)
        crowd = sample["crowd"] | hidden
        return sample | {"boxes": boxes, "crowd": crowd, "extent": extent}, matrix

    def sample(self, example: Example, matrix: np.ndarray, size: tuple[int, int]) -> Sample:
        return self.place(example, matrix, size)[0]


@dataclasses.dataclass(frozen=True)
class PaddedAugmentation:
    """A detector's `augmentation`, on a canvas that may be turned to each image's orientation."""

    augmentation: Any
    by_orientation: bool

    @property
    def mixes(self) -> bool:
        return self.augmentation.mixes

    def __call__(self, example: Example, rng: np.random.Generator, *draw: Any) -> Sample:
        preprocessor = self.augmentation.preprocessor
        size = oriented(preprocessor.size, example) if self.by_orientation else preprocessor.size
        turned = dataclasses.replace(preprocessor, size=size)
        sample = dataclasses.replace(self.augmentation, preprocessor=turned)(example, rng, *draw)
        # A mosaic covers its whole canvas.
        return {"extent": np.array(size[::-1], np.float32)} | sample


@dataclasses.dataclass(frozen=True)
class PaddedInstancePreprocessor(InstancePreprocessor):
    whole_cells: bool = False

    def sample(
        self, example: Example, zoom: float = 1, pan: tuple[float, ...] = (0, 0), flip: bool = False
    ) -> Sample:
        """As its base's, but without `scale`, which may differ a little between the axes."""
        scale, canvas = self.fit(example)
        scale, canvas = scale * zoom, canvas_for(canvas)
        whole = scale * np.array(example.image.shape[1::-1])
        shift = np.minimum(canvas[::-1] - whole, 0) * pan + (flip * whole[0], 0)
        matrix = np.column_stack([np.diag([-scale if flip else scale, scale]), shift])
        matrix, extent = to_corner(example, matrix, canvas, self.whole_cells)
        image = warps.warp(example.image, matrix, canvas, warps.GREY_FILL)
        return {"image": image, "extent": extent, **self._truth(example, matrix, extent)}
