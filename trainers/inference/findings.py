"""What `predict` counts of a prediction, for a task that has such things to count."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable


class Findings(NamedTuple):
    names: Sequence[str]  # The class of each thing that passed the threshold.
    best_score: float = 0.0  # Whether it passed or not.
    at_limit: bool = False  # Whether `test.max_detections` may have cut off more.


@runtime_checkable
class Counted(Protocol):
    def findings(self, prediction: Any, threshold: float | None) -> Findings: ...


def default_threshold(task: object) -> float | None:
    """The least score of what is drawn or written, for a task that filters by default."""
    return getattr(task, "default_threshold", None)
