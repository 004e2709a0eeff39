"""Generated scenes of numbers on clutter. Their boxes are for scoring, and are never trained on."""

import dataclasses
import functools
import hashlib
import string
import struct

import numpy as np

from input_pipelines.dataset import Dataset
from input_pipelines.disk import fonts
from input_pipelines.example import Example, Objects
from input_pipelines.synthetic import rendering, scenes

SIDE, MAX_DIGITS = 96, 4
_FONT_SIZES = (15, 24)
_GAP = 4
_TRAIN_SIZE = 15_000


def dataset() -> Dataset:
    """A two-level curriculum: scenes with one number, then scenes with two."""

    def level(numbers: int, words: str) -> Dataset:
        scene = functools.partial(TextScene, numbers=numbers)
        made = scenes.generated(scene, string.digits, _TRAIN_SIZE)
        return dataclasses.replace(made, source=f"generated scenes of {words}")

    return dataclasses.replace(level(2, "two numbers"), easier=(level(1, "one number"),))


@dataclasses.dataclass(frozen=True)
class TextScene(scenes.Generated):
    """A scene of numbers at different heights, which are read from the top down."""

    numbers: int

    @property
    def name(self) -> str:
        return f"{super().name}_{self.numbers}"

    @property
    def text(self) -> str:
        """The scene's numbers, from a hash, which is far quicker than seeding a generator."""
        draws = struct.unpack("8I", hashlib.sha256(self.name.encode()).digest())[: self.numbers]
        return " ".join(f"{x // MAX_DIGITS:010}"[-1 - x % MAX_DIGITS :] for x in draws)

    def load(self) -> Example:
        rng, text = np.random.default_rng([self.split, self.index, self.numbers]), self.text
        image, faces = scenes.ground(rng, (SIDE, SIDE)), fonts.shipped()
        covers = [
            rendering.ink(number, faces[rng.integers(len(faces))], int(rng.integers(*_FONT_SIZES)))
            for number in text.split()
        ]
        heights = np.array([len(cover) + _GAP for cover in covers])
        spare = np.sort(rng.integers(SIDE + _GAP - heights.sum() + 1, size=len(covers)))
        boxes = []
        for cover, top in zip(covers, spare + heights.cumsum() - heights, strict=True):
            left = rng.integers(SIDE - cover.shape[1] + 1)
            window = image[top : top + len(cover), left : left + cover.shape[1]]
            colour = rendering.contrasting(rng, window.mean((0, 1)), least=70)
            window[:] = rendering.paint(window, cover, colour)
            boxes.append((left, top, left + cover.shape[1], top + len(cover)))
        return Example(self.name, image, Objects.of(boxes, [0] * len(boxes)), text=text)
