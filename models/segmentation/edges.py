"""Edge masks from class masks, on the device."""

import functools

import jax
import jax.numpy as jnp

IGNORE = 255


def edge_mask(labels: jax.Array, radius: int = 2, like_paddleseg: bool = False) -> jax.Array:
    """1 where another class lies within `radius` pixels in `labels [N, H, W]`, else 0.

    Ignored pixels stay ignored and make no edges. `like_paddleseg` instead counts them, and all
    outside the frame, as a class, which teaches the network the outline of its padding.
    """
    _, height, width = labels.shape
    padded = jnp.pad(labels, ((0, 0), (radius,) * 2, (radius,) * 2), constant_values=IGNORE)
    neighbours = [
        padded[:, y : y + height, x : x + width]
        for y in range(2 * radius + 1)
        for x in range(2 * radius + 1)
        if (x - radius) ** 2 + (y - radius) ** 2 <= radius**2
    ]
    differences = [(other != labels) & (like_paddleseg | (other != IGNORE)) for other in neighbours]
    edges = functools.reduce(jnp.logical_or, differences).astype(labels.dtype)
    return edges if like_paddleseg else jnp.where(labels == IGNORE, labels, edges)
