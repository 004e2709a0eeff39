"""Whether an exported model's output is the checkpoint's, but for rounding."""

from typing import NamedTuple

import numpy as np

_TOLERANCE = 1e-3
# Masks are sampled in predicted boxes, so a box's rounding is magnified where a mask is steep.
_OUTLIER_TOLERANCE, _OUTLIER_SHARE = 1e-2, 1e-3


class Agreement(NamedTuple):
    difference: float  # The largest, relative to each value where that is above 1.
    is_rounding: bool


def agreement(expected: np.ndarray, found: np.ndarray) -> Agreement:
    """Compares two outputs `[batch, ...]`, whose second axis may be a ranking."""
    if expected.shape != found.shape:
        return Agreement(np.inf, False)
    errors = _errors(expected, found)
    # Rounding may swap a few neighbours in a ranking.
    if expected.ndim > 1 and 0 < (errors > _TOLERANCE).sum() <= expected.size / 20:
        errors = _errors(np.sort(expected, 1), np.sort(found, 1))
    largest, outliers = float(errors.max(initial=0)), int((errors > _TOLERANCE).sum())
    return Agreement(
        largest, largest <= _OUTLIER_TOLERANCE and outliers <= _OUTLIER_SHARE * expected.size
    )


def _errors(expected: np.ndarray, found: np.ndarray) -> np.ndarray:
    a, b = (x[expected != found].astype(np.float64) for x in (expected, found))
    return np.abs(a - b) / np.maximum(np.abs(a), 1)
