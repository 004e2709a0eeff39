"""Converting between text and integer labels `[regions, length]`, in which 0 is the blank."""

import dataclasses
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable

import numpy as np


def split(text: str, unit: str) -> list[str]:
    """The regions of a text. A region is a `line`, a `word` or a `character`."""
    return {"line": [text], "word": text.split(), "character": list(text)}[unit]


def runs_leftwards(text: str) -> bool:
    return not text.isascii() and any(unicodedata.bidirectional(c) in ("R", "AL") for c in text)


def as_seen(text: str) -> str:
    """Reverses right-to-left text into visual order, or back. Numbers and Latin keep theirs."""
    if not runs_leftwards(text):
        return text
    return re.sub(r"[\dA-Za-z]+", lambda run: run[0][::-1], text[::-1])


def ctc_steps(text: str) -> int:
    """The fewest CTC steps for `text`: one per character, and a blank between repeats."""
    return len(text) + sum(a == b for a, b in itertools.pairwise(text))


@dataclasses.dataclass(frozen=True)
class Tokenizer:
    alphabet: tuple[str, ...]
    unit: str
    regions: int
    length: int

    @functools.cached_property
    def _labels(self) -> dict[str, int]:
        return {character: label for label, character in enumerate(self.alphabet, start=1)}

    def encode(self, text: str) -> np.ndarray:
        """Labels `[regions, length]`, less unknown or excess characters (only in validation)."""
        labels = np.zeros((self.regions, self.length), np.int32)
        for row, region in zip(labels, split(text, self.unit), strict=False):
            known = [self._labels[c] for c in as_seen(region) if c in self._labels][: self.length]
            row[: len(known)] = known
        return labels

    def decode(self, labels: Iterable[int]) -> str:
        return as_seen("".join(self.alphabet[label - 1] for label in labels if label))

    def join(self, regions: Iterable[str]) -> str:
        return (" " if self.unit == "word" else "").join(filter(None, regions))
