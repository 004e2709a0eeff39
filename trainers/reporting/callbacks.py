"""A user's hooks into a run."""

import dataclasses
from collections.abc import Callable
from typing import Any

from trainers.config import rules
from trainers.errors import ConfigError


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

    #: Set one of these, on the class or on an instance, to have `on_interval` called.
    every_steps: int | None = None
    every_epochs: float | None = None

    def on_interval(self, event: Event) -> None:
        """After the step that completes each interval. It writes no line of `metrics.jsonl`.

        The event's values are the `epoch`, the timings, and the means since the last line.
        """

    def on_log(self, event: Event) -> None:
        """Before each line of `metrics.jsonl` is written."""

    def on_evaluation(self, event: Event) -> None:
        """After `on_log`, if the line holds the scores of a full evaluation."""

    def on_checkpoint(self, event: Event) -> None:
        """Once a checkpoint is whole on disk. Overriding it makes the run wait for each write."""


def period_of(callback: Callback, steps_per_epoch: float) -> float | None:
    """The steps between calls of `on_interval`, if the callback has an interval."""
    if callback.every_epochs is not None:
        return callback.every_epochs * steps_per_epoch
    return callback.every_steps


def require_valid(callback: object) -> None:
    if not isinstance(callback, Callback):
        raise ConfigError(f"callbacks takes instances of foveal.Callback, not {callback!r}.")
    kind = type(callback)
    wanted = {"every_steps": rules.whole(), "every_epochs": rules.POSITIVE}
    given = {name: x for name in wanted if (x := getattr(callback, name)) is not None}
    for name, value in given.items():
        if not wanted[name].accepts(value):
            raise ConfigError(
                f"{kind.__name__}.{name} must be {wanted[name].wants}, not {value!r}."
            )
    if kind.on_interval is Callback.on_interval:
        if given:
            raise ConfigError(f"{kind.__name__} sets {min(given)}, but has no on_interval to call.")
    elif len(given) != 1:
        raise ConfigError(f"{kind.__name__}.on_interval needs either every_steps or every_epochs.")
