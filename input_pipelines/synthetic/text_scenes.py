"""Generated scenes of numbers on clutter. Their boxes are for scoring, and are never trained on."""

import dataclasses
import functools
import hashlib
import string
import struct
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from input_pipelines.dataset import Dataset
from input_pipelines.disk import fonts
from input_pipelines.example import Example, Objects
from input_pipelines.synthetic import rendering, scenes

Pair = tuple[int, int]
SIDE, MAX_DIGITS = 96, 4
_GAP = 4
_PLACES = SIDE * np.array([(0.5, 0.35), (0.5, 0.65)])  # The numbers' centres, as (x, y).


def dataset() -> Dataset:
    """A two-level curriculum: scenes with one number, then scenes with two."""
    first = _level("one number", functools.partial(TextScene, numbers=1), 15_000)
    second = _level("two numbers", functools.partial(TextScene, numbers=2), 15_000)
    return dataclasses.replace(second, easier=(first,))


def house_numbers() -> Dataset:
    """A three-level curriculum for SEE's published localiser.

    That localiser learns only from text that a crop already holds. So at first the number stays
    near the place where its crop starts, and each level lets the numbers stray further.
    """

    def level(content: str, numbers: int, stray: float) -> Dataset:
        return _level(
            content, functools.partial(HouseNumbers, numbers=numbers, stray=stray), 60_000
        )

    easier = (
        level("one house number near its place", 1, 0.15),
        level("two house numbers near their places", 2, 0.5),
    )
    return dataclasses.replace(level("two house numbers", 2, 1), easier=easier)


def _level(content: str, scene: Callable[[int, int], "TextScene"], images: int) -> Dataset:
    made = scenes.generated(scene, string.digits, images)
    return dataclasses.replace(made, source=f"generated scenes of {content}")


@dataclasses.dataclass(frozen=True)
class TextScene(scenes.Generated):
    """A scene of numbers at different heights, which are read from the top down."""

    numbers: int
    font_sizes: ClassVar = (15, 24)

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
            rendering.ink(x, faces[rng.integers(len(faces))], int(rng.integers(*self.font_sizes)))
            for x in text.split()
        ]
        heights = np.array([len(cover) + _GAP for cover in covers])
        spare = np.sort(rng.integers(SIDE + _GAP - heights.sum() + 1, size=len(covers)))
        boxes = []
        for row, cover in enumerate(covers):
            anywhere = rng.integers(SIDE - cover.shape[1] + 1), spare[row] + heights[:row].sum()
            left, top = self._corner(row, anywhere, cover.shape)
            window = image[top : top + len(cover), left : left + cover.shape[1]]
            colour = rendering.contrasting(rng, window.mean((0, 1)), least=70)
            window[:] = rendering.paint(window, cover, colour)
            boxes.append((left, top, left + cover.shape[1], top + len(cover)))
        return Example(self.name, image, Objects.of(boxes, [0] * len(boxes)), text=text)

    def _corner(self, row: int, anywhere: Pair, shape: tuple[int, ...]) -> Pair:
        """The (left, top) of the number in `row`, given a random one and its (height, width)."""
        return anywhere


@dataclasses.dataclass(frozen=True)
class HouseNumbers(TextScene):
    """Larger numbers. At a `stray` of 1 they may be anywhere, and at 0 they are at `_PLACES`."""

    stray: float
    font_sizes: ClassVar = (22, 30)

    @property
    def name(self) -> str:
        return f"{super().name}_{self.stray}"

    def _corner(self, row: int, anywhere: Pair, shape: tuple[int, ...]) -> Pair:
        place = _PLACES[row] - np.array(shape[::-1]) / 2
        left, top = np.round(place + self.stray * (anywhere - place)).astype(int)
        return left, top
