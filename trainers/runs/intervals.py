"""The steps after which a run logs, evaluates, saves a checkpoint and calls back."""

import math
from collections.abc import Sequence

from trainers.config.config import Config


def completes(step: int, period: float) -> bool:
    """Whether `step` is the first at or past a multiple of `period`, which may be a fraction."""
    # Rounded, so that a multiple which falls on a step does not slip to the next.
    before, after = (math.floor(round(x / period, 9)) for x in (step - 1, step))
    return step > 0 and after > before


def evaluates(config: Config, step: int) -> bool:
    when = config.eval
    if not when.enabled or step == 0:
        return False
    return step % when.every == 0 or step == config.train.steps or step in (when.at_steps or ())


class Intervals:
    """Says what is due after a step, from the step alone, so resuming shifts nothing."""

    def __init__(
        self, config: Config, steps_per_epoch: float, callback_periods: Sequence[float] = ()
    ) -> None:
        self._config, self._callback_periods = config, callback_periods
        self.last = config.train.steps
        steps, epochs = config.checkpoint.every, config.checkpoint.every_epochs
        self._save_periods = [x for x in (steps, epochs and epochs * steps_per_epoch) if x]

    def saves(self, step: int) -> bool:
        is_due = step == self.last or any(completes(step, x) for x in self._save_periods)
        return self._config.checkpoint.enabled and is_due

    def keeps(self, step: int) -> bool:
        """Whether the checkpoint of this step is exempt from rotation."""
        nth = self._config.checkpoint.keep_every
        return bool(nth) and any(completes(step, nth * x) for x in self._save_periods)

    def calls_back(self, step: int) -> bool:
        return any(completes(step, period) for period in self._callback_periods)

    def evaluates(self, step: int) -> bool:
        return evaluates(self._config, step)

    def evaluates_fast(self, step: int) -> bool:
        when = self._config.eval
        return bool(when.enabled and when.fast_every and step and step % when.fast_every == 0)

    def evaluation_counts(self) -> tuple[int, int]:
        """How many full and how many fast evaluations the run has."""
        when = self._config.eval
        if not when.enabled:
            return 0, 0
        further = {x for x in (*(when.at_steps or ()), self.last) if x <= self.last}
        full = self.last // when.every + sum(bool(step % when.every) for step in further)
        return full, self.last // when.fast_every if when.fast_every else 0

    def scores(self, step: int) -> bool:
        return self.evaluates(step) or self.evaluates_fast(step)

    def reports(self, step: int) -> bool:
        return completes(step, self._config.log.every) or step == self.last or self.scores(step)

    def dispatch_size(self, step: int, level_end: int | None) -> int:
        """`train.steps_per_dispatch` where that many steps fit before anything is due, else 1."""
        size = self._config.train.steps_per_dispatch
        inner = range(step + 1, step + size)
        blocked = any(
            self.saves(s) or self.reports(s) or self.calls_back(s) or s == level_end for s in inner
        )
        return 1 if step % size or blocked else size
