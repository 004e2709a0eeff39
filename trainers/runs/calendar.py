"""What is due after which step."""

from ml_collections import ConfigDict


class Calendar:
    """Every answer depends on the step alone, so a resumed run gets the unbroken run's."""

    def __init__(self, config: ConfigDict) -> None:
        self._config = config
        self.last = config.train.steps

    def _due(self, step: int, every: int) -> bool:
        return step > 0 and (step % every == 0 or step == self.last)

    def saves(self, step: int) -> bool:
        return self._config.checkpoint.enabled and self._due(step, self._config.checkpoint.every)

    def evaluates(self, step: int) -> bool:
        when = self._config.eval
        return when.enabled and (self._due(step, when.every) or step in (when.at_steps or ()))

    def reports(self, step: int) -> bool:
        return self._due(step, self._config.log.every) or self.evaluates(step)

    def dispatch_size(self, step: int) -> int:
        """`train.steps_per_dispatch` where that many steps fit before anything is due, else 1."""
        size = self._config.train.steps_per_dispatch
        inner = range(step + 1, step + size)
        blocked = any(self.saves(s) or self.reports(s) for s in inner)
        return 1 if step % size or blocked else size
