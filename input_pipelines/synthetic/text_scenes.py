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
_PLACES = SIDE * np.array([(0.5, 0.35), (0.5, 0.65)])  # The numbers' centres, as (x, y).


def dataset() -> Dataset:
    """A two-level curriculum: scenes with one number, then scenes with two."""
    first = _level("one number", 15_000, numbers=1)
    return dataclasses.replace(_level("two numbers", 15_000, numbers=2), easier=(first,))


def gradual_dataset() -> Dataset:
    """A curriculum that ends with the same scenes of two numbers, for SEE's published localiser.

    That localiser learns only from text that a crop already holds. So at first the number stays
    near the place where its crop starts, and each level lets the numbers stray further.
    """
    easier = (
        _level("one number near its place", 60_000, numbers=1, stray=0.15),
        _level("two numbers near their places", 60_000, numbers=2, stray=0.5),
    )
    return dataclasses.replace(_level("two numbers", 120_000, numbers=2), easier=easier)


def _level(content: str, images: int, numbers: int, stray: float = 1) -> Dataset:
    scene = functools.partial(TextScene, numbers=numbers, stray=stray)
    made = scenes.generated(scene, string.digits, images)
    return dataclasses.replace(made, source=f"generated scenes of {content}")


@dataclasses.dataclass(frozen=True)
class TextScene(scenes.Generated):
    """A scene of numbers at different heights, which are read from the top down."""

    numbers: int
    #: At 1 a number may be anywhere. At 0 it is at its place in `_PLACES`.
    stray: float = 1

    @property
    def name(self) -> str:
        name = f"{super().name}_{self.numbers}"
        return name if self.stray == 1 else f"{name}_{self.stray}"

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
        for row, cover in enumerate(covers):
            anywhere = rng.integers(SIDE - cover.shape[1] + 1), spare[row] + heights[:row].sum()
            place = _PLACES[row] - np.array(cover.shape[::-1]) / 2
            left, top = np.round(place + self.stray * (anywhere - place)).astype(int)
            window = image[top : top + len(cover), left : left + cover.shape[1]]
            colour = rendering.contrasting(rng, window.mean((0, 1)), least=70)
            window[:] = rendering.paint(window, cover, colour)
            boxes.append((left, top, left + cover.shape[1], top + len(cover)))
        return Example(self.name, image, Objects.of(boxes, [0] * len(boxes)), text=text)
