"""The curriculum and early stopping: when a run moves to its next data level, or ends."""

import math
from collections.abc import Mapping

from trainers.config.config import Config
from trainers.runs.intervals import evaluates
from trainers.runs.progress import Progress


def has_settled(losses: list[float], window: int, tolerance: float) -> bool:
    """Whether the last `window` losses lie within `tolerance` of the newest, on average."""
    distances = [abs(loss - losses[-1]) for loss in losses[-window:]]
    return len(distances) == window and sum(distances) / window <= tolerance


class Curriculum:
    """Decides level changes and early stops from `Progress` alone, so resuming changes none."""

    def __init__(self, config: Config, levels: int, score: str) -> None:
        self._config, self._levels, self._score = config, levels, score

    def has_next(self, progress: Progress) -> bool:
        return progress.level + 1 < self._levels

    def deadline(self, progress: Progress) -> int | None:
        """The step at which the current level ends even if its loss has not plateaued."""
        steps = self._config.curriculum.steps
        return progress.level_starts[-1] + steps if steps and self.has_next(progress) else None

    def losses_with(self, progress: Progress, scores: Mapping[str, float]) -> list[float]:
        """What `progress.recent_losses` becomes after a report of `scores`."""
        if "fast/loss" not in scores or progress.step == progress.level_starts[-1]:
            return progress.recent_losses
        if not math.isfinite(scores["fast/loss"]):
            return []
        return [*progress.recent_losses, scores["fast/loss"]][-self._config.curriculum.window :]

    def settled(self, progress: Progress, scores: Mapping[str, float]) -> bool:
        """Whether the loss has plateaued at a score of `min_score` or more (so it has learnt)."""
        rule = self._config.curriculum
        learnt = scores.get(f"fast/{self._score}", -math.inf) >= rule.min_score
        losses = self.losses_with(progress, scores)
        return learnt and has_settled(losses, rule.window, rule.tolerance)

    def reason_to_end(self, progress: Progress, scores: Mapping[str, float]) -> str | None:
        if self.has_next(progress) or progress.step == self._config.train.steps:
            return None
        if self._config.curriculum.stop_when_settled and self.settled(progress, scores):
            return f"It ended at step {progress.step}, as the validation loss had settled."
        if (patience := self._config.eval.patience) and progress.best and "val/loss" in scores:
            since = max(int(progress.best["step"]), progress.level_starts[-1])
            stale = sum(evaluates(self._config, x) for x in range(since + 1, progress.step + 1))
            if stale >= patience:
                why = f"after {stale} evaluations with no new best"
                return f"It ended at step {progress.step}, {why}."
        return None
