"""Windows of large images, so that small objects need not shrink to fit the network's input."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from input_pipelines.boxes import box_areas, clip_boxes
from input_pipelines.example import Example, Objects, RecordWrapper, Sample

# An object with less of its box in the window is neither object nor background.
_MIN_VISIBLE = 0.3
_AROUND_AN_OBJECT = 0.85  # The other windows lie anywhere, to show the background.


def crop(example: Example, window: np.ndarray) -> Example:
    """What `window`, (x0, y0, x1, y1) in whole pixels, shows of an example with objects."""
    x0, y0, x1, y1 = window
    whole = example.objects.boxes - (x0, y0, x0, y0)
    boxes, hidden = clip_boxes(whole, (x1 - x0, y1 - y0), _MIN_VISIBLE)
    crowd, kept = example.objects.crowd | hidden, box_areas(boxes) > 0
    instances = None
    if example.instances is not None:
        instances = []
        for index in np.flatnonzero(kept).tolist():
            left, top, right, bottom = (boxes[index] - np.tile(whole[index, :2], 2)).astype(int)
            mask = example.instances[index][top:bottom, left:right]
            # The box of what remains may be far smaller than what remains of the box.
            if kept[index] and (rows := np.flatnonzero(mask.any(1))).size:
                columns = np.flatnonzero(mask.any(0))
                tight = columns[0], rows[0], columns[-1] + 1, rows[-1] + 1
                boxes[index] = np.tile(boxes[index, :2], 2) + tight
                instances.append(mask[tight[1] : tight[3], tight[0] : tight[2]])
            else:
                kept[index] = False
    objects = dataclasses.replace(example.objects, boxes=boxes, crowd=crowd)
    if objects.corners is not None:
        objects = dataclasses.replace(objects, corners=objects.corners - (x0, y0))
    if objects.keypoints is not None:
        objects = dataclasses.replace(objects, keypoints=objects.keypoints - (x0, y0, 0))
    objects = objects.select(kept)
    image = example.image[y0:y1, x0:x1]
    return dataclasses.replace(example, image=image, objects=objects, instances=instances)


def random_crop(example: Example, side: int, rng: np.random.Generator) -> Example:
    """A square window of `side` pixels, usually with a random object somewhere in it."""
    extent = np.array(example.image.shape[1::-1])
    # One more row keeps an upright image upright, as batches may be grouped by that.
    size = np.minimum((side, side + (extent[1] > extent[0])), extent)
    corner = rng.uniform(0, extent - size + 1)
    if len(boxes := example.objects.boxes) and rng.random() < _AROUND_AN_OBJECT:
        centre = boxes[rng.integers(len(boxes))].reshape(2, 2).mean(0)
        corner = centre - size * rng.uniform(0.1, 0.9, 2)
    corner = corner.astype(int).clip(0, extent - size)
    return crop(example, np.r_[corner, corner + size])


@dataclasses.dataclass(frozen=True)
class CroppedAugmentation:
    """A method's `augmentation` of a random window."""

    augmentation: Any
    side: int

    @property
    def mixes(self) -> bool:
        return getattr(self.augmentation, "mixes", False)

    def __call__(
        self, example: Example, rng: np.random.Generator, *draw: Callable[[], Example]
    ) -> Sample:
        others = [lambda x=x: random_crop(x(), self.side, rng) for x in draw]
        return self.augmentation(random_crop(example, self.side, rng), rng, *others)


@dataclasses.dataclass(frozen=True)
class CroppedRecord(RecordWrapper):
    """A typical window of a record, for a method to choose its settings by."""

    side: int

    def load(self) -> Example:
        return random_crop(self.record.load(), self.side, np.random.default_rng(0))

    @property
    def objects(self) -> Objects:
        """At least as many objects as any window shows."""
        listed = getattr(self.record, "objects", None)
        objects = self.record.load().objects if listed is None else listed
        if not len(objects):
            return objects
        # Any window lies within three by three cells of half its side.
        first, last = (objects.boxes[:, x] // (self.side / 2) for x in (slice(2), slice(2, 4)))
        counts = np.zeros(last.max(0).clip(0).astype(int) + 1, int)
        for (x0, y0), (x1, y1) in zip(
            *(x.clip(0).astype(int) for x in (first - 2, last)), strict=True
        ):
            counts[x0 : x1 + 1, y0 : y1 + 1] += 1
        return objects.select(slice(counts.max()))
