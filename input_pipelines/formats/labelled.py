"""What the writers of all formats take: an image with its labels, and where its files go."""

import abc
import collections
import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import ClassVar

import cv2
import numpy as np

from input_pipelines import instance_masks
from input_pipelines.dataset import Category
from input_pipelines.disk import files
from input_pipelines.example import IGNORE, Example, Objects
from input_pipelines.formats.objects import outlines
from input_pipelines.skeleton import Skeleton

_BACKGROUNDS = ("background", "class_0", "#000000")


@dataclasses.dataclass(frozen=True)
class Labels:
    """An image's objects, or its class mask, in its own pixels."""

    size: tuple[int, ...]  # (height, width).
    objects: Objects
    outlines: Sequence[bytes]  # One per object; empty for a bare box.
    mask: np.ndarray | None = None
    scores: Sequence[float] | None = None  # Of predicted objects.

    @classmethod
    def of(cls, example: Example) -> "Labels":
        size, objects = example.image.shape[:2], example.objects
        crops = zip(objects.boxes.astype(int).tolist(), example.instances or (), strict=False)
        drawn = [outlines.of_bitmap(crop, box[0], box[1]) for box, crop in crops]
        if objects.corners is not None:
            drawn = [outlines.of_polygons([corners]) for corners in objects.corners]
        return cls(size, objects, drawn or [b""] * len(objects), example.mask)

    def as_regions(self, background: int | None) -> "Labels":
        """The class mask as one object for each connected region. Ignored ones are crowds."""
        assert self.mask is not None
        found = []
        for label in set(np.unique(self.mask).tolist()) - {background}:
            ids = cv2.connectedComponents((self.mask == label).view(np.uint8))[1]
            found += [(label, box, crop) for box, crop in instance_masks.cut_each(ids)]
        found.sort(key=lambda region: region[0])
        labels = np.array([label for label, _, _ in found], int)
        crowd, areas = labels == IGNORE, [crop.sum() for _, _, crop in found]
        labels = np.where(crowd, 0, labels - (background is not None and labels > background))
        objects = Objects.of([box for _, box, _ in found], labels, areas, crowd)
        return Labels(self.size, objects, [outlines.of_bitmap(x, *box[:2]) for _, box, x in found])


class Writer(abc.ABC):
    """The base of a format's writer, which puts the images in `root` and the labels beside them."""

    #: Where a split's images go.
    image_folder: ClassVar[str] = "images/{split}"
    #: Whether the format holds class masks, and not objects.
    takes_masks: ClassVar[bool] = False
    takes_keypoints: ClassVar[bool] = False

    def __init__(
        self, root: Path, classes: Sequence[Category], skeleton: Skeleton | None = None
    ) -> None:
        """With a `skeleton`, the objects' keypoints are written too."""
        self.root, self.classes, self.skeleton = root, classes, skeleton
        #: How often the format could not hold something, by what became of it.
        self.losses: collections.Counter[str] = collections.Counter()
        self.remarks: list[str] = []
        if skeleton and not self.takes_keypoints:
            self.remarks.append("The keypoints are left out, as the format has none.")

    def notes(self) -> list[str]:
        """What the user should know of the written set."""
        return self.remarks + [f"{what}: {count:,}." for what, count in self.losses.items()]

    def add(self, split: str, name: str, image: bytes, labels: Labels) -> None:
        """Writes an image's file under `name`, a relative path, and its labels."""
        files.write(self.root / self.image_folder.format(split=split) / name, image)
        self.add_labels(split, PurePosixPath(name), labels)

    @abc.abstractmethod
    def add_labels(self, split: str, name: PurePosixPath, labels: Labels) -> None:
        """Writes the labels of the image `name`, or keeps them for `finish`."""

    def finish(self) -> None:
        """Writes the files that concern the whole set."""

    def lose(self, what: str, count: int | np.integer) -> None:
        self.losses += collections.Counter({what: int(count)})


def background_of(classes: Sequence[Category]) -> int | None:
    """The label of a mask's class that stands for no object, if it has one."""
    names = [category.name.strip("_").lower() for category in classes]
    return next((label for label, name in enumerate(names) if name in _BACKGROUNDS), None)


def file_names(names: Iterable[str]) -> dict[str, str]:
    """For the images of one split, the shortest relative paths whose stems all differ."""
    parts = {x: [p for p in PurePosixPath(x).parts if p not in ("..", "/")] for x in names}
    for kept in range(1, max(map(len, parts.values()), default=0) + 1):
        ends = {name: PurePosixPath(*path[-kept:]) for name, path in parts.items()}
        if len({str(end).lower() for end in ends.values()}) == len(ends):
            break
    taken, chosen = set(), {}
    for name in parts:
        is_image = ends[name].suffix.lower() in files.IMAGE_SUFFIXES
        first = path = ends[name] if is_image else PurePosixPath(f"{ends[name]}.png")
        number = 1
        while (stem := str(path.with_suffix("")).lower()) in taken:
            path = first.with_stem(f"{first.stem}_{(number := number + 1)}")
        taken.add(stem)
        chosen[name] = str(path)
    return chosen
