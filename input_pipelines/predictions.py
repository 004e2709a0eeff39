"""One type of prediction per problem, in the input's own pixels. Lists are best first."""

import dataclasses
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from input_pipelines.instance_masks import ROIMasks
from input_pipelines.transforms.warps import mirror_boxes


@dataclasses.dataclass(eq=False)
class Result:
    """A prediction for one input. One from a predictor shows as a picture in a notebook."""

    _draw: Callable[[], np.ndarray] = dataclasses.field(init=False, repr=False)

    def draw(self) -> np.ndarray:
        """The input with the prediction on it, as uint8 RGB."""
        return self._draw()

    def save(self, path: str | Path) -> None:
        """Writes the picture, in the format that the suffix names."""
        Image.fromarray(self.draw()).save(path)

    def _repr_png_(self) -> bytes:
        Image.fromarray(self.draw()).save(file := io.BytesIO(), "PNG")
        return file.getvalue()


@dataclasses.dataclass(eq=False)
class Prediction(Result):
    """For a task that has no type of its own."""

    value: Any


@dataclasses.dataclass(eq=False)
class Detections(Result):
    boxes: np.ndarray  # [K, 4] as (x0, y0, x1, y1).
    scores: np.ndarray  # [K]
    labels: np.ndarray  # [K] indices into the predictor's `classes`.
    names: list[str] = dataclasses.field(default_factory=list)  # A predictor fills these in.

    def select(self, keep: np.ndarray) -> Self:
        """The objects that an index or boolean array picks."""
        names = np.array(self.names, object)[keep].tolist() if self.names else []
        return type(self)(self.boxes[keep], self.scores[keep], self.labels[keep], names)

    def mirrored(self, width: int) -> Self:
        """The objects in the left-right mirror image of an image that is `width` pixels wide."""
        return dataclasses.replace(self, boxes=mirror_boxes(self.boxes, width))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        fields = zip(*((x.boxes, x.scores, x.labels) for x in parts), strict=True)
        boxes, scores, labels = map(np.concatenate, fields)
        return cls(boxes, scores, labels)


@dataclasses.dataclass(eq=False)
class Instances(Detections):
    masks: Any = None  # [K, H, W] bool from a predictor. Before that, the far smaller `ROIMasks`.

    def select(self, keep: np.ndarray) -> Self:
        return dataclasses.replace(super().select(keep), masks=self.masks[keep])

    def mirrored(self, width: int) -> Self:
        boxes, crops = mirror_boxes(self.boxes, width), [x[:, ::-1] for x in self.masks.crops]
        return dataclasses.replace(self, boxes=boxes, masks=ROIMasks(boxes, crops, self.masks.size))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        joined, crops = super().concatenate(parts), [x for part in parts for x in part.masks.crops]
        return dataclasses.replace(joined, masks=ROIMasks(joined.boxes, crops, parts[0].masks.size))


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
    # To draw: the maps of quality, angle and opening, and the matrix from the input's pixels there.
    maps: tuple[np.ndarray, ...] = dataclasses.field(default=(), repr=False)
    matrix: Any = dataclasses.field(default=None, repr=False)


@dataclasses.dataclass(eq=False)
class Text(Result):
    text: str
    confidence: float
    regions: list[str]  # SEE's. A predictor leaves the empty ones out.
    corners: np.ndarray  # [regions, views, 4, 2] as (x, y).
    confidences: Sequence[float] = ()  # Of the regions.


@dataclasses.dataclass(eq=False)
class Classification(Result):
    label: int | None  # An index into the predictor's `classes`; None if under the threshold.
    name: str | None
    score: float  # The probability of the likeliest class.
    probabilities: np.ndarray  # [classes]
