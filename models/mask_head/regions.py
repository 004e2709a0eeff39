"""The regions of interest (RoIs) that masks are predicted on, and RoIAlign."""

import jax
import jax.numpy as jnp

from models.boxes import sides
from models.layers.precision import exact

# A RoI is its box widened by this, so that a mask can pass a box that is too tight.
_MARGIN = 1.2
# The deviation of a training box's edges, as a share of its sides.
_JITTER = 0.05
# Inside a map, the weights of a triangle filter add up to at least this share of its radius.
_LEAST_WEIGHT = 0.85


def widened(boxes: jax.Array) -> jax.Array:
    """The RoIs `[..., 4]` of boxes, both as (x0, y0, x1, y1) in pixels."""
    centre, half = (boxes[..., :2] + boxes[..., 2:]) / 2, jnp.maximum(sides(boxes), 1) * _MARGIN / 2
    return jnp.concatenate([centre - half, centre + half], -1)


def sample_boxes(boxes: jax.Array, crowd: jax.Array, key: jax.Array, count: int) -> jax.Array:
    """`[count, 4]`: one image's labelled `boxes [slots, 4]` in turn, as loose as a detector's."""
    order_key, noise_key = jax.random.split(key)
    real = (sides(boxes) > 0).all(-1) & ~crowd
    order = jnp.argsort(jax.random.uniform(order_key, real.shape, jnp.float32) - real)
    chosen = boxes[order[jnp.arange(count) % jnp.maximum(real.sum(), 1)]]
    noise = jax.random.normal(noise_key, chosen.shape, jnp.float32)
    return chosen + _JITTER * noise * jnp.tile(sides(chosen), 2)


def _weights(start: jax.Array, end: jax.Array, size: int, cells: int) -> jax.Array:
    """`[R, size, cells]`: bilinear weights, widened where a bin spans several cells."""
    step = ((end - start) / size)[:, None, None]
    centres = start[:, None, None] + step * (jnp.arange(size)[:, None] + 0.5)
    radius = jnp.maximum(step, 1)
    weights = jnp.maximum(1 - jnp.abs(centres - 0.5 - jnp.arange(cells)) / radius, 0)
    return weights / jnp.maximum(weights.sum(-1, keepdims=True), _LEAST_WEIGHT * radius)


def roi_align(x: jax.Array, regions: jax.Array, size: int) -> jax.Array:
    """`x [h, w, C]` to `[R, size, size, C]`, for `regions [R, 4]` as (x0, y0, x1, y1) in cells.

    Beyond the map lie zeros. As two matmuls it has no scatter in its gradient, and can be exported.
    """
    height, width, channels = x.shape
    rows = _weights(regions[:, 1], regions[:, 3], size, height).astype(x.dtype)
    columns = _weights(regions[:, 0], regions[:, 2], size, width).astype(x.dtype)
    strips = jnp.matmul(rows.reshape(-1, height), x.reshape(height, -1), precision=exact(x.dtype))
    strips = strips.reshape(-1, size, width, channels).swapaxes(1, 2)
    bins = jnp.matmul(columns, strips.reshape(len(regions), width, -1), precision=exact(x.dtype))
    return bins.reshape(-1, size, size, channels).swapaxes(1, 2)
