"""Boxes to CenterNet's training targets, on the device."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from models.centernet.network import STRIDE


class Targets(NamedTuple):
    """Box k of an image owns slot k of K; an unused slot is all zero."""

    heatmap: jax.Array  # [N, rows, columns, classes], exactly 1 at each centre.
    size: jax.Array  # [N, K, 2]: (width, height) in cells.
    offset: jax.Array  # [N, K, 2]: (x, y) of the centre within its cell.
    cell: jax.Array  # [N, K]: row * columns + column.
    mask: jax.Array  # [N, K]: whether the slot is used.
    ignored: jax.Array | None = None  # Like the heatmap: cells that are no background.


def gaussian_radius(height: jax.Array, width: jax.Array, overlap: float = 0.7) -> jax.Array:
    """The unrounded radius in cells for a box whose sides are whole cells.

    This is the authors' formula. It is about three times the shift that really keeps the overlap,
    but every published score rests on it, and correcting it has been reported to lower them.
    """
    half = overlap * (height + width)
    return jnp.sqrt(half**2 + 4 * overlap * (1 - overlap) * height * width) - half


def make_targets(
    boxes: jax.Array,
    labels: jax.Array,
    shape: tuple[int, ...],
    round_radius_up: bool = False,
    crowd: jax.Array | None = None,
) -> Targets:
    """Builds the targets of a batch.

    Args:
        boxes: `[N, K, 4]` as (x0, y0, x1, y1) in input pixels. Padding has no area.
        labels: `[N, K]` classes from 0.
        shape: (rows, columns, classes) of the heatmap.
        round_radius_up: True for the MindSpore flavour; the paper's code rounds down.
        crowd: `[N, K]` marks boxes around many objects. They are neither object nor background.
    """
    rows, columns, _ = shape
    boxes = jnp.clip(boxes / STRIDE, 0, jnp.array([columns - 1, rows - 1] * 2))
    size = boxes[..., 2:] - boxes[..., :2]
    centre = (boxes[..., :2] + boxes[..., 2:]) / 2
    cell = jnp.floor(centre).astype(jnp.int32)
    mask, ignored = (size > 0).all(-1), None
    if crowd is not None:
        mask, ignored = mask & ~crowd, _fill_boxes(boxes, labels, mask & crowd, shape)
    radius = gaussian_radius(jnp.ceil(size[..., 1]), jnp.ceil(size[..., 0]))
    radius = jnp.ceil(radius) if round_radius_up else jnp.floor(radius)
    draw = jax.vmap(_draw_heatmap, in_axes=(0, 0, 0, 0, None))
    return Targets(
        heatmap=draw(cell, radius, labels, mask, shape),
        size=size * mask[..., None],
        offset=(centre - cell) * mask[..., None],
        cell=(cell[..., 1] * columns + cell[..., 0]) * mask,
        mask=mask,
        ignored=ignored,
    )


def _fill_boxes(
    boxes: jax.Array, labels: jax.Array, mask: jax.Array, shape: tuple[int, ...]
) -> jax.Array:
    rows, columns, classes = shape

    def spanned(axis: int, length: int) -> jax.Array:
        cells = jnp.arange(length)
        return (cells + 1 > boxes[..., axis, None]) & (cells <= boxes[..., axis + 2, None])

    across = spanned(0, columns)[..., None] * jax.nn.one_hot(labels, classes)[..., None, :]
    down = spanned(1, rows) & mask[..., None]
    return jnp.einsum("nkr,nkwc->nrwc", down, across, precision="highest") > 0


def _draw_heatmap(
    cell: jax.Array, radius: jax.Array, labels: jax.Array, mask: jax.Array, shape: tuple[int, ...]
) -> jax.Array:
    rows, columns, classes = shape
    radius = radius[:, None]
    sigma = (2 * radius + 1) / 6

    def profile(centre: jax.Array, length: int) -> jax.Array:
        distance = jnp.abs(jnp.arange(length) - centre[:, None])
        bell = jnp.exp(-(distance**2) / (2 * sigma**2))
        return jnp.where((distance <= radius) & mask[:, None], bell, 0)

    blobs = profile(cell[:, 1], rows)[:, :, None] * profile(cell[:, 0], columns)[:, None, :]
    return jnp.zeros((classes, rows, columns), blobs.dtype).at[labels].max(blobs).transpose(1, 2, 0)
