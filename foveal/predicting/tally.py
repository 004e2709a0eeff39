"""What `predict` says that it found."""

import collections
from typing import Any

from trainers.inference.findings import Counted, default_threshold
from trainers.reporting import console
from trainers.task import Task

_LISTED_CLASSES = 20


class Tally:
    def __init__(self, task: Task, threshold: float | None) -> None:
        self._task, self._threshold = task, threshold
        self._counts: collections.Counter[str] = collections.Counter()
        self._best, self._full, self._counted = 0.0, 0, False

    def add(self, prediction: Any) -> None:
        if isinstance(self._task, Counted):
            found = self._task.findings(prediction, self._threshold)
            self._counted, self._best = True, max(self._best, found.best_score)
            self._counts.update(found.names)
            self._full += found.at_limit

    def lines(self) -> list[str]:
        if not self._counted:
            return []
        threshold = default_threshold(self._task) if self._threshold is None else self._threshold
        if not self._counts:
            advice = f" The best score was {self._best:.3g}, so try a lower --threshold."
            line = f"Nothing passed the threshold of {threshold:.3g}."
            return [line + advice if self._best > 0 else line]
        listed = [
            f"{console.one_line(name)} {count:,}"
            for name, count in self._counts.most_common(_LISTED_CLASSES)
        ]
        if unlisted := len(self._counts) - len(listed):
            listed.append(f"{unlisted:,} more classes")
        least = f", from a score of {threshold:.3g} up" if threshold else ""
        lines = [f"Found{least}: {', '.join(listed)}."]
        if self._full:
            limit = self._task.config.test.max_detections
            lines.append(
                f"{self._full:,} images reached test.max_detections={limit}, and may hold more."
                " Raise it, or tile them with test.window."
            )
        return lines
