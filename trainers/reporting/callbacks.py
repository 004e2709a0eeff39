"""A user's hooks into a run."""

import dataclasses
from collections.abc import Callable
from typing import Any


@dataclasses.dataclass(frozen=True)
class Event:
    """Something that has happened in a run."""

    step: int
    workdir: str
    #: What is about to be logged, by its name in `metrics.jsonl`. You may add numbers.
    values: dict[str, float]
    #: Call it to save and stop the run. The same `train` call resumes it.
    stop: Callable[[], None]
    #: The checkpoint's folder, for `on_checkpoint`.
    checkpoint: str | None = None
    _details: Any = dataclasses.field(default=None, repr=False)


class Callback:
    """Override any of these. With several hosts, only the first calls them.

    A resumed run may repeat the log and the evaluation of the step that it resumes from.
    """

    def on_log(self, event: Event) -> None:
        """Before each line of `metrics.jsonl` is written."""

    def on_evaluation(self, event: Event) -> None:
        """After `on_log`, if the line holds the scores of a full evaluation."""

    def on_checkpoint(self, event: Event) -> None:
        """Once a checkpoint is whole on disk. Overriding it makes the run wait for each write."""
