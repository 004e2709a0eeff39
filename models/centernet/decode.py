"""CenterNet's maps to boxes, batched and on the device."""

import jax
import jax.numpy as jnp

from models.centernet.network import STRIDE, CenterMaps
from models.layers import max_pool


def decode(maps: CenterMaps, k: int) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Reads a box at each of the `k` highest cells that top their 3x3 neighbourhood and class.

    Returns boxes `[N, k, 4]` as (x0, y0, x1, y1) in input pixels, scores and labels, best first.
    """
    n, _, columns, classes = maps.heatmap.shape
    heat = jax.nn.sigmoid(maps.heatmap)
    peaks = jnp.where(heat == max_pool(heat, size=3, stride=1, padding=1), heat, 0).reshape(n, -1)
    scores, index = jax.lax.top_k(peaks, min(k, peaks.shape[1]))
    cell, labels = jnp.divmod(index, classes)

    def at_peaks(values: jax.Array) -> jax.Array:
        return jnp.take_along_axis(values.reshape(n, -1, 2), cell[..., None], axis=1)

    centre = jnp.stack([cell % columns, cell // columns], axis=-1) + at_peaks(maps.offset)
    half = at_peaks(maps.size) / 2
    return STRIDE * jnp.concatenate([centre - half, centre + half], -1), scores, labels


def with_mirror(maps: CenterMaps, mirrored: CenterMaps) -> CenterMaps:
    """The flip test: averages probabilities and sizes with those for the mirrored image."""
    chance = (jax.nn.sigmoid(maps.heatmap) + jax.nn.sigmoid(mirrored.heatmap[:, :, ::-1])) / 2
    size = (maps.size + mirrored.size[:, :, ::-1]) / 2
    return CenterMaps(jax.scipy.special.logit(chance), size, maps.offset)
