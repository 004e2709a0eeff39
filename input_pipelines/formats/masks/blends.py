"""Telling the colours that were painted in masks from the blends along their smoothed edges."""

import itertools
from collections.abc import Collection, Mapping

import numpy as np

from input_pipelines.formats.masks.records import COLOUR

# Distances between colours, as the largest difference of a channel.
_NOISE, _OFF_LINE = 12, 32
_MIN_INNER_SHARE, _MIN_BLENDS, _MAX_PAINTED = 0.05, 3, 64


def find(
    pixels: Mapping[int, int], inner: Mapping[int, int], listed: Collection[int] = ()
) -> dict[int, int | None]:
    """Maps each blend to the painted value that it nearly is, or to None. Empty if edges are sharp.

    The values are grey levels or colours, each with its count of `pixels` and of `inner` ones. A
    blend covers no area and lies between two painted values, so a thin class of its own colour
    stays. Values that a class file has `listed` are painted.
    """
    painted = [value for value in listed if value in pixels]
    for value in sorted(pixels, key=pixels.__getitem__, reverse=True):
        solid = inner[value] >= _MIN_INNER_SHARE * pixels[value] and value not in painted
        greater = [x for x in painted if pixels[x] > 20 * pixels[value]]
        if solid and not (greater and _distances([value], greater).min() <= _NOISE):
            painted.append(value)
    rest = [value for value in pixels if value not in painted]
    if not painted or len(rest) < (1 if listed else _MIN_BLENDS) or len(painted) > _MAX_PAINTED:
        return {}
    counts = np.array([pixels[value] for value in rest])
    while not listed and len(painted) < _MAX_PAINTED:
        distance = _from_lines(rest, painted)
        if counts[distance > _OFF_LINE].sum() <= 0.05 * counts.sum():
            break
        painted.append(rest[np.argmax(counts * distance**2 * (distance > _OFF_LINE))])
    if listed and counts[_from_lines(rest, painted) > _OFF_LINE].sum() > 0.05 * counts.sum():
        return {}
    if listed and any(inner[x] >= _MIN_INNER_SHARE * pixels[x] for x in painted if x not in listed):
        return {}  # A class that the list lacks.
    rest = [value for value in rest if value not in painted]
    if len(painted) < 2 or len(rest) < (1 if listed else _MIN_BLENDS):
        return {}
    distances = _distances(rest, painted)
    gaps = np.diff(sorted(painted)).min(), distances.min(1).max()
    if max(painted) < COLOUR and min(gaps) <= 2 * _NOISE:
        return {}  # Class indices lie close together, and grey levels far apart.
    near = zip(rest, distances.argmin(1), distances.min(1), strict=True)
    return {value: painted[index] if gap <= 2 * _NOISE else None for value, index, gap in near}


def _rgb(values: Collection[int]) -> np.ndarray:
    packed = np.array(list(values))[:, None]
    return np.where(packed >= COLOUR, packed >> np.array([16, 8, 0]) & 255, packed).astype(float)


def _distances(values: Collection[int], others: Collection[int]) -> np.ndarray:
    return np.abs(_rgb(values)[:, None] - _rgb(others)).max(-1)


def _from_lines(values: Collection[int], ends: Collection[int]) -> np.ndarray:
    """Each value's distance from the nearest mixture of two `ends`."""
    points, least = _rgb(values), _distances(values, ends).min(1)
    for start, end in itertools.combinations(_rgb(ends), 2):
        line = end - start
        share = np.clip((points - start) @ line / max(line @ line, 1), 0, 1)
        least = np.minimum(least, np.abs(points - start - share[:, None] * line).max(1))
    return least
