"""Accuracy and per-class scores for whole images, from one confusion matrix."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from input_pipelines.predictions import Classification


class ClassificationEvaluator:
    def __init__(self, class_names: Sequence[str]) -> None:
        self._names = list(class_names)
        #: Images by true class (rows) and predicted class (columns).
        self.confusion = np.zeros((len(class_names),) * 2, np.int64)

    def add(self, index: int, truth: int | None, prediction: Classification) -> None:
        """An image whose class the run does not know has the `truth` None, and is left out."""
        if truth is not None:
            self.confusion[truth, prediction.label] += 1

    def merge(self, other: Self) -> None:
        self.confusion += other.confusion

    def compute(self) -> dict[str, float]:
        """A class that is neither labelled nor predicted has no score."""
        correct = self.confusion.diagonal()
        predicted, labelled = self.confusion.sum(0), self.confusion.sum(1)
        if not labelled.any():
            return {}
        fractions = {
            "precision": (correct, predicted),
            "recall": (correct, labelled),
            "f1": (2 * correct, predicted + labelled),
        }
        by_class = {
            f"{score}/{name}": float(count / total)
            for score, parts in fractions.items()
            for name, count, total in zip(self._names, *parts, strict=True)
            if total
        }
        return {
            "accuracy": float(correct.sum() / labelled.sum()),
            "balanced_accuracy": float(np.mean(correct[labelled > 0] / labelled[labelled > 0])),
            **by_class,
        }
