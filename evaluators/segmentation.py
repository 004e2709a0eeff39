"""Scores for class masks, from one confusion matrix of exact counts."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from input_pipelines.predictions import Segmentation


class SegmentationEvaluator:
    """Masks are `[H, W]` classes from 0. A true value past the last class is ignored."""

    def __init__(self, class_names: Sequence[str]) -> None:
        self._names = list(class_names)
        #: Pixels by true class (rows) and predicted class (columns).
        self.confusion = np.zeros((len(class_names),) * 2, np.int64)

    def add(self, index: int, truth: np.ndarray, prediction: Segmentation) -> None:
        count = len(self._names)
        pairs = np.minimum(truth, count).astype(np.int32) * count + prediction.mask
        self.confusion += np.bincount(pairs.ravel(), minlength=count**2)[: count**2].reshape(
            count, count
        )

    def merge(self, other: Self) -> None:
        self.confusion += other.confusion

    def compute(self) -> dict[str, float]:
        """A class neither labelled nor predicted has no score, and stays out of the means."""
        correct, predicted, labelled = (
            self.confusion.diagonal(),
            self.confusion.sum(0),
            self.confusion.sum(1),
        )
        if not (total := int(labelled.sum())):
            return {}
        fractions = {
            "iou": (correct, predicted + labelled - correct),
            "precision": (correct, predicted),
            "recall": (correct, labelled),
            "dice": (2 * correct, predicted + labelled),
        }
        by_class = {
            score: {name: float(a / b) for name, a, b in zip(self._names, *parts, strict=True) if b}
            for score, parts in fractions.items()
        }
        accuracy, chance = (
            float(correct.sum() / total),
            float((predicted / total) @ (labelled / total)),
        )
        return {
            "miou": float(np.mean(list(by_class["iou"].values()))),
            "accuracy": accuracy,
            **({"kappa": (accuracy - chance) / (1 - chance)} if chance < 1 else {}),
            "dice": float(np.mean(list(by_class["dice"].values()))),
            **{
                f"{score}/{name}": x
                for score, values in by_class.items()
                for name, x in values.items()
            },
        }
