"""Accuracy of read text, and whether the boxes found it."""

import collections
from typing import NamedTuple, Self

import cv2
import numpy as np

_MAX_BOX_SHARE = 1 / 3


class Read(NamedTuple):
    text: str
    confidence: float
    regions: list[str]  # Empty ones too.
    confidences: np.ndarray  # [T]
    boxes: np.ndarray  # [views, T, 4, 2] corners as (x, y) in pixels. A plain line has no views.


class Written(NamedTuple):
    text: str
    centres: np.ndarray  # [K, 2] of the regions as (x, y), where they are known.
    pixels: int  # Of the image.


def edit_distance(first: str, second: str) -> int:
    row = list(range(len(second) + 1))
    for i, a in enumerate(first, start=1):
        above, row = row, [i]
        for j, b in enumerate(second):
            row.append(min(above[j] + (a != b), above[j + 1] + 1, row[j] + 1))
    return row[-1]


class TextEvaluator:
    def __init__(self) -> None:
        self._counts: collections.Counter[str] = collections.Counter()
        self._totals: collections.Counter[str] = collections.Counter()

    def add(self, index: int, truth: Written, prediction: Read) -> None:
        wanted, read = truth.text, prediction.text
        self._count("sequence_accuracy", wanted == read, 1)
        self._count("sequence_accuracy_nocase", wanted.casefold() == read.casefold(), 1)
        # Empty regions earn nothing, and a word too many counts against it.
        words = wanted.split(), read.split()
        self._count("word_accuracy", sum(map(str.__eq__, *words)), max(map(len, words)))
        self._count("character_error_rate", edit_distance(wanted, read), len(wanted))
        for view in prediction.boxes[:1].astype(np.float32):
            hits = [
                cv2.pointPolygonTest(box, centre.tolist(), False) >= 0
                and cv2.contourArea(box) < _MAX_BOX_SHARE * truth.pixels
                for box, centre in zip(view, truth.centres, strict=False)
            ]
            self._count("box_accuracy", sum(hits), len(truth.centres))

    def _count(self, name: str, count: int, total: int) -> None:
        self._counts[name] += count
        self._totals[name] += total

    def merge(self, other: Self) -> None:
        self._counts.update(other._counts)
        self._totals.update(other._totals)

    def compute(self) -> dict[str, float]:
        return {name: self._counts[name] / total for name, total in self._totals.items() if total}
