"""The data contract: what every reader yields, whatever the format on disk."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np

#: The value of unlabelled pixels in a class mask.
IGNORE = 255

#: Arrays of fixed shapes, for one image or stacked for a batch.
Sample = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Objects:
    """The M labelled objects of one image."""

    boxes: np.ndarray  # [M, 4] as (x0, y0, x1, y1) in pixels; the first pixel spans 0 to 1.
    labels: np.ndarray  # [M] classes from 0.
    areas: np.ndarray  # [M] in pixels: of the outline where known, else of the box.
    crowd: np.ndarray  # [M] whether the box holds many objects, not told apart.
    difficult: np.ndarray  # [M] whether scoring neither demands nor punishes finding it.
    # [M, P, 3] as (x, y, visibility), which is 0 if not labelled, 1 if occluded and 2 if visible.
    keypoints: np.ndarray | None = None
    corners: np.ndarray | None = None  # [M, 4, 2] as (x, y), in order around a rotated box.

    @classmethod
    def of(
        cls,
        boxes: Sequence[Sequence[float]] | np.ndarray = (),
        labels: Sequence[int] | np.ndarray = (),
        areas: Sequence[float] | np.ndarray | None = None,
        crowd: Sequence[bool] | np.ndarray | None = None,
        difficult: Sequence[bool] | np.ndarray | None = None,
        keypoints: Sequence[Any] | np.ndarray | None = None,
        corners: Sequence[Any] | np.ndarray | None = None,
    ) -> Self:
        """Builds the arrays; by default objects are ordinary and as large as their boxes."""
        boxes = np.array(boxes, np.float64).reshape(-1, 4)
        box_areas = (boxes[:, 2:] - boxes[:, :2]).prod(-1)
        none = [False] * len(boxes)
        return cls(
            boxes=boxes,
            labels=np.array(labels, np.int32),
            areas=box_areas if areas is None else np.array(areas, np.float64),
            crowd=np.array(none if crowd is None else crowd, bool),
            difficult=np.array(none if difficult is None else difficult, bool),
            keypoints=None
            if keypoints is None or not len(boxes)
            else np.array(keypoints, np.float64),
            corners=None if corners is None or not len(boxes) else np.array(corners, np.float64),
        )

    def __len__(self) -> int:
        return len(self.labels)

    def select(self, keep: np.ndarray | slice) -> Self:
        """The objects that a slice, or an index or boolean array, picks."""
        return type(self)(**{name: values[keep] for name, values in self.arrays().items()})

    def arrays(self) -> dict[str, np.ndarray]:
        """The fields that it has, by name."""
        return {name: values for name, values in vars(self).items() if values is not None}

    def to_bytes(self) -> bytes:
        return b"".join(values.tobytes() for values in self.arrays().values())


@dataclasses.dataclass(frozen=True)
class Example:
    """One image with whichever labels it has."""

    name: str
    image: np.ndarray  # [H, W, 3] uint8 RGB. Black where there is only depth.
    objects: Objects = dataclasses.field(default_factory=functools.cache(Objects.of))
    mask: np.ndarray | None = None  # [H, W] uint8 classes from 0, or IGNORE.
    # A bool mask for each object, as large as its box, whose corners are then whole pixels.
    instances: Sequence[np.ndarray] | None = None
    image_id: int | str | None = None  # The user's own, where the format has one.
    depth: np.ndarray | None = None  # [H, W] float32 metres, 0 where there is no reading.
    # [G, 4, 2] corners as (x, y), the first two along the gripper's opening. Unlike with boxes,
    # whole numbers are pixel centres, as in a camera's intrinsics.
    grasps: np.ndarray | None = None
    text: str | None = None  # What the image says. Spaces part its words or numbers.
    label: int | None = None  # The class of the whole image, from 0.


def no_colour(depth: np.ndarray) -> np.ndarray:
    """The `image` of an example that has only this depth. It takes no memory."""
    return np.broadcast_to(np.uint8(0), (*depth.shape, 3))


class Record(Protocol):
    """An example that has not been loaded yet. Records are small, and can be pickled.

    One that knows its `objects`, `text`, `label` or `size()` unloaded saves time by offering them.
    One with `outlines`, a packed one for each of its `objects`, keeps its polygons in `convert`.
    One with `paths`, its image's and then its own label files', lets the folder's others be listed.
    """

    @property
    def name(self) -> str:
        """Identifies the example within its data set, wherever that is stored."""

    def load(self) -> Example: ...

    def image_file(self) -> bytes:
        """The image as it is stored, such as a JPEG. Empty where there is only depth."""

    def digest(self, max_bytes: int) -> int:
        """A checksum of the labels and pixels that reads at most `max_bytes` of each file.

        If that is negative, it need only change when they do, as `file_digest` does unread.
        """


def size_of(record: Record) -> tuple[int, ...]:
    """An image's (width, height). Most records know it without being loaded."""
    return record.size() if hasattr(record, "size") else record.load().image.shape[1::-1]


def text_of(record: Record) -> str:
    """An image's text. Most records know it without being loaded."""
    text = getattr(record, "text", None)
    return record.load().text or "" if text is None else text


@dataclasses.dataclass(frozen=True)
class RecordWrapper:
    """The base of a record that loads another, and changes its labels."""

    record: Record

    @property
    def name(self) -> str:
        return self.record.name

    def image_file(self) -> bytes:
        return self.record.image_file()

    def digest(self, max_bytes: int) -> int:
        return self.record.digest(max_bytes)

    def size(self) -> tuple[int, ...]:
        return size_of(self.record)

    @property
    def stats(self) -> Any:
        """What the scan found, if the record has been scanned."""
        return getattr(self.record, "stats")  # noqa: B009


@dataclasses.dataclass(frozen=True)
class SameLabels(RecordWrapper):
    """The base of a wrapper that changes no label, and so offers what the record knows unloaded."""

    def __getattr__(self, name: str) -> Any:
        if name not in ("objects", "outlines", "text", "label"):
            raise AttributeError(name)
        return getattr(self.record, name)
