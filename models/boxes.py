"""Sides, areas and IoU of boxes `[..., 4]` as (x0, y0, x1, y1). Two arguments broadcast."""

import jax
import jax.numpy as jnp

_TINY = 1e-9


def sides(boxes: jax.Array) -> jax.Array:
    """Widths and heights `[..., 2]`."""
    return boxes[..., 2:] - boxes[..., :2]


def area(boxes: jax.Array) -> jax.Array:
    width, height = boxes[..., 2] - boxes[..., 0], boxes[..., 3] - boxes[..., 1]
    return jnp.maximum(width, 0) * jnp.maximum(height, 0)


def intersection(first: jax.Array, second: jax.Array) -> jax.Array:
    """The area that lies in both boxes."""

    def along(axis: int) -> jax.Array:
        start = jnp.maximum(first[..., axis], second[..., axis])
        end = jnp.minimum(first[..., axis + 2], second[..., axis + 2])
        return jnp.maximum(end - start, 0)

    return along(0) * along(1)


def iou(first: jax.Array, second: jax.Array) -> jax.Array:
    return intersection(first, second) / (_union(first, second) + _TINY)


def generalised_iou(first: jax.Array, second: jax.Array) -> jax.Array:
    """IoU minus the share of the enclosing box that neither box covers. It lies from -1 to 1."""
    low, high = jnp.minimum(first, second), jnp.maximum(first, second)
    hull = area(jnp.concatenate([low[..., :2], high[..., 2:]], -1))
    return iou(first, second) - (hull - _union(first, second)) / (hull + _TINY)


def _union(first: jax.Array, second: jax.Array) -> jax.Array:
    return area(first) + area(second) - intersection(first, second)
