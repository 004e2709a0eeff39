"""Decoding the quality, angle and opening maps into ranked grasps."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from models.ggcnn.network import GraspMaps
from models.layers import repeat_edges


class GraspPeaks(NamedTuple):
    """K grasps per image, best first, each field `[N, K]`. Unused slots have quality -inf."""

    x: jax.Array  # The column and the row.
    y: jax.Array
    angle: jax.Array  # Radians from -π/2 to π/2, anticlockwise on screen.
    opening: jax.Array  # As a fraction of the maximum opening.
    quality: jax.Array


def decode(maps: GraspMaps, count: int, sigma: float, distance: int, border: int = 0) -> GraspPeaks:
    """The `count` best local maxima of the blurred quality.

    They are `distance` pixels apart or more, and not within `border` of the edge. The opening is
    blurred half as much as the rest. Cos and sin are blurred apart, since the mean of the angles
    89 and -89 degrees is the perpendicular grasp.
    """
    quality = blur(maps.quality, sigma)
    n, height, width = quality.shape
    inside = np.zeros((height, width), bool)
    inside[border : height - border, border : width - border] = True
    is_peak = (quality == _window_max(quality, distance)) & inside
    is_peak &= quality > quality.min((1, 2), keepdims=True)
    # Spare candidates make up for those that tie with a neighbour.
    peaks = jnp.where(is_peak, quality, -jnp.inf).reshape(n, -1)
    scores, places = lax.top_k(peaks, min(4 * count, height * width))
    cells = jnp.stack(jnp.divmod(places, width), -1)
    near = jnp.abs(cells[:, :, None] - cells[:, None]).max(-1) < distance
    tied = (near & np.tri(scores.shape[1], k=-1, dtype=bool)).any(-1)
    scores, kept = lax.top_k(jnp.where(tied, -jnp.inf, scores), count)
    y, x = jnp.divmod(jnp.take_along_axis(places, kept, 1), width)
    cos, sin = (_blurred_at(values, y, x, sigma) for values in (maps.cos, maps.sin))
    angle = jnp.arctan2(sin, cos) / 2
    return GraspPeaks(x, y, angle, _blurred_at(maps.opening, y, x, sigma / 2), scores)


def _gaussian(sigma: float) -> np.ndarray:
    radius = math.floor(4 * sigma + 0.5)
    weights = np.exp(-0.5 * np.square(np.arange(-radius, radius + 1) / (sigma or 1)))
    return (weights / weights.sum()).astype(np.float32)


def blur(x: jax.Array, sigma: float) -> jax.Array:
    """A Gaussian over `x [N, H, W]`, cut off at four sigma, with the edges repeated."""
    weights = _gaussian(sigma)
    for axis in (1, 2):
        side, wide = x.shape[axis], repeat_edges(x, axis, *[len(weights) // 2] * 2)
        taps = (w * lax.slice_in_dim(wide, i, i + side, axis=axis) for i, w in enumerate(weights))
        x = functools.reduce(jnp.add, taps)
    return x


def _blurred_at(values: jax.Array, y: jax.Array, x: jax.Array, sigma: float) -> jax.Array:
    """The values of `blur(values, sigma)` at the pixels `y`, `x [N, K]` only."""
    weights = _gaussian(sigma)
    steps = np.arange(len(weights)) - len(weights) // 2
    rows = jnp.clip(y[..., None, None] + steps[:, None], 0, values.shape[1] - 1)
    columns = jnp.clip(x[..., None, None] + steps, 0, values.shape[2] - 1)
    cells = rows * values.shape[2] + columns
    flat = jnp.take_along_axis(values.reshape(len(values), -1), cells.reshape(len(values), -1), 1)
    patches = flat.reshape(cells.shape)
    return (patches * np.outer(weights, weights)).sum((-2, -1))


def _window_max(x: jax.Array, radius: int) -> jax.Array:
    """Maximum filter of `x [N, H, W]`. Each pass doubles the window, so a wide one takes few."""
    for axis in (1, 2):
        x, covered = repeat_edges(x, axis, radius, radius), 1
        while step := min(covered, 2 * radius + 1 - covered):
            head = lax.slice_in_dim(x, 0, -step, axis=axis)
            tail = lax.slice_in_dim(x, step, None, axis=axis)
            x, covered = jnp.maximum(head, tail), covered + step
    return x
