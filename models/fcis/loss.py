"""FCIS's losses for one image: RPN class and box, and RoI class, box and mask."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from models.fcis import boxes, targets
from models.fcis.network import ScoreMaps
from models.fcis.regions import OFFSET_UNITS, Proposer, ReadOut, read_out
from models.fcis.targets import IGNORED, GroundTruth

_MASK_WEIGHT = 10


@dataclasses.dataclass(frozen=True)
class Loss:
    """Samples anchors and RoIs, and computes their losses. Later fields are the `loss` keys."""

    proposer: Proposer
    anchors: int = 256
    regions: int = 128
    object_share: float = 0.25
    background_from: float = 0.1
    whole_anchors: bool = True

    def __call__(self, maps: ScoreMaps, truth: GroundTruth, key: jax.Array) -> dict[str, jax.Array]:
        anchor_key, region_key = jax.random.split(key)
        return self._rpn(maps, truth, anchor_key) | self._roi(maps, truth, region_key)

    def usable_anchors(self, maps: ScoreMaps) -> jax.Array:
        if not self.whole_anchors:
            return self.proposer.on_image(maps)
        anchors = self.proposer.anchors(maps)
        return (anchors == boxes.clip(anchors, maps.extent)).all(-1)

    def _rpn(self, maps: ScoreMaps, truth: GroundTruth, key: jax.Array) -> dict[str, jax.Array]:
        anchors = self.proposer.anchors(maps)
        assigned = targets.assign_anchors(anchors, self.usable_anchors(maps), truth)
        sampled, (labels, matches) = targets.draw(assigned, key, self.anchors, self.anchors // 2)
        wanted = boxes.encode(truth.boxes[matches], anchors[sampled])
        logits, offsets = maps.anchor_logits[sampled], maps.anchor_offsets[sampled]
        return anchor_losses(logits, offsets, labels, wanted)

    def _roi(self, maps: ScoreMaps, truth: GroundTruth, key: jax.Array) -> dict[str, jax.Array]:
        proposals, valid = self.proposer(maps)
        regions = jnp.concatenate([proposals, truth.boxes])
        usable = jnp.concatenate([valid, truth.valid])
        assigned = targets.assign_regions(regions, usable, truth, self.background_from)
        most = max(1, round(self.regions * self.object_share))
        sampled, (labels, matches) = targets.draw(assigned, key, self.regions, most)
        regions = regions[sampled]
        read = read_out(maps, regions, self.proposer.stride, labels)
        offsets = boxes.encode(truth.boxes[matches], regions) / OFFSET_UNITS
        masks = targets.mask_targets(regions[:most], matches[:most], truth)
        return region_losses(read, labels, offsets, masks)


def anchor_losses(
    logits: jax.Array, offsets: jax.Array, labels: jax.Array, wanted: jax.Array
) -> dict[str, jax.Array]:
    return {
        "rpn_loc": _per_sample(_smooth_l1(offsets - wanted, sigma=3), labels > 0, labels),
        "rpn_cls": _classification(logits, labels),
    }


def region_losses(
    read: ReadOut, labels: jax.Array, offsets: jax.Array, masks: jax.Array
) -> dict[str, jax.Array]:
    """RoI losses. Foreground RoIs come first, and `masks` need only cover those."""
    bins = optax.sigmoid_binary_cross_entropy(read.masks[: len(masks)], masks).mean((1, 2))
    return {
        "roi_loc": _per_sample(_smooth_l1(read.offsets - offsets, sigma=1), labels > 0, labels),
        "roi_cls": _classification(read.logits, labels),
        "roi_mask": _MASK_WEIGHT * _per_sample(bins, labels[: len(masks)] > 0, labels),
    }


def _smooth_l1(errors: jax.Array, sigma: float) -> jax.Array:
    return sigma**2 * optax.huber_loss(errors, delta=1 / sigma**2).sum(-1)


def _classification(logits: jax.Array, labels: jax.Array) -> jax.Array:
    errors = optax.softmax_cross_entropy(logits, jax.nn.one_hot(labels, logits.shape[-1]))
    return _per_sample(errors, labels != IGNORED, labels)


def _per_sample(errors: jax.Array, counted: jax.Array, labels: jax.Array) -> jax.Array:
    """Sums the `counted` errors, and divides by the number of samples that are not ignored."""
    return jnp.where(counted, errors, 0).sum() / jnp.maximum((labels != IGNORED).sum(), 1)
