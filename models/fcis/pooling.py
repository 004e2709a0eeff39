"""Position-sensitive RoI (PSRoI) average pooling.

A region is cut into 21 by 21 bins, and each 3 by 3 group of them reads maps of its own. On a CPU a
bin is fastest to read from an integral image. Its mean is also a product of the maps with row and
column weights, which spares an accelerator the gradient's scatter, and can be exported.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from models.layers.ops import is_tuned

GROUPS, BINS = 7, 21
# Per image. Past this, RoIs are pooled in chunks, or many classes would need gigabytes.
_MAX_STRIP_VALUES = 2**25


def _bin_edges(start: jax.Array, end: jax.Array, cells: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`[R, 21]`: each bin's first cell and one past its last, for regions `[R]` in cells."""
    step = (jnp.maximum(end - start, 0.1) / BINS)[:, None]
    edges = start[:, None] + step * jnp.arange(BINS + 1, dtype=start.dtype)
    return jnp.clip(jnp.floor(edges[:, :-1]), 0, cells), jnp.clip(jnp.ceil(edges[:, 1:]), 0, cells)


def _weights(maps: jax.Array, regions: jax.Array, cells: jax.Array) -> list[jax.Array]:
    """Averaging weights of each bin's rows `[R, 7, 3, h]` and columns `[R, 7, 3, w]`."""
    weights = []
    for axis, side in zip((1, 0), maps.shape[:2], strict=True):
        first, end = _bin_edges(regions[:, axis], regions[:, axis + 2], cells[axis])
        inside = (jnp.arange(side) >= first[..., None]) & (jnp.arange(side) < end[..., None])
        shares = inside / jnp.maximum(end - first, 1)[..., None]
        weights.append(shares.reshape(-1, GROUPS, BINS // GROUPS, side).astype(maps.dtype))
    return weights


def pool(maps: jax.Array, regions: jax.Array, cells: jax.Array) -> jax.Array:
    """PSRoI pooling of `maps [h, w, 7, 7, D]` to `[R, 21, 21, D]`.

    `regions [R, 4]` are measured in cells, and `cells` is the (width, height) that holds the image.
    """
    return (by_integral if is_tuned() else by_matmuls)(maps, regions, cells)


def by_integral(maps: jax.Array, regions: jax.Array, cells: jax.Array) -> jax.Array:
    # As matmuls, the running sums take a fraction of the time of `cumsum`.
    above, before = (np.tri(side + 1, side, -1, maps.dtype) for side in maps.shape[:2])
    sums = jnp.tensordot(before, jnp.tensordot(above, maps, 1), (1, 1))
    rows, columns = (_bin_edges(regions[:, a], regions[:, a + 2], cells[a]) for a in (1, 0))
    top, bottom = (edge.astype(jnp.int32)[:, :, None] for edge in rows)
    left, right = (edge.astype(jnp.int32)[:, None] for edge in columns)
    group = np.arange(BINS) * GROUPS // BINS

    def at(y: jax.Array, x: jax.Array) -> jax.Array:
        return sums.at[x, y, group[:, None], group].get(mode="clip")

    total = at(bottom, right) - at(top, right) - at(bottom, left) + at(top, left)
    return total / jnp.maximum((bottom - top) * (right - left), 1)[..., None]


def by_matmuls(maps: jax.Array, regions: jax.Array, cells: jax.Array) -> jax.Array:
    count = len(regions)
    parts = min(count, math.ceil(3 * count * math.prod(maps.shape[1:]) / _MAX_STRIP_VALUES))
    if parts == 1:
        return _matmuls(maps, regions, cells)
    split = jnp.concatenate([regions, regions[: -count % parts]]).reshape(parts, -1, 4)
    pooled = jax.lax.map(jax.checkpoint(lambda part: _matmuls(maps, part, cells)), split)
    return jax.lax.collapse(pooled, 0, 2)[:count]


def _matmuls(maps: jax.Array, regions: jax.Array, cells: jax.Array) -> jax.Array:
    rows, columns = _weights(maps, regions, cells)
    strips = jnp.einsum("riay,yxijd->irajxd", rows, maps, precision="highest")
    bins = jnp.einsum("rjbx,irajxd->riajbd", columns, strips, precision="highest")
    return bins.reshape(len(regions), BINS, BINS, -1)


def pool_mean(maps: jax.Array, regions: jax.Array, cells: jax.Array) -> jax.Array:
    """`[R, D]`, the mean of `pool` over the bins, for a ninth of the work."""
    rows, columns = (x.sum(2) / BINS for x in _weights(maps, regions, cells))
    return jnp.einsum("riy,yxijd,rjx->rd", rows, maps, columns, precision="highest")
