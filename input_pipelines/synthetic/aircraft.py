"""Generated scenes of aircraft from above, at any angle, with keypoints and rotated boxes."""

import dataclasses

import cv2
import numpy as np

from input_pipelines import rotated_boxes
from input_pipelines.dataset import Dataset
from input_pipelines.example import Example, Objects
from input_pipelines.skeleton import Skeleton
from input_pipelines.synthetic import scenes

SKELETON = Skeleton.of(
    ("nose", "left_wing", "right_wing", "tail"),
    edges=(("nose", "tail"), ("nose", "left_wing"), ("nose", "right_wing")),
)
# The right half of each outline, from nose to tail, as complex points with the nose at 1.
_HALVES = {
    "jet": np.array([1, 0.2 + 0.16j, -0.7 + 0.6j, -0.6 + 0.14j, -1 + 0.14j, -1]),
    "glider": np.array(
        [0.6, 0.5 + 0.12j, 0.35 + 0.12j, 0.2 + 1j, 0.02 + 0.1j, -0.4 + 0.08j, -0.6 + 0.35j, -0.6]
    ),
}
_MAX_AIRCRAFT, _RADII = 4, (0.12, 0.28)  # The radii are shares of the scene's shorter side.
_SUBPIXEL_BITS = 4


def dataset(size: tuple[int, int]) -> Dataset:
    """Scenes of `size` (height, width)."""
    scenes.require_size(size)
    generated = scenes.generated(lambda split, index: Airfield(split, index, size), tuple(_HALVES))
    return dataclasses.replace(generated, skeleton=SKELETON)


@dataclasses.dataclass(frozen=True)
class Airfield(scenes.Generated):
    shape: tuple[int, int]  # (height, width).

    def size(self) -> tuple[int, int]:
        return self.shape[::-1]

    def load(self) -> Example:
        rng = np.random.default_rng([self.split, self.index])
        image, places = scenes.ground(rng, self.shape), list[tuple[complex, float]]()
        labels, boxes, keypoints, corners = [], [], [], []
        for radius in min(self.shape) * rng.uniform(*_RADII, _MAX_AIRCRAFT):
            centre = complex(*rng.uniform(radius + 1, np.array(self.shape[::-1]) - radius - 1))
            if any(abs(centre - other) < 0.8 * (radius + reach) for other, reach in places):
                continue
            places.append((centre, radius))
            labels.append(int(rng.integers(len(_HALVES))))
            half, turn = list(_HALVES.values())[labels[-1]], np.exp(2j * np.pi * rng.random())
            nose, tail, wing = half[0], half[-1], half[half.imag.argmax()]
            span = 1j * wing.imag
            parts = (
                np.r_[half, half[::-1].conj()],
                np.array([nose, wing.conj(), wing, tail]),
                np.array([tail - span, nose - span, nose + span, tail + span]),
            )
            outline, points, frame = (
                (centre + radius * turn * x)[:, None].view(float) for x in parts
            )
            _paint(image, outline, rng)
            boxes.append(rotated_boxes.bounds(outline[None])[0])
            keypoints.append(np.column_stack([points, np.full(len(points), 2)]))
            corners.append(frame)
        return Example(
            self.name, image, Objects.of(boxes, labels, keypoints=keypoints, corners=corners)
        )


def _paint(image: np.ndarray, outline: np.ndarray, rng: np.random.Generator) -> None:
    # OpenCV puts whole coordinates at pixel centres.
    points = [((outline - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)]
    cv2.fillPoly(
        image, points, scenes.colour(rng, (120, 256)).tolist(), cv2.LINE_AA, _SUBPIXEL_BITS
    )
    cv2.polylines(image, points, True, (40, 40, 40), 1, cv2.LINE_AA, _SUBPIXEL_BITS)
