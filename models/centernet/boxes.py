"""Operations on boxes `[..., 4]` as (x0, y0, x1, y1) in input pixels, on the device."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

#: Boxes with a higher IoU are taken for one object.
SAME_OBJECT = 0.6


class Peaks(NamedTuple):
    """The K best detections of each image, best first."""

    boxes: jax.Array  # [N, K, 4]
    scores: jax.Array  # [N, K]; 0 marks an empty slot.
    labels: jax.Array  # [N, K]


def iou_and_giou(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """IoU and generalised IoU `[...]` of boxes `[..., 4]` that broadcast."""

    def area(low: jax.Array, high: jax.Array) -> jax.Array:
        sides = jnp.maximum(high - low, 0)
        return sides[..., 0] * sides[..., 1]

    (a0, a1), (b0, b1) = jnp.split(a, 2, -1), jnp.split(b, 2, -1)
    shared = area(jnp.maximum(a0, b0), jnp.minimum(a1, b1))
    union = area(a0, a1) + area(b0, b1) - shared + 1e-6
    hull = area(jnp.minimum(a0, b0), jnp.maximum(a1, b1)) + 1e-6
    return shared / union, shared / union - 1 + union / hull


def fast_nms(peaks: Peaks, iou: float = SAME_OBJECT) -> Peaks:
    """Zeroes the score of each box that a better one of its class overlaps, and sorts by score.

    Unlike in plain NMS, a suppressed box still suppresses others, so no loop is needed.
    """
    boxes, scores, labels = peaks
    rank = jnp.arange(scores.shape[1])
    own, other = scores[:, :, None], scores[:, None]
    better = (other > own) | ((other == own) & (rank < rank[:, None]))
    rivals = better & (labels[:, :, None] == labels[:, None])
    overlaps = iou_and_giou(boxes[:, :, None], boxes[:, None])[0]
    scores = jnp.where((rivals & (overlaps > iou)).any(-1), 0, scores)
    scores, order = jax.lax.top_k(scores, len(rank))
    boxes = jnp.take_along_axis(boxes, order[..., None], 1)
    return Peaks(boxes, scores, jnp.take_along_axis(labels, order, 1))


def mirror_boxes(boxes: jax.Array, width: int) -> jax.Array:
    """`boxes [..., 4]` in the left-right mirror of an image `width` pixels wide."""
    x0, y0, x1, y1 = jnp.unstack(boxes, axis=-1)
    return jnp.stack([width - x1, y0, width - x0, y1], -1)
