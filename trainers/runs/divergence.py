"""Telling that a run has diverged, so that it fails and does not finish with a useless model."""

import numpy as np

from trainers.errors import RunError
from trainers.runs.progress import Progress
from trainers.state import Tensors

# No network that works has such a weight, and a few layers of them overflow float32.
_MAX_WEIGHT = 1e6
# One bad batch may happen to be the last. So many in a row are no accident.
_FINAL_STREAK = 3


def error(step: int, cause: str) -> RunError:
    return RunError(
        f"The run diverged by step {step}: {cause}. Its checkpoints, if any, are from before. "
        "Check the labels, or try a lower optimizer.learning_rate or another train.precision."
    )


def require_progress(progress: Progress, most_skipped: int, at_end: bool) -> None:
    """Raises if too many updates in a row were skipped for not being finite."""
    if at_end:
        most_skipped = min(most_skipped, _FINAL_STREAK, progress.step)
    if progress.streak >= most_skipped:
        cause = (
            f"{progress.streak} updates in a row were skipped, as {progress.culprit} was not finite"
        )
        raise error(progress.step, cause)


def require_sound(params: Tensors, step: int) -> None:
    """Raises if a weight, among host arrays, is not finite or is absurdly large."""
    for name, x in params.items():
        if not (largest := max(np.max(x, initial=0), -np.min(x, initial=0))) <= _MAX_WEIGHT:
            raise error(step, f"{name} has reached {largest:.2g}")
