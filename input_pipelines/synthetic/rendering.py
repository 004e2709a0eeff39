"""Rendering synthetic lines of text in a data set's alphabet, to enlarge a small data set."""

import dataclasses
import functools
import zlib
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw

from input_pipelines.disk import fonts
from input_pipelines.example import Example
from input_pipelines.synthetic import scenes
from input_pipelines.transforms.colours import GREY

_SIZE = 28


def ink(text: str, font: Path, size: int, spacing: int = 0) -> np.ndarray:
    """Renders `text` as a uint8 alpha mask `[H, W]`, cropped to the text."""
    if text.isascii():  # Other scripts may join or reorder their characters.
        glyphs = [_drawn(character, font, size) for character in text]
        starts = np.cumsum([0, *(max(1, advance + spacing) for _, advance in glyphs)])
        page = np.zeros((2 * size, starts[-1] + 4 * size), np.uint8)
        for start, (glyph, _) in zip(starts, glyphs, strict=False):
            window = page[:, start : start + glyph.shape[1]]
            np.maximum(window, glyph, out=window)
    else:
        page, _ = _drawn.__wrapped__(text, font, size)
    x, y, width, height = cv2.boundingRect(page)
    return page[y : y + max(height, 1), x : x + max(width, 1)]


@functools.lru_cache(maxsize=8192)
def _drawn(text: str, font: Path, size: int) -> tuple[np.ndarray, int]:
    face = fonts.load(font, size)
    advance = round(face.getlength(text))
    page = Image.new("L", (advance + size, 2 * size))
    ImageDraw.Draw(page).text((size // 2, size * 7 // 5), text, 255, face, anchor="ls")
    return np.asarray(page), advance


def contrasting(rng: np.random.Generator, behind: np.ndarray, least: int) -> np.ndarray:
    """A colour whose grey differs from that of `behind` by `least` or more."""
    colours = np.vstack([rng.uniform(0, 255, (8, 3)), np.full((2, 3), [[0], [255]])])
    return colours[np.argmax(np.abs((colours - behind) @ GREY) >= least)]


def paint(image: np.ndarray, alpha: np.ndarray, colour: np.ndarray) -> np.ndarray:
    return image + alpha[..., None] * np.float32(1 / 255) * (colour.astype(np.float32) - image)


@dataclasses.dataclass(frozen=True, eq=False)
class Typesetter:
    """Makes up texts like the real ones in `models`, and renders each in a font that can."""

    models: Sequence[str]
    alphabet: str
    faces: dict[Path, frozenset[str]]

    def compose(self, rng: np.random.Generator) -> str:
        first, second = (self.models[i] for i in rng.integers(len(self.models), size=2))
        kind, cut = rng.random(), rng.integers(len(first)) + 1
        if kind < 0.12:
            indices = rng.integers(len(self.alphabet), size=len(first))
            text = "".join(self.alphabet[i] for i in indices)
        else:  # Mostly splice two texts, so that the network cannot memorise the words.
            text = first if kind < 0.45 else first[:cut] + second[::-1][: len(first) - cut][::-1]
            cased = (text, text.upper(), text.lower(), text.capitalize())[rng.integers(4)]
            text = cased if set(cased) <= set(self.alphabet) and len(cased) == len(text) else text
        return " ".join(text.split()) or first

    def draw(self, text: str, rng: np.random.Generator) -> np.ndarray:
        able = [font for font, drawn in self.faces.items() if set(text) - {" "} <= drawn]
        font = able[rng.integers(len(able))]
        alpha = ink(text, font, _SIZE, spacing=int(rng.choice([-2, -1, 0, 0, 1, 4])))
        top, bottom, left, right = (2 + rng.exponential(2.5, 4)).astype(int)
        alpha = np.pad(alpha, ((top, bottom), (left, right)))
        if rng.random() < 0.4:
            alpha = cv2.dilate(alpha, np.ones(rng.integers(1, 4, 2), np.uint8))
        if rng.random() < 0.15:  # Along an arc.
            x, y = np.meshgrid(*(np.arange(n, dtype=np.float32) for n in alpha.shape[::-1]))
            bend = rng.uniform(-0.7, 0.7) * len(alpha) * np.square(2 * x / x.max() - 1)
            bend = (bend - bend.min()).astype(np.float32)
            alpha = cv2.remap(alpha, x, y * (1 + bend.max() / len(alpha)) - bend, cv2.INTER_LINEAR)
        behind = rng.uniform(0, 255, 3)
        blotches = behind + rng.normal(0, rng.uniform(0, 22), (*rng.integers(2, 9, 2), 1))
        image: np.ndarray = cv2.resize(blotches.astype(np.float32), alpha.shape[::-1])
        if (effect := rng.random()) < 0.15:  # An outline,
            outline = cv2.dilate(alpha, np.ones((3, 3), np.uint8))
            image = paint(image, outline, rng.uniform(0, 255, 3))
        elif effect < 0.3:  # or a shadow.
            image = paint(image, np.roll(alpha, rng.integers(-2, 3, 2), (0, 1)), behind / 3)
        image = paint(image, alpha, contrasting(rng, behind, 50))
        image += rng.uniform(0, 10) * rng.standard_normal((*alpha.shape, 1), np.float32)
        return np.clip(image, 0, 255).astype(np.uint8)


@dataclasses.dataclass(frozen=True)
class Rendered(scenes.Generated):
    typesetter: Typesetter

    def digest(self, max_bytes: int) -> int:
        return zlib.crc32(self.name.encode(), len(self.typesetter.faces))

    def load(self) -> Example:
        rng = np.random.default_rng([self.split, self.index])
        text = self.typesetter.compose(rng)
        return Example(self.name, self.typesetter.draw(text, rng), text=text)
