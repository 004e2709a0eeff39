"""Preprocessing and augmentation of grasp examples into fixed-shape samples."""

import dataclasses

import cv2
import numpy as np

from input_pipelines.example import Example, Sample
from input_pipelines.grasping import depth, rectangles
from input_pipelines.transforms import warps

#: The network's inputs for each value of `data.channels`, as fields of an `Example`.
CHANNELS = {"depth": ("depth",), "rgb": ("image",), "rgbd": ("depth", "image")}
_MIN_SIDE = 16  # GGCNN4 halves the sides four times.


@dataclasses.dataclass(frozen=True)
class GraspPreprocessor:
    """Scales and crops an example, and draws its target maps. The fields are `data` keys."""

    channels: str
    size: tuple[int, int]
    scale: float | None
    short_side: int | None

    def gain(self, example: Example) -> float:
        """The scale factor from image pixels to network pixels."""
        if self.scale or not self.short_side:
            return 1 / (self.scale or 1)
        return self.short_side / min(example.image.shape[:2])

    def whole(self, example: Example) -> warps.Placement:
        extent, gain = np.array(example.image.shape[1::-1]), self.gain(example)
        columns, rows = np.maximum(np.rint(extent * gain), _MIN_SIDE).astype(int).tolist()
        return warps.placement(extent / 2, gain, (rows, columns)), (rows, columns)

    def around_centre(self, example: Example, side: int) -> warps.Placement:
        """The middle of `whole`, cut at whole pixels to at most `side` by `side`."""
        matrix, (rows, columns) = self.whole(example)
        size = min(rows, side), min(columns, side)
        matrix[:, 2] -= (columns - size[1]) // 2, (rows - size[0]) // 2
        return matrix, size

    def around_labels(self, example: Example, side: int) -> warps.Placement:
        centre = dataclasses.replace(self, size=(side, side)).fitting(example, _middle(example))
        return warps.placement(centre, self.gain(example), (side, side)), (side, side)

    def fitting(self, example: Example, centre: np.ndarray) -> np.ndarray:
        """The centre (x, y) nearest to the given one at which a crop stays within the image."""
        extent = np.array(example.image.shape[1::-1])
        half = np.minimum(np.array(self.size[::-1]) / self.gain(example), extent) / 2
        return np.clip(centre, half, extent - half)

    def sample(self, example: Example, matrix: np.ndarray, size: tuple[int, int]) -> Sample:
        """`depth [H, W]`, `image [H, W, 3]` or both, and the maps `angle` and `opening [H, W]`."""
        sample = {}
        if "depth" in CHANNELS[self.channels]:
            assert example.depth is not None
            sample["depth"] = warps.warp(depth.fill_holes(example.depth), matrix, size, None)
        if "image" in CHANNELS[self.channels]:
            sample["image"] = warps.warp(example.image, matrix, size, None)
        grasps = rectangles.parameters(rectangles.warp(labels(example), matrix))
        sample["angle"], sample["opening"] = rectangles.draw_targets(grasps, size)
        return sample


def labels(example: Example) -> np.ndarray:
    return np.zeros((0, 4, 2)) if example.grasps is None else example.grasps


def _middle(example: Example) -> np.ndarray:
    corners = labels(example)
    return corners.mean((0, 1)) + 0.5 if len(corners) else np.array(example.image.shape[1::-1]) / 2


@dataclasses.dataclass(frozen=True)
class GraspAugmentation:
    """A random crop near the labels, rotated, zoomed and flipped as the `augment` keys say."""

    preprocessor: GraspPreprocessor
    rotate: str
    zoom: tuple[float, float]
    shift: float
    flip: float
    depth_noise: float

    def __call__(self, example: Example, rng: np.random.Generator) -> Sample:
        preprocessor, centre = self.preprocessor, _middle(example)
        gain = preprocessor.gain(example)
        if self.shift and len(labels(example)):
            reach = self.shift * np.array(preprocessor.size[::-1]) / gain
            centre = rng.choice(labels(example)).mean(0) + rng.uniform(-reach, reach)
        turns = {"any": rng.uniform(0, 4), "quarter": int(rng.integers(4)), "off": 0}
        centre = preprocessor.fitting(example, centre)
        gain /= rng.uniform(1 / self.zoom[1], 1 / self.zoom[0])
        flip, turn = (rng.random() < self.flip, False), turns[self.rotate] * np.pi / 2
        matrix = warps.placement(centre, gain, preprocessor.size, flip=flip, turn=turn)
        sample = preprocessor.sample(example, matrix, preprocessor.size)
        if self.depth_noise and "depth" in sample:
            # Without this noise, a network takes the faintest ridge in a table for an object.
            waves = rng.normal(0, self.depth_noise, (4, 4)).astype(np.float32)
            size = preprocessor.size[::-1]
            sample["depth"] += cv2.resize(waves, size, interpolation=cv2.INTER_CUBIC)
        return sample
