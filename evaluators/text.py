"""Text recognition metrics: sequence and word accuracy, character error rate, box accuracy."""

import collections
from typing import Self

import cv2
import numpy as np

from input_pipelines.example import Example
from input_pipelines.predictions import Text

_MAX_BOX_SHARE = 1 / 3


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

    def add(self, index: int, truth: Example, prediction: Text) -> None:
        wanted, read = truth.text or "", prediction.text
        self._count("sequence_accuracy", wanted == read, 1)
        self._count("sequence_accuracy_nocase", wanted.casefold() == read.casefold(), 1)
        # Words are compared by position, and a missing or extra word is an error.
        words = wanted.split(), read.split()
        self._count("word_accuracy", sum(map(str.__eq__, *words)), max(map(len, words)))
        self._count("character_error_rate", edit_distance(wanted, read), len(wanted))
        centres = truth.objects.boxes.reshape(-1, 2, 2).mean(1)
        if prediction.corners.shape[1]:
            view = np.ascontiguousarray(prediction.corners[:, 0], np.float32)
            hits = [
                cv2.pointPolygonTest(box, centre.tolist(), False) >= 0
                and cv2.contourArea(box) < _MAX_BOX_SHARE * truth.image[..., 0].size
                for box, centre in zip(view, centres, strict=False)
            ]
            self._count("box_accuracy", sum(hits), len(centres))

    def _count(self, name: str, count: int, total: int) -> None:
        self._counts[name] += count
        self._totals[name] += total

    def merge(self, other: Self) -> None:
        self._counts.update(other._counts)
        self._totals.update(other._totals)

    def compute(self) -> dict[str, float]:
        return {name: self._counts[name] / total for name, total in self._totals.items() if total}
