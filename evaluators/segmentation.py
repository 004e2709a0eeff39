"""Scores for class masks, from one confusion matrix of exact counts."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from input_pipelines.predictions import Segmentation


class SegmentationEvaluator:
    """mIoU and related metrics of class masks `[H, W]`. Labels past the last class are ignored."""

    def __init__(self, class_names: Sequence[str]) -> None:
        self._names = list(class_names)
        #: Pixels by true class (rows) and predicted class (columns).
        self.confusion = np.zeros((len(class_names),) * 2, np.int64)

    def add(self, index: int, truth: np.ndarray, prediction: Segmentation) -> None:
        count = len(self._names)
        pairs = np.minimum(truth, count).astype(np.int32) * count + prediction.mask
        counts = np.bincount(pairs.ravel(), minlength=count**2)[: count**2]
        self.confusion += counts.reshape(count, count)

    def merge(self, other: Self) -> None:
        self.confusion += other.confusion

    def compute(self) -> dict[str, float]:
        """Overall and per-class metrics. A class neither labelled nor predicted is left out."""
        correct = self.confusion.diagonal()
        predicted, labelled = self.confusion.sum(0), self.confusion.sum(1)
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
        accuracy = float(correct.sum() / total)
        chance = float((predicted / total) @ (labelled / total))
        metrics = {"miou": float(np.mean(list(by_class["iou"].values()))), "accuracy": accuracy}
        if chance < 1:
            metrics["kappa"] = (accuracy - chance) / (1 - chance)
        metrics["dice"] = float(np.mean(list(by_class["dice"].values())))
        for score, values in by_class.items():
            metrics |= {f"{score}/{name}": x for name, x in values.items()}
        return metrics
