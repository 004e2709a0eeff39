"""One type of prediction per problem, in the input's own pixels. Lists are best first."""

import copy
import dataclasses
import functools
import io
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from PIL import Image

from input_pipelines.disk import outputs
from input_pipelines.instance_masks import ROIMasks
from input_pipelines.transforms.warps import mirror_boxes


@dataclasses.dataclass(eq=False)
class Result:
    """A prediction for one input. One from a predictor shows as a picture in a notebook."""

    #: From a predictor: the input's path, if it had one, and its number within a video.
    file: str | None = dataclasses.field(default=None, init=False, repr=False)
    frame: int | None = dataclasses.field(default=None, init=False, repr=False)
    _draw: Callable[[], np.ndarray] = dataclasses.field(init=False, repr=False)
    _draw_other: Callable[[Any, float], np.ndarray] = dataclasses.field(init=False, repr=False)

    def draw(self) -> np.ndarray:
        """The input with the prediction on it, as uint8 RGB."""
        return self._draw()

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Writes the picture in the format that the suffix names, and makes its folder.

        Raises `FileExistsError` for a file that Foveal did not write, unless told to `overwrite`.
        """
        with outputs.command(overwrite), outputs.replacing(Path(path).expanduser()) as draft:
            Image.fromarray(self.draw()).save(draft)

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain lists, numbers and text, as JSON can hold them."""
        shown = [field.name for field in dataclasses.fields(self) if field.repr]
        origin = [name for name in ("file", "frame") if getattr(self, name, None) is not None]
        return {name: _plain(getattr(self, name)) for name in (*origin, *shown)}

    def _repr_png_(self) -> bytes:
        Image.fromarray(self.draw()).save(file := io.BytesIO(), "PNG")
        return file.getvalue()


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value


@dataclasses.dataclass(eq=False)
class ListResult(Result):
    """A result that lists things. It has a length, and can be iterated over and filtered."""

    #: Each field that has a value per thing, and its name in one thing.
    _ITEM_FIELDS: ClassVar[Mapping[str, str]]

    def __len__(self) -> int:
        return len(getattr(self, next(iter(self._ITEM_FIELDS))))

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        """One thing for a number. A slice, a boolean or index array, or class names filter."""
        if isinstance(key, int | np.integer):
            columns = {name: getattr(self, field) for field, name in self._ITEM_FIELDS.items()}
            index = range(len(self))[key]
            return types.SimpleNamespace(
                **{
                    name: x[index] if x is not None and len(x) else None
                    for name, x in columns.items()
                }
            )
        wanted = [key] if isinstance(key, str) else key
        if isinstance(wanted, list | tuple | set) and all(isinstance(x, str) for x in wanted):
            key = np.array(
                [name in wanted for name in getattr(self, "names", [None] * len(self))], bool
            )
        return self.select(key)

    def select(self, keep: Any) -> Self:
        """The things that a slice, or an index or boolean array, picks."""
        keep, picked = np.arange(len(self))[keep], copy.copy(self)
        for field in self._ITEM_FIELDS:
            if isinstance(values := getattr(self, field), list):
                setattr(picked, field, [values[index] for index in keep] if values else [])
            elif values is not None:
                setattr(picked, field, values[keep])
        if hasattr(self, "_draw_other"):
            picked._draw = functools.partial(self._draw_other, dataclasses.replace(picked), 0.0)
        return picked


@dataclasses.dataclass(eq=False)
class Prediction(Result):
    """For a task that has no type of its own."""

    value: Any


@dataclasses.dataclass(eq=False)
class Detections(ListResult):
    _ITEM_FIELDS: ClassVar[Mapping[str, str]] = {
        "boxes": "box", "scores": "score", "labels": "label", "names": "name",
    }  # fmt: skip
    boxes: np.ndarray  # [K, 4] as (x0, y0, x1, y1).
    scores: np.ndarray  # [K]
    labels: np.ndarray  # [K] indices into the predictor's `classes`.
    names: list[str] = dataclasses.field(default_factory=list)  # A predictor fills these in.

    def mirrored(self, width: int) -> Self:
        """The objects in the left-right mirror image of an image that is `width` pixels wide."""
        return dataclasses.replace(self, boxes=mirror_boxes(self.boxes, width))

    def shifted(self, offset: np.ndarray) -> Self:
        """The objects, moved by `offset` (x, y) in pixels."""
        return dataclasses.replace(self, boxes=self.boxes + np.tile(offset, 2))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        fields = (x for x in cls._ITEM_FIELDS if isinstance(getattr(parts[0], x), np.ndarray))
        joined: Any = {x: np.concatenate([getattr(part, x) for part in parts]) for x in fields}
        return cls(**joined)


@dataclasses.dataclass(eq=False)
class Keypoints(Detections):
    _ITEM_FIELDS: ClassVar[Mapping[str, str]] = {
        **Detections._ITEM_FIELDS, "keypoints": "keypoints",
    }  # fmt: skip
    # [K, P, 3] as (x, y, confidence), which is the chance that the image shows the point's place.
    keypoints: np.ndarray = dataclasses.field(kw_only=True)
    keypoint_names: list[str] = dataclasses.field(default_factory=list)  # From a predictor.

    def shifted(self, offset: np.ndarray) -> Self:
        keypoints = self.keypoints + np.append(offset, 0)
        return dataclasses.replace(super().shifted(offset), keypoints=keypoints)


@dataclasses.dataclass(eq=False)
class RotatedBoxes(Detections):
    """Its `boxes` are the upright ones around the `corners`."""

    _ITEM_FIELDS: ClassVar[Mapping[str, str]] = {**Detections._ITEM_FIELDS, "corners": "corners"}
    corners: np.ndarray = dataclasses.field(kw_only=True)  # [K, 4, 2] as (x, y), clockwise.

    def shifted(self, offset: np.ndarray) -> Self:
        return dataclasses.replace(super().shifted(offset), corners=self.corners + offset)


@dataclasses.dataclass(eq=False)
class Instances(Detections):
    _ITEM_FIELDS: ClassVar[Mapping[str, str]] = {**Detections._ITEM_FIELDS, "masks": "mask"}
    masks: Any = None  # [K, H, W] bool from a predictor. Before that, the far smaller `ROIMasks`.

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
class Grasps(ListResult):
    _ITEM_FIELDS: ClassVar[Mapping[str, str]] = {
        "centres": "centre", "angles": "angle", "openings": "opening", "qualities": "quality",
        "corners": "corners", "poses": "pose",
    }  # fmt: skip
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
