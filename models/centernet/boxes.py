"""Operations on boxes `[..., 4]` as (x0, y0, x1, y1) in input pixels, on the device."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from models.boxes import iou

#: Boxes with a higher IoU are taken for one object.
SAME_OBJECT = 0.6
#: The IoU of two arrays of boxes that broadcast.
Overlap = Callable[[jax.Array, jax.Array], jax.Array]


class Peaks(NamedTuple):
    """The K best detections of each image, best first."""

    boxes: jax.Array  # [N, K, 4]
    scores: jax.Array  # [N, K]; 0 marks an empty slot.
    labels: jax.Array  # [N, K]


def suppressed(scores: jax.Array, labels: jax.Array, alike: jax.Array) -> jax.Array:
    """`scores [N, K]`, with 0 for each object that is `alike [N, K, K]` a better one of its class.

    Unlike in plain NMS, a suppressed object still suppresses others, so no loop is needed.
    """
    rank = jnp.arange(scores.shape[1])
    own, other = scores[:, :, None], scores[:, None]
    better = (other > own) | ((other == own) & (rank < rank[:, None]))
    rivals = better & (labels[:, :, None] == labels[:, None])
    return jnp.where((rivals & alike).any(-1), 0, scores)


def fast_nms(peaks: Peaks, threshold: float = SAME_OBJECT, overlap: Overlap = iou) -> Peaks:
    """Zeroes the score of each box that a better one of its class overlaps, and sorts by score."""
    boxes, scores, labels = peaks
    scores = suppressed(scores, labels, overlap(boxes[:, :, None], boxes[:, None]) > threshold)
    scores, order = jax.lax.top_k(scores, scores.shape[1])
    boxes = jnp.take_along_axis(boxes, order[..., None], 1)
    return Peaks(boxes, scores, jnp.take_along_axis(labels, order, 1))


def mirror_boxes(boxes: jax.Array, width: int) -> jax.Array:
    """`boxes [..., 4]` in the left-right mirror of an image `width` pixels wide."""
    x0, y0, x1, y1 = jnp.unstack(boxes, axis=-1)
    return jnp.stack([width - x1, y0, width - x0, y1], -1)
