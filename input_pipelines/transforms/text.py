"""Preprocessing and augmentation of text examples into fixed-shape samples."""

import dataclasses

import cv2
import numpy as np

from input_pipelines.example import Example, Sample
from input_pipelines.transforms import colours, warps
from input_pipelines.transforms.tokenizer import Tokenizer


@dataclasses.dataclass(frozen=True)
class TextPreprocessor:
    size: tuple[int, int]
    coding: Tokenizer

    def sample(self, example: Example) -> Sample:
        """The `image` stretched to `size` (height, width), and `labels [regions, length]`."""
        shrinks = example.image.shape[0] > self.size[0]
        method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
        image = cv2.resize(example.image, self.size[::-1], interpolation=method)
        return {"image": image, "labels": self.coding.encode(example.text or "")}


@dataclasses.dataclass(frozen=True)
class TextAugmentation:
    """A random warp, blur and colour change, with strengths from the `augment` keys."""

    preprocessor: TextPreprocessor
    warp: float
    colour: float
    blur: float

    def __call__(self, example: Example, rng: np.random.Generator) -> Sample:
        sample = self.preprocessor.sample(example)
        image, size = sample["image"], self.preprocessor.size
        if self.warp:
            image = warps.warp(image, self._matrix(rng), size, fill=None)
            image = self._rippled(image, rng)
        if rng.random() < self.blur:
            coarse = [max(4, round(side * rng.uniform(0.35, 0.8))) for side in size[::-1]]
            image = cv2.resize(cv2.resize(image, coarse, interpolation=cv2.INTER_AREA), size[::-1])
        if self.colour:
            # Text reads the same in any colours, and light on dark as dark on light.
            image = colours.jitter_colour(image, rng, self.colour)[..., rng.permutation(3)]
            image = 255 - image if rng.random() < 0.5 else image
        return sample | {"image": image}

    def _rippled(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Elastic distortion: it bends the strokes, which makes many typefaces out of a few."""
        height, width = self.preprocessor.size
        strength = rng.uniform(0, 0.3) * self.warp * height
        coarse = rng.normal(0, strength, (3, 3 * width // height + 1, 2)).astype(np.float32)
        places: np.ndarray = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
        places += np.indices((width, height), np.float32).T
        return cv2.remap(image, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def _matrix(self, rng: np.random.Generator) -> np.ndarray:
        """A random affine matrix `[2, 3]` that mostly shrinks, so no character leaves the image."""
        extent = np.array(self.preprocessor.size[::-1])
        narrow, lean, slope, flat, right, down = self.warp * rng.uniform(-1, 1, 6)
        x_row = [1 - abs(narrow), 2 * lean]
        y_row = [slope * 1.5 * extent[1] / extent[0], 1 - flat - self.warp / 2]
        linear = np.array([x_row, y_row])
        shift = extent * (right * abs(narrow) / self.warp / 2, down / 2)
        return np.column_stack([linear, extent / 2 + shift - linear @ extent / 2])
