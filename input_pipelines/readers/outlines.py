"""Objects whose masks are COCO's polygons or run lengths."""

import dataclasses
import zlib
from typing import Any

import numpy as np
from pycocotools import mask as rle

from input_pipelines import files
from input_pipelines.errors import DataError
from input_pipelines.example import Example
from input_pipelines.instances import crops

#: Polygons as arrays of x, y, x, y and so on, or a dictionary of run lengths.
Outline = list[np.ndarray] | dict[str, Any]


def parse(segmentation: Any, place: str) -> Outline | None:
    """An annotation's `segmentation`, or None if it outlines nothing."""
    try:
        if isinstance(segmentation, dict):
            (height, width), counts = map(int, segmentation["size"]), segmentation["counts"]
            if not isinstance(counts, str) and (min(counts) < 0 or sum(counts) != height * width):
                raise ValueError("the run lengths do not add up to the size")
            return {"size": [height, width], "counts": counts}
        nested = not segmentation or isinstance(segmentation[0], list)
        parts = [
            np.array(x, np.float64).reshape(-1, 2)
            for x in ((segmentation or []) if nested else [segmentation])
        ]
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"{place}: `segmentation` must be polygons or RLE ({error}).") from error
    return [part.ravel() for part in parts if len(part) >= 3 and np.isfinite(part).all()] or None


@dataclasses.dataclass(frozen=True)
class OutlinedRecord(files.ImageRecord):
    outlines: tuple[Outline | None, ...] = ()  # None stands for the object's whole box.

    def load(self) -> Example:
        example = super().load()
        size, cut = example.image.shape[:2], []
        for outline, (x0, y0, x1, y1) in zip(self.outlines, self.objects.boxes, strict=True):
            cut.append(
                crops.cut(
                    self._decode(outline or [np.array([x0, y0, x1, y0, x1, y1, x0, y1])], size)
                )
            )
        boxes = np.array([box for box, _ in cut], np.float64).reshape(-1, 4)
        objects = dataclasses.replace(self.objects, boxes=boxes)
        return dataclasses.replace(
            example,
            objects=objects.select(np.array([mask.size > 0 for _, mask in cut], bool)),
            instances=[mask for _, mask in cut if mask.size],
        )

    def digest(self, max_bytes: int) -> int:
        checksum = super().digest(max_bytes)
        for outline in self.outlines:
            if isinstance(outline, dict):
                self._require_size(outline, self.size()[::-1])
            for part in outline if isinstance(outline, list) else [repr(outline).encode()]:
                checksum = zlib.crc32(bytes(part), checksum)
        return checksum

    def _decode(self, outline: Outline, size: tuple[int, ...]) -> np.ndarray:
        if isinstance(outline, list):
            # Rasterising takes memory in proportion to the edges' lengths.
            near = [np.clip(part, -max(size), 2 * max(size)).tolist() for part in outline]
            runs = rle.merge(rle.frPyObjects(near, *size))
        else:
            self._require_size(outline, size)
            is_text = isinstance(outline["counts"], str)
            runs = outline if is_text else rle.frPyObjects(outline, *size)
        try:
            return rle.decode(runs).view(bool)
        except ValueError as error:
            raise DataError(f"A mask of {self.path} has damaged run lengths.") from error

    def _require_size(self, runs: dict[str, Any], size: tuple[int, ...]) -> None:
        if tuple(runs["size"]) != size:
            raise DataError(
                f"{self.path} has the height and width {size}, but one of its masks {runs['size']}."
            )
