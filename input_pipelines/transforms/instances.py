"""Preprocessing and augmentation of instance-mask examples into fixed-shape samples."""

import dataclasses

import cv2
import numpy as np

from input_pipelines import instance_masks
from input_pipelines.boxes import box_areas, clip_boxes
from input_pipelines.example import Example, Objects, Sample
from input_pipelines.transforms import colours, detection, warps

_CANVAS_MULTIPLE = 16
# An object with less of its box in view is neither object nor background.
_MIN_VISIBLE = 0.25


@dataclasses.dataclass(frozen=True)
class InstancePreprocessor:
    """Puts an image at the top left of a canvas. The fields are the `data` keys."""

    size: tuple[int, int]
    by_orientation: bool
    slots: int
    mask_size: int

    def fit(self, example: Example) -> tuple[float, tuple[int, int]]:
        """The scale at which the image just fits the canvas, and the canvas's (height, width)."""
        size, (height, width) = self.size, example.image.shape[:2]
        if self.by_orientation:
            size = (max(size), min(size)) if height > width else (min(size), max(size))
        rows, columns = (-(-side // _CANVAS_MULTIPLE) * _CANVAS_MULTIPLE for side in size)
        return detection.fit_scale(example, size), (rows, columns)

    def sample(
        self, example: Example, zoom: float = 1, pan: tuple[float, ...] = (0, 0), flip: bool = False
    ) -> Sample:
        """Makes a sample. `pan` (x, y) is the fraction of any overhang cut at the left and top.

        Its keys are `image [H, W, 3]`, `extent`, `scale` and the fields of FCIS's `GroundTruth`.
        """
        scale, canvas = self.fit(example)
        scale *= zoom
        whole = scale * np.array(example.image.shape[1::-1])
        extent = np.minimum(whole, canvas[::-1])
        shift = (extent - whole) * pan + (flip * whole[0], 0)
        matrix = np.column_stack([np.diag([-scale if flip else scale, scale]), shift])
        return {
            "image": warps.warp(example.image, matrix, canvas, warps.GREY_FILL),
            "extent": extent.astype(np.float32),
            "scale": np.array(scale, np.float32),
            **self._truth(example, matrix, extent),
        }

    def _truth(self, example: Example, matrix: np.ndarray, extent: np.ndarray) -> Sample:
        frames = warps.warp_boxes(example.objects.boxes, matrix)
        boxes, hidden = clip_boxes(frames, extent, _MIN_VISIBLE)
        crowd = example.objects.crowd | hidden
        kept = np.flatnonzero(box_areas(boxes) > 0)
        slots = self.slots + 1
        if len(kept) > self.slots:
            # One crowd box covers the objects without a slot, or they would train as background.
            kept, rest = kept[:slots], kept[self.slots :]
            boxes[rest[0]] = np.r_[boxes[rest, :2].min(0), boxes[rest, 2:].max(0)]
            crowd[rest[0]] = True
        masks = np.zeros((slots, self.mask_size, self.mask_size), np.uint8)
        for slot, index in enumerate(kept.tolist()):
            assert example.instances is not None
            small = warps.resize(example.instances[index] * np.uint8(255), masks.shape[1:])
            masks[slot] = cv2.flip(small, 1) if matrix[0, 0] < 0 else small
        fields = {"boxes": boxes.astype(np.float32), "frames": frames.astype(np.float32)}
        fields |= {"labels": example.objects.labels, "crowd": crowd}
        return {n: detection.padded(x[kept], slots) for n, x in fields.items()} | {"masks": masks}


@dataclasses.dataclass(frozen=True)
class InstanceAugmentation:
    """A random zoom, crop, flip and colour change. The other fields are the `augment` keys."""

    preprocessor: InstancePreprocessor
    zoom: tuple[float, float]
    flip: float
    colour: float

    def __call__(self, example: Example, rng: np.random.Generator) -> Sample:
        zoom = np.exp(rng.uniform(*np.log(self.zoom)))
        pan, flip = tuple(rng.random(2)), rng.random() < self.flip
        sample = self.preprocessor.sample(example, zoom, pan, flip)
        sample["image"] = colours.jitter_colour(sample["image"], rng, self.colour)
        if len(example.objects) > self.preprocessor.slots:
            detection.report_overflow(example.name, len(example.objects), self.preprocessor.slots)
        return sample


def as_example(sample: Sample) -> Example:
    """Turns a sample back into an `Example`, to draw what the network is trained on."""
    used = np.flatnonzero((sample["boxes"][:, 2:] > sample["boxes"][:, :2]).all(-1))
    cut = []
    for mask, frame in zip(sample["masks"][used], sample["frames"][used], strict=True):
        matrix = np.column_stack([np.diag((frame[2:] - frame[:2]) / len(mask)), frame[:2]])
        cut.append(instance_masks.cut(warps.warp(mask, matrix, sample["image"].shape[:2], 0) > 127))
    kept = [index for index, (_, mask) in enumerate(cut) if mask.size]
    objects = Objects.of([cut[i][0] for i in kept], sample["labels"][used[kept]])
    return Example("", sample["image"], objects, instances=[cut[i][1] for i in kept])
