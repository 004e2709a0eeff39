"""Region proposals (RPN decoding), and each RoI's class, mask and refined box."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from models.boxes import sides
from models.fcis import boxes, pooling
from models.fcis.network import ScoreMaps
from models.layers.ops import top_k_indices

#: The box head's offsets are in these units.
OFFSET_UNITS = np.array([0.2, 0.2, 0.5, 0.5], np.float32)
_PROPOSAL_NMS_IOU = 0.7


class ReadOut(NamedTuple):
    logits: jax.Array  # [R, 1 + classes], the background first.
    masks: jax.Array  # [R, 21, 21]: the logit of lying inside, for one class.
    offsets: jax.Array  # [R, 4]


class Regions(NamedTuple):
    """Per-RoI boxes as (x0, y0, x1, y1), class probabilities and masks, for mask voting."""

    boxes: jax.Array  # [R, 4]
    valid: jax.Array  # [R]
    probabilities: jax.Array  # [R, 1 + classes]
    masks: jax.Array  # [R, 21, 21] probabilities.


@dataclasses.dataclass(frozen=True)
class Proposer:
    stride: int
    sizes: tuple[float, ...]
    ratios: tuple[float, ...]
    candidates: int = 6000  # Proposals kept before NMS.
    count: int = 300  # Proposals kept after NMS.
    min_side: float = 16  # In the original image's pixels.

    def anchors(self, maps: ScoreMaps) -> jax.Array:
        cells = maps.class_maps.shape[:2]
        return jnp.asarray(boxes.anchors(cells, self.stride, self.sizes, self.ratios))

    def on_image(self, maps: ScoreMaps) -> jax.Array:
        """`[A]`: whether an anchor's cell holds any of the image, and not just padding."""
        anchors = self.anchors(maps)
        corners = (anchors[:, :2] + anchors[:, 2:] - self.stride) / 2
        return (jnp.round(corners) < maps.extent).all(-1)

    def __call__(self, maps: ScoreMaps) -> tuple[jax.Array, jax.Array]:
        """Proposals `[count, 4]` and their validity `[count]`. No gradient passes through them."""
        maps = jax.lax.stop_gradient(maps)
        found = boxes.clip(boxes.decode(maps.anchor_offsets, self.anchors(maps)), maps.extent)
        usable = self.on_image(maps) & (sides(found) >= self.min_side * maps.scale).all(-1)
        # By the raw logit, as the original does.
        scores = jnp.where(usable, maps.anchor_logits[:, 1], -jnp.inf)
        best = top_k_indices(scores, min(self.candidates, len(scores)))
        kept, valid = boxes.nms(found[best], usable[best], _PROPOSAL_NMS_IOU, self.count)
        return found[best[kept]], valid


def read_out(
    maps: ScoreMaps, regions: jax.Array, stride: int, labels: jax.Array | None = None
) -> ReadOut:
    """Pools RoIs `[R, 4]`. Masks are for `labels [R]` (0 is background), or the best class."""
    places = (regions / stride, jnp.ceil(maps.extent / stride))
    pooled = pooling.pool(maps.class_maps, *places)
    outside, inside = pooled[..., 0::2], pooled[..., 1::2]
    logits = jnp.where(inside > outside, inside, outside).mean((1, 2))
    chosen = jax.nn.one_hot(logits.argmax(-1) if labels is None else labels, logits.shape[-1])
    masks = ((inside - outside) * chosen[:, None, None]).sum(-1)
    return ReadOut(logits, masks, pooling.pool_mean(maps.box_maps, *places))


def decode(maps: ScoreMaps, proposer: Proposer, refine: bool, min_side: float) -> Regions:
    """One image's RoIs with classes and masks. `refine` adds each RoI's regressed box as an RoI."""
    regions, valid = proposer(maps)
    read = read_out(maps, regions, proposer.stride)
    if refine:
        refined = boxes.clip(boxes.decode(read.offsets * OFFSET_UNITS, regions), maps.extent)
        first = regions, valid, read
        second = refined, valid, read_out(maps, refined, proposer.stride)
        regions, valid, read = jax.tree.map(lambda *both: jnp.concatenate(both), first, second)
    valid &= (sides(regions) >= min_side).all(-1)
    return Regions(regions, valid, jax.nn.softmax(read.logits), jax.nn.sigmoid(read.masks))
