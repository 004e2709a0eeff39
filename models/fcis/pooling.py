"""Position-sensitive average pooling, as matmuls.

A region is cut into 21 by 21 bins, and each 3 by 3 group of them reads maps of its own. A bin's
mean is linear along each axis, so it is a product of the maps with row and column weights.
"""

import jax
import jax.numpy as jnp

GROUPS, BINS = 7, 21


def bin_edges(start: jax.Array, end: jax.Array, cells: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`[R, 21]`: each bin's first cell and one past its last, for regions `[R]` in cells."""
    step = (jnp.maximum(end - start, 0.1) / BINS)[:, None]
    edges = start[:, None] + step * jnp.arange(BINS + 1, dtype=start.dtype)
    return jnp.clip(jnp.floor(edges[:, :-1]), 0, cells), jnp.clip(jnp.ceil(edges[:, 1:]), 0, cells)


def _weights(maps: jax.Array, regions: jax.Array, cells: jax.Array) -> list[jax.Array]:
    """`[R, 7, 3, h]` and `[R, 7, 3, w]`: one over its length inside a bin, and 0 outside."""
    weights = []
    for axis, side in zip((1, 0), maps.shape[:2], strict=True):
        first, end = bin_edges(regions[:, axis], regions[:, axis + 2], cells[axis])
        inside = (jnp.arange(side) >= first[..., None]) & (jnp.arange(side) < end[..., None])
        shares = inside / jnp.maximum(end - first, 1)[..., None]
        weights.append(shares.reshape(-1, GROUPS, BINS // GROUPS, side).astype(maps.dtype))
    return weights


def pool(maps: jax.Array, regions: jax.Array, cells: jax.Array) -> jax.Array:
    """`maps [h, w, 7, 7, D]` to `[R, 21, 21, D]`.

    `regions [R, 4]` are measured in cells, and `cells` is the (width, height) that holds the image.
    """
    rows, columns = _weights(maps, regions, cells)
    strips = jnp.einsum("riay,yxijd->irajxd", rows, maps)
    bins = jnp.einsum("rjbx,irajxd->riajbd", columns, strips)
    return bins.reshape(len(regions), BINS, BINS, -1)


def pool_mean(maps: jax.Array, regions: jax.Array, cells: jax.Array) -> jax.Array:
    """`[R, D]`, the mean of `pool` over the bins, for a ninth of the work."""
    rows, columns = (x.sum(2) / BINS for x in _weights(maps, regions, cells))
    return jnp.einsum("riy,yxijd,rjx->rd", rows, maps, columns)
