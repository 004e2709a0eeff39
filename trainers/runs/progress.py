"""The part of a run's state that lives on the host, and is saved beside the arrays."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from trainers.step import Metrics


@dataclasses.dataclass
class LogWindow:
    """Sums over the steps since the last log line."""

    steps: int = 0
    applied: int = 0
    sums: dict[str, float] = dataclasses.field(default_factory=dict)  # Over the applied steps.
    seconds: float = 0.0  # Without compiling, evaluating and saving.
    data_seconds: float = 0.0


@dataclasses.dataclass
class Progress:
    """A run's counters and log sums. The field names are part of the checkpoint format."""

    step: int = 0
    images_seen: int = 0
    elapsed: float = 0.0  # Seconds of wall time, over all the run's jobs.
    skipped: int = 0
    streak: int = 0  # Skipped updates in a row, up to now.
    culprit: str = ""  # What was not finite when the streak began.
    rate: float = 0.0  # The learning rate.
    loss_scale: float = 1.0
    best: dict[str, float] | None = None  # The best evaluation's `step` and its score.
    window: LogWindow = dataclasses.field(default_factory=LogWindow)
    settings: dict[str, float] = dataclasses.field(default_factory=dict)  # Of `schedule.others`.
    # The step at which each curriculum level began, and this level's latest fast losses.
    level_starts: list[int] = dataclasses.field(default_factory=lambda: [0])
    recent_losses: list[float] = dataclasses.field(default_factory=list)

    @property
    def level(self) -> int:
        return len(self.level_starts) - 1

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Progress":
        return dataclasses.replace(cls(**saved), window=LogWindow(**saved["window"]))

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def count(self, metrics: Metrics) -> None:
        """Adds one step's metrics, fetched from the device."""
        terms = {name: float(value) for name, value in metrics.terms.items()}
        self.rate, self.loss_scale = float(metrics.rate), float(metrics.loss_scale)
        self.settings = {name: np.asarray(x).item() for name, x in metrics.settings.items()}
        self.window.steps += 1
        if metrics.applied:
            self.streak = 0
            self.window.applied += 1
            norm = float(metrics.gradient_norm)
            values = {"loss": sum(terms.values()), **terms, "gradient_norm": norm}
            for name, value in values.items():
                self.window.sums[name] = self.window.sums.get(name, 0.0) + value
            return
        if not self.streak:
            bad = [name for name, value in terms.items() if not math.isfinite(value)]
            largest = max(terms, key=lambda name: abs(terms[name]))
            in_gradient = f"the gradient (the largest loss term was {largest})"
            self.culprit = f"the loss term {' and '.join(bad)}" if bad else in_gradient
        self.skipped += 1
        self.streak += 1

    @contextlib.contextmanager
    def timing(self, waiting_for_data: bool = False) -> Iterator[None]:
        start = time.perf_counter()
        yield
        seconds = time.perf_counter() - start
        self.window.seconds += seconds
        self.window.data_seconds += seconds * waiting_for_data

    def log_values(self, batch_size: int, with_loss_scale: bool) -> dict[str, float]:
        """The window's means, under their names in `metrics.jsonl`."""
        window = self.window
        values = {f"train/{name}": total / window.applied for name, total in window.sums.items()}
        values |= {"train/lr": self.rate, "train/skipped": self.skipped}
        values |= {f"optimizer/{name}": value for name, value in self.settings.items()}
        if with_loss_scale:
            values["train/loss_scale"] = self.loss_scale
        values["time/elapsed_s"] = self.elapsed
        if window.seconds:
            values["time/images_per_s"] = window.steps * batch_size / window.seconds
            values["time/data_wait"] = window.data_seconds / window.seconds
        return values
