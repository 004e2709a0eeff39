"""Whether an exported model's outputs are the checkpoint's, but for rounding."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

_TOLERANCE = 1e-3
# Masks are sampled in predicted boxes, so a box's rounding is magnified where a mask is steep.
_OUTLIER_TOLERANCE, _OUTLIER_SHARE = 1e-2, 1e-3
# A model with one of these outputs lists its findings along the second axis, best first.
_SCORES = ("scores", "quality")
Outputs = Mapping[str, np.ndarray]


class Agreement(NamedTuple):
    difference: float  # The largest, relative to each value where that is above 1.
    is_rounding: bool


def agreements(expected: Outputs, found: Outputs) -> dict[str, Agreement]:
    """Compares each output `[batch, ...]`.

    Rounding may swap findings whose scores tie, but only whole: each with its box, class and mask.
    """
    ranking = next((expected[name] for name in (*_SCORES, "valid") if name in expected), None)
    if ranking is not None and all(found[name].shape == x.shape for name, x in expected.items()):
        fields = [
            name
            for name, x in expected.items()
            if x.shape[:2] == ranking.shape and not name.endswith("_map")
        ]
        reordered = {name: found[name].copy() for name in fields}
        for image in range(len(ranking)):
            ours, theirs = ({name: x[name][image] for name in fields} for x in (expected, found))
            order = _matching_rows(ours, theirs)
            for name in fields:
                reordered[name][image] = theirs[name][order]
        found = {**found, **reordered}
    return {name: _agreement(x, found[name]) for name, x in expected.items()}


def _matching_rows(expected: Outputs, found: Outputs) -> np.ndarray:
    """For each expected finding the row of the found one that is most like it, among its ties."""
    count = len(next(iter(expected.values())))
    ours, theirs = (
        np.hstack([x.reshape(count, -1) for x in y.values()]) for y in (expected, found)
    )
    scores = next((expected[name] for name in _SCORES if name in expected), np.zeros(count))
    order = np.arange(count)
    differing = np.flatnonzero(~(_errors(ours, theirs).max(1) <= _OUTLIER_TOLERANCE)).tolist()
    free = set(differing)
    for row in differing:
        if ties := [x for x in sorted(free) if abs(scores[x] - scores[row]) <= _TOLERANCE]:
            order[row] = ties[_errors(ours[row], theirs[ties]).max(1).argmin()]
            free.remove(order[row])
    return order


def _agreement(expected: np.ndarray, found: np.ndarray) -> Agreement:
    if expected.shape != found.shape:
        return Agreement(np.inf, False)
    errors = _errors(expected, found)
    largest, outliers = float(errors.max(initial=0)), int((errors > _TOLERANCE).sum())
    if expected.dtype.kind != "f":  # Classes and flags are not rounded.
        return Agreement(largest, largest == 0)
    return Agreement(
        largest, largest <= _OUTLIER_TOLERANCE and outliers <= _OUTLIER_SHARE * expected.size
    )


def _errors(expected: np.ndarray, found: np.ndarray) -> np.ndarray:
    a, b = expected.astype(np.float64), found.astype(np.float64)
    with np.errstate(invalid="ignore"):  # Equal infinities.
        return np.where(a == b, 0, np.abs(a - b) / np.maximum(np.abs(a), 1))
