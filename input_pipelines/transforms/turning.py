"""Examples with keypoints or rotated boxes to fixed-shape samples, turned by any angle."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from input_pipelines import rotated_boxes
from input_pipelines.boxes import box_areas, clip_boxes
from input_pipelines.example import Example, Objects, Sample
from input_pipelines.transforms import colours, detection, padded, warps
from input_pipelines.transforms.warps import Placement

_MIN_VISIBLE = 0.3  # A box with less of its area in view is neither object nor background.
_AROUND_AN_OBJECT = 0.75  # The other windows lie anywhere, to show the background.


@dataclasses.dataclass(frozen=True)
class KeypointTargets:
    """Warps objects into `boxes [M, 4]`, `keypoints [M, P, 3]`, `labels` and `crowd [M]`."""

    points: int
    flip_idx: tuple[int, ...] | None

    def __call__(self, example: Example, matrix: np.ndarray, size: tuple[int, int]) -> Sample:
        objects, before = example.objects, example.objects.keypoints
        if before is None:
            before = np.zeros((len(objects), self.points, 3))
        keypoints = warps.warp_points(before, matrix)
        boxes, hidden = clip_boxes(_turned(objects, before, matrix), size[::-1], _MIN_VISIBLE)
        in_view = _within(before, example.image.shape[:2]) & _within(keypoints, size)
        keypoints = np.where((in_view & (before[..., 2] > 0))[..., None], keypoints, 0)
        if np.linalg.det(matrix[:, :2]) < 0:
            keypoints = keypoints[:, self.flip_idx]
        fields = {"boxes": boxes.astype(np.float32), "keypoints": keypoints.astype(np.float32)}
        fields |= {"labels": objects.labels, "crowd": objects.crowd | hidden}
        return {name: x[box_areas(boxes) > 0] for name, x in fields.items()}


def _within(points: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return np.min(np.minimum(points[..., :2], size[::-1] - points[..., :2]), -1) >= 0


def _turned(objects: Objects, keypoints: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The objects' boxes under a `matrix` that may rotate. Each holds its labelled points.

    The box around a turned box is far too large. So an object is taken for the hull of its points,
    with the margin to its box as an ellipse around that. This is exact at quarter turns.
    """
    low, high, labelled = objects.boxes[:, :2], objects.boxes[:, 2:], keypoints[..., 2:] > 0
    first = np.take_along_axis(keypoints[..., :2], labelled.argmax(1)[:, None], 1)
    spare = np.where(labelled.any(1, keepdims=True), first, (low + high)[:, None] / 2)
    points = np.where(labelled, keypoints[..., :2], spare)
    before, after = np.maximum(points.min(1) - low, 0), np.maximum(high - points.max(1), 0)
    moved = warps.warp_points(points + (after - before)[:, None] / 2, matrix)
    margin = np.sqrt(((before + after) / 2) ** 2 @ matrix[:, :2].T ** 2)
    own = warps.warp_points(points, matrix)
    low, high = moved.min(1) - margin, moved.max(1) + margin
    return np.hstack([np.minimum(low, own.min(1)), np.maximum(high, own.max(1))])


def rotated_targets(example: Example, matrix: np.ndarray, size: tuple[int, int]) -> Sample:
    """Warps objects into `rectangles [M, 5]`, as in `rotated_boxes`, `labels` and `crowd [M]`."""
    objects = example.objects
    before = np.zeros((len(objects), 4, 2)) if objects.corners is None else objects.corners
    corners = warps.warp_points(before, matrix)
    kept = box_areas(clip_boxes(rotated_boxes.bounds(corners), size[::-1], 0)[0]) > 0
    # An object is found at its centre, so without that it is neither object nor background.
    centred = _within(before.mean(1), example.image.shape[:2]) & _within(corners.mean(1), size)
    return {
        "rectangles": rotated_boxes.rectangles_around(corners[kept]).astype(np.float32),
        "labels": objects.labels[kept],
        "crowd": (objects.crowd | ~centred)[kept],
    }


@dataclasses.dataclass(frozen=True)
class TurningPreprocessor:
    """Puts an image on a canvas, with its `targets` in `slots` places. Unused slots are zero."""

    size: tuple[int, int]
    by_orientation: bool
    slots: int
    targets: Callable[[Example, np.ndarray, tuple[int, int]], Sample]

    def size_for(self, example: Example) -> tuple[int, int]:
        """The (height, width) that the image is scaled to fit."""
        return padded.oriented(self.size, example) if self.by_orientation else self.size

    def scale(self, example: Example) -> float:
        return detection.fit_scale(example, self.size_for(example))

    def fit(self, example: Example, scale: float) -> Placement:
        return detection.DetectionPreprocessor(self.size_for(example), 0).fit(example, scale)

    def sample(self, example: Example, matrix: np.ndarray, size: tuple[int, int]) -> Sample:
        targets = self.targets(example, matrix, size).items()
        image = warps.warp(example.image, matrix, size, warps.GREY_FILL)
        return {"image": image} | {
            k: detection.padded(x[: self.slots], self.slots) for k, x in targets
        }


@dataclasses.dataclass(frozen=True)
class TurningAugmentation:
    """A random view of an image. The other fields are the `augment` keys."""

    preprocessor: TurningPreprocessor
    window: int = 0
    zoom: tuple[float, float] = (1.0, 1.0)
    shift: float = 0.0
    rotation: float = 0.0
    flip: float = 0.0
    colour: float = 0.0

    def __call__(self, example: Example, rng: np.random.Generator) -> Sample:
        preprocessor, boxes = self.preprocessor, example.objects.boxes
        if len(boxes) > preprocessor.slots:
            detection.report_overflow(example.name, len(boxes), preprocessor.slots)
        size = (self.window, self.window) if self.window else preprocessor.size
        scale = preprocessor.scale(example) * np.exp(rng.uniform(*np.log(self.zoom)))
        extent = np.array(example.image.shape[1::-1])
        centre = warps.random_centre(extent, scale, size, rng, self.shift)
        if self.window and len(boxes) and rng.random() < _AROUND_AN_OBJECT:
            centre = boxes[rng.integers(len(boxes))].reshape(2, 2).mean(0)
            centre += self.window / scale * rng.uniform(-0.35, 0.35, 2)
        turn, flip = math.radians(self.rotation) * rng.uniform(-1, 1), rng.random() < self.flip
        matrix = warps.placement(centre, scale, size, (flip, False), turn)
        sample = preprocessor.sample(example, matrix, size)
        return sample | {"image": colours.jitter_colour(sample["image"], rng, self.colour)}
