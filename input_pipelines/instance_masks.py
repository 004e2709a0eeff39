"""Instance masks, stored as bool arrays cropped to their boxes, and conversion to RLE and bits."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as rle

#: (x0, y0, x1, y1) in whole pixels, and the mask within.
Crop = tuple[tuple[int, int, int, int], np.ndarray]


@dataclasses.dataclass(frozen=True)
class ROIMasks:
    """K masks of one image, each kept only within its box. `np.asarray` gives `[K, H, W]`."""

    boxes: np.ndarray  # [K, 4] whole pixels, as (x0, y0, x1, y1).
    crops: Sequence[np.ndarray]
    size: tuple[int, ...]  # The image's (height, width).

    def __getitem__(self, keep: np.ndarray) -> "ROIMasks":
        crops = [self.crops[index] for index in np.arange(len(self.crops))[keep]]
        return ROIMasks(self.boxes[keep], crops, self.size)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        masks = np.zeros((len(self.crops), *self.size), dtype or bool)
        for whole, (x0, y0, x1, y1), crop in zip(masks, self.boxes, self.crops, strict=True):
            whole[y0:y1, x0:x1] = crop
        return masks

    def to_rles(self) -> list[dict[str, Any]]:
        return [to_rle(*pair, self.size) for pair in zip(self.boxes, self.crops, strict=True)]


def cut(mask: np.ndarray) -> Crop:
    """Crops a bool mask `[H, W]` to its bounding box. An empty mask gives an empty crop."""
    x, y, width, height = cv2.boundingRect(np.ascontiguousarray(mask).view(np.uint8))
    return (x, y, x + width, y + height), mask[y : y + height, x : x + width].copy()


def cut_each(ids: np.ndarray, void: int | None = None) -> list[Crop]:
    """One crop for each value of `ids [H, W]` other than 0 and `void`, in ascending order."""
    from scipy import ndimage

    values = np.arange(256)
    if ids.dtype != np.uint8:
        values = np.union1d(ids, [0])
        ids = np.searchsorted(values, ids)
    return [
        ((place[1].start, place[0].start, place[1].stop, place[0].stop), ids[place] == number)
        for number, place in enumerate(ndimage.find_objects(ids), start=1)
        if place and values[number] > 0 and values[number] != void
    ]


def to_rle(box: Sequence[int], mask: np.ndarray, size: Sequence[int]) -> dict[str, Any]:
    """A cropped mask as COCO's compressed RLE, in an image of `size` (height, width)."""
    whole = np.zeros(size, np.uint8, order="F")
    whole[box[1] : box[3], box[0] : box[2]] = mask
    return {"size": list(size), "counts": rle.encode(whole)["counts"].decode()}


def to_bytes(masks: Sequence[np.ndarray]) -> np.ndarray:
    return np.packbits(np.concatenate([np.zeros(0, bool), *(mask.ravel() for mask in masks)]))


def from_bytes(packed: np.ndarray, boxes: np.ndarray) -> list[np.ndarray]:
    shapes = (boxes[:, :1:-1] - boxes[:, 1::-1]).astype(int)
    parts = np.split(np.unpackbits(packed).view(bool), shapes.prod(1).cumsum())
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]
