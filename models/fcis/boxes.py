"""Anchors, box coding and the proposals' NMS. Test-time NMS is `trainers.inference.nms`."""

import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from models.boxes import iou, sides

# A box may grow by this factor at most, or an untrained network could overflow.
_MAX_LOG_GROWTH = math.log(1000)


def anchors(
    cells: tuple[int, ...], stride: int, sizes: Sequence[float], ratios: Sequence[float]
) -> np.ndarray:
    """Anchor boxes `[rows * columns * ratios * sizes, 4]`. A ratio is height over width."""
    sides = np.array([(z / r**0.5, z * r**0.5) for r, z in itertools.product(ratios, sizes)])
    centres = stride * (np.indices(cells)[::-1].reshape(2, -1).T[:, None] + 0.5)
    corners = np.concatenate([centres - sides / 2, centres + sides / 2], -1)
    return corners.reshape(-1, 4).astype(np.float32)


def clip(boxes: jax.Array, extent: jax.Array) -> jax.Array:
    """Clips boxes `[..., 4]` to an image of `extent` (width, height)."""
    return jnp.clip(boxes, 0, jnp.tile(extent, 2))


def encode(boxes: jax.Array, references: jax.Array) -> jax.Array:
    """Offsets (dx, dy, dw, dh) from `references` to `boxes`, finite even for empty boxes."""
    own, unit = (jnp.maximum(sides(x), 1e-3) for x in (boxes, references))
    shift = boxes[..., :2] + own / 2 - references[..., :2] - unit / 2
    return jnp.concatenate([shift / unit, jnp.log(own / unit)], -1)


def decode(offsets: jax.Array, references: jax.Array) -> jax.Array:
    unit = sides(references)
    centre = references[..., :2] + unit / 2 + offsets[..., :2] * unit
    half = unit / 2 * jnp.exp(jnp.minimum(offsets[..., 2:], _MAX_LOG_GROWTH))
    return jnp.concatenate([centre - half, centre + half], -1)


def nms(
    boxes: jax.Array, alive: jax.Array, threshold: float, count: int
) -> tuple[jax.Array, jax.Array]:
    """NMS of score-sorted `boxes [N, 4]`. Returns kept indices `[count]` and their validity.

    Only boxes marked in `alive [N]` take part. One is dropped at an IoU of `threshold` or more.
    """

    def keep_best(alive: jax.Array, _: None) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        places = jnp.arange(len(alive))
        best = jnp.where(alive, places, len(alive) - 1).min()
        # A masked sum, as indexing within a loop does not survive export.
        box = jnp.where((places == best)[:, None], boxes, 0).sum(0)
        return alive & (iou(box, boxes) < threshold) & (places != best), (best, alive.any())

    return jax.lax.scan(keep_best, alive, length=count)[1]
