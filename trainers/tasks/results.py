"""What a predictor returns. Coordinates are the input's own pixels, and lists are best first."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from trainers.pictures import drawing


@dataclasses.dataclass(eq=False)
class Result:
    """It shows as a picture in a notebook."""

    _draw: Callable[[], np.ndarray] = dataclasses.field(init=False, repr=False)

    def draw(self) -> np.ndarray:
        """The input with the prediction on it, as uint8 RGB."""
        return self._draw()

    def save(self, path: str | Path) -> None:
        """Writes the picture, in the format that the suffix names."""
        Image.fromarray(self.draw()).save(path)

    def _repr_png_(self) -> bytes:
        return drawing.encode(self.draw())


@dataclasses.dataclass(eq=False)
class Prediction(Result):
    """For a task that has no type of its own."""

    value: Any


@dataclasses.dataclass(eq=False)
class Detections(Result):
    boxes: np.ndarray  # [K, 4] as (x0, y0, x1, y1).
    scores: np.ndarray  # [K]
    labels: np.ndarray  # [K] indices into the predictor's `classes`.
    names: list[str]


@dataclasses.dataclass(eq=False)
class Instances(Detections):
    masks: np.ndarray  # [K, H, W] bool.


@dataclasses.dataclass(eq=False)
class Segmentation(Result):
    mask: np.ndarray  # [H, W] indices into `classes`.
    classes: list[str]


@dataclasses.dataclass(eq=False)
class Grasps(Result):
    centres: np.ndarray  # [K, 2] as (x, y). Whole numbers are pixel centres.
    angles: np.ndarray  # [K] radians, anticlockwise on screen.
    openings: np.ndarray  # [K]
    qualities: np.ndarray  # [K] from 0 to 1.
    corners: np.ndarray  # [K, 4, 2]
    poses: np.ndarray | None  # With intrinsics, [K, 5]: x, y, z, angle and opening, in metres.


@dataclasses.dataclass(eq=False)
class Text(Result):
    text: str
    confidence: float
    regions: list[str]  # SEE's, without the empty ones.
    corners: np.ndarray  # [regions, views, 4, 2] as (x, y).
