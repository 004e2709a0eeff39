"""The steps after which a run logs, evaluates and saves a checkpoint."""

from trainers.config.config import Config


class Intervals:
    """Says what is due after a step, from the step alone, so resuming shifts nothing."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.last = config.train.steps

    def _due(self, step: int, every: int) -> bool:
        return step > 0 and (step % every == 0 or step == self.last)

    def saves(self, step: int) -> bool:
        return self._config.checkpoint.enabled and self._due(step, self._config.checkpoint.every)

    def evaluates(self, step: int) -> bool:
        when = self._config.eval
        return when.enabled and (self._due(step, when.every) or step in (when.at_steps or ()))

    def evaluates_fast(self, step: int) -> bool:
        when = self._config.eval
        return bool(when.enabled and when.fast_every and step and step % when.fast_every == 0)

    def scores(self, step: int) -> bool:
        return self.evaluates(step) or self.evaluates_fast(step)

    def reports(self, step: int) -> bool:
        return self._due(step, self._config.log.every) or self.scores(step)

    def dispatch_size(self, step: int, level_end: int | None) -> int:
        """`train.steps_per_dispatch` where that many steps fit before anything is due, else 1."""
        size = self._config.train.steps_per_dispatch
        inner = range(step + 1, step + size)
        blocked = any(self.saves(s) or self.reports(s) or s == level_end for s in inner)
        return 1 if step % size or blocked else size
