"""Corners and exact IoU of rotated boxes, with gradients. Two arguments broadcast.

Rectangles `[..., 5]` are (x, y, width, height, angle), as `input_pipelines.rotated_boxes` has them.
"""

import jax
import jax.numpy as jnp

_TINY, _LEAST_STEP = 1e-9, 1e-4
_SIGNS = ((-1, -1), (1, -1), (1, 1), (-1, 1))
_Pair = tuple[jax.Array, jax.Array]


def turned(x: jax.Array, y: jax.Array, angle: jax.Array) -> _Pair:
    """Offsets, turned clockwise on screen by `angle` radians."""
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return x * cos - y * sin, x * sin + y * cos


def _corners(
    x: jax.Array, y: jax.Array, width: jax.Array, height: jax.Array, angle: jax.Array
) -> list[_Pair]:
    offsets = (turned(across * width / 2, down * height / 2, angle) for across, down in _SIGNS)
    return [(x + dx, y + dy) for dx, dy in offsets]


def corners(rectangles: jax.Array) -> jax.Array:
    """`[..., 4, 2]` as (x, y), clockwise on screen."""
    points = _corners(*jnp.unstack(rectangles, axis=-1))
    return jnp.stack([jnp.stack(point, -1) for point in points], -2)


def intersection(first: jax.Array, second: jax.Array) -> jax.Array:
    """The area that lies in both.

    In the frame in which the second is upright, the first one's outline is clamped to it. The
    clamped outline encloses the intersection, so the shoelace formula gives its area.
    """
    x, y, width, height, angle = jnp.unstack(first, axis=-1)
    x2, y2, width2, height2, angle2 = jnp.unstack(second, axis=-1)
    points = _corners(*turned(x - x2, y - y2, -angle2), width, height, angle - angle2)
    xs, ys = (jnp.stack([*axis, axis[0]]) for axis in zip(*points, strict=True))

    def crossings(places: jax.Array, reach: jax.Array) -> _Pair:
        """Where each side enters and leaves the band within `reach` of 0, as shares of the side."""
        step = places[1:] - places[:-1]
        step = jnp.where(jnp.abs(step) < _LEAST_STEP, _LEAST_STEP, step)
        one, other = (-reach - places[:-1]) / step, (reach - places[:-1]) / step
        return jnp.minimum(one, other), jnp.maximum(one, other)

    start, end = (jnp.clip(t, 0, 1) for t in crossings(ys, height2 / 2))
    bends = jnp.stack([start, *(jnp.clip(t, start, end) for t in crossings(xs, width2 / 2)), end])
    xs, ys = (
        jnp.clip(places[:-1] + bends * (places[1:] - places[:-1]), -side / 2, side / 2)
        for places, side in ((xs, width2), (ys, height2))
    )
    return ((xs[1:] + xs[:-1]) * (ys[1:] - ys[:-1])).sum((0, 1)) / 2


def iou(first: jax.Array, second: jax.Array) -> jax.Array:
    shared = intersection(first, second)
    areas = first[..., 2] * first[..., 3] + second[..., 2] * second[..., 3]
    return shared / (areas - shared + _TINY)
