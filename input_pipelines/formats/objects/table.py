"""All the object labels of a data set, in a few flat arrays.

A large table is kept in the cache and mapped into memory. So it reopens at once, and the loader's
workers share one copy.
"""

import collections
import contextlib
import functools
import itertools
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from input_pipelines.disk import cache, files
from input_pipelines.errors import DataError
from input_pipelines.example import Objects
from input_pipelines.formats.objects.collector import Collector, ObjectAnnotation, Points
from input_pipelines.skeleton import Skeleton, numbered_points

_ARRAYS = (
    "about", "rows", "row_ends", "object_ends", "numbers", "points", "outlines", "outline_ends",
)  # fmt: skip
_MIN_CACHED_BYTES = 2**20


class AnnotationTable:
    def __init__(self, arrays: dict[str, np.ndarray], folder: Path | None = None) -> None:
        self._arrays, self._folder = arrays, folder
        self._images: dict[int, list[Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        if self._folder:
            return AnnotationTable.open, (self._folder,)
        return AnnotationTable, (self._arrays,)

    @classmethod
    def open(cls, folder: Path) -> "AnnotationTable":
        return cls({x: np.asarray(np.load(folder / f"{x}.npy", "r")) for x in _ARRAYS}, folder)

    @classmethod
    def cached(
        cls, root: Path, sources: Sequence[Path], collect: Callable[[], Collector], *keys: object
    ) -> "AnnotationTable":
        """The table of `collect()`, from the cache unless one of the files `sources` changed."""
        folder = cache.place(
            "labels", [str(root.absolute()), *map(str, keys), *map(cache.stamp, sources)]
        )
        with contextlib.suppress(OSError, ValueError, EOFError):
            if (table := cls.open(folder))._finds_images():
                return table
        with files.recording() as read:
            collected = collect()
        if collected.refusals:
            raise DataError.of(collected.refusals)
        arrays = _arrays(collected, read)
        large = sum(array.nbytes for array in arrays.values()) >= _MIN_CACHED_BYTES
        kept = large and all(
            cache.write(folder / f"{name}.npy", functools.partial(np.save, arr=array))
            for name, array in arrays.items()
        )
        return cls.open(folder) if kept else cls(arrays)

    def _finds_images(self) -> bool:
        """Whether the images are still at the cached paths, judging by the first ten."""
        rows = len(self._arrays["row_ends"]) - 1
        return any(os.path.exists(self.image(row)[1]) for row in range(min(rows, 10)))

    def about(self) -> dict[str, Any]:
        """Metadata: `classes`, `splits` (of rows), `problems`, `remarks`, and counts of `objects`.

        `files` are those that were read, and `rotated` those with rotated boxes. `shaped` and
        `skipped_points` are the `Collector`'s counts, and `points` is what it was asked for.

        Of the objects that are `without_outline`, those of the labels in `filled` are rectangles
        in shape. The others' shapes are `unknown`.
        """
        return json.loads(self._arrays["about"].tobytes())

    def image(self, row: int) -> list[Any]:
        """The name, path, declared (width, height) and id of the image in `row`."""
        if row not in self._images:
            start, end = self._arrays["row_ends"][row : row + 2].tolist()
            self._images[row] = json.loads(self._arrays["rows"][start:end].tobytes().decode())
        return self._images[row]

    def objects(self, row: int) -> Objects:
        rows = slice(*self._arrays["object_ends"][row : row + 2].tolist())
        x, points = self._arrays["numbers"][rows], self._arrays["points"][rows].copy()
        labels, areas = x[:, 4].astype(np.int32), x[:, 5].copy()
        keypoints, corners = (points if points.shape[2] == size else None for size in (3, 2))
        return Objects(x[:, :4].copy(), labels, areas, x[:, 6] > 0, x[:, 7] > 0, keypoints, corners)

    def outlines(self, row: int) -> list[bytes]:
        first, last = self._arrays["object_ends"][row : row + 2].tolist()
        ends = self._arrays["outline_ends"][first : last + 1].tolist()
        packed = self._arrays["outlines"][ends[0] : ends[-1]].tobytes()
        return [packed[a - ends[0] : b - ends[0]] for a, b in itertools.pairwise(ends)]


def _arrays(collected: Collector, read: set[str]) -> dict[str, np.ndarray]:
    annotations, splits = collected.annotations, dict[str, list[int]]()
    items = [item for annotation in annotations for item in annotation.items]
    names = sorted({item.name for item in items if item.name is not None})
    ids = collected.classes or {name: number for number, name in enumerate(names)}
    classes = sorted(ids.items(), key=lambda pair: pair[1])
    labels: dict[str | None, int] = {name: label for label, (name, _) in enumerate(classes)}
    for row, annotation in enumerate(annotations):
        for split in annotation.splits:
            splits.setdefault(split, []).append(row)
    numbers = np.zeros((len(items), 8))
    for index, (name, (x0, y0, x1, y1), _, area, crowd, difficult, *_) in enumerate(items):
        area = area or (x1 - x0) * (y1 - y0)
        numbers[index] = x0, y0, x1, y1, labels.get(name, 0), area, crowd or name is None, difficult
    outlined = {item.name for item in items if item.outline} | collected.damaged
    filled = {*ids, None} if collected.rectangles_are_shapes else ids.keys() - outlined
    bare = [(x.name, item.name) for x in annotations for item in x.items if not item.outline]
    points = tuple(collected.point_names)
    if set(points) == set(numbered := numbered_points(len(points))):
        points = numbered
    skeleton = Skeleton.of(points, collected.mirrors, collected.edges)
    about = {
        "classes": classes,
        "splits": splits,
        "problems": collected.problems,
        "files": sorted(read),
        "remarks": collected.notes(),
        "rotated": [(file, len(x), sum(x)) for file, x in collected.rotated.items()],
        "shaped": collected.shaped,
        "skipped_points": collected.skipped_points,
        "points": collected.points,
        "skeleton": skeleton,
        "objects": len(items),
        "without_outline": len(bare),
        "filled": sorted({labels.get(name, 0) for name in filled}),
        "unknown": collections.Counter(image for image, name in bare if name not in filled),
    }
    fields = ([x.name, str(x.path.absolute()), x.size, x.image_id] for x in annotations)
    rows = [json.dumps(row).encode() for row in fields]
    outlines = [item.outline for item in items]
    return {
        "about": np.frombuffer(json.dumps(about).encode(), np.uint8),
        "rows": np.frombuffer(b"".join(rows), np.uint8),
        "row_ends": np.cumsum([0, *map(len, rows)]),
        "object_ends": np.cumsum([0, *(len(annotation.items) for annotation in annotations)]),
        "numbers": numbers,
        "points": _points(items, collected.points, skeleton.names),
        "outlines": np.frombuffer(b"".join(outlines), np.uint8),
        "outline_ends": np.cumsum([0, *map(len, outlines)]),
    }


def _points(items: Sequence[ObjectAnnotation], kind: Points, names: Sequence[str]) -> np.ndarray:
    """The objects' corners `[M, 4, 2]` or keypoints `[M, P, 3]`, or else `[M, 0, 0]`."""
    if kind == "corners":
        return np.array([item.corners for item in items], np.float64).reshape(-1, 4, 2)
    if kind is None:
        return np.zeros((len(items), 0, 0))
    points, column = np.zeros((len(items), len(names), 3)), {x: i for i, x in enumerate(names)}
    for row, item in zip(points, items, strict=True):
        if item.keypoints:
            row[[column[name] for name in item.keypoints.names]] = item.keypoints.values
    return points
