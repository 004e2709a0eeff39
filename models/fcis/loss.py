"""The five losses of one image."""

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
    """The fields after the first are the `loss` keys."""

    proposer: Proposer
    anchors: int = 256
    regions: int = 128
    object_share: float = 0.25
    background_from: float = 0.1
    whole_anchors: bool = True

    def __call__(self, maps: ScoreMaps, truth: GroundTruth, key: jax.Array) -> dict[str, jax.Array]:
        anchor_key, region_key = jax.random.split(key)
        return self._of_anchors(maps, truth, anchor_key) | self._of_regions(maps, truth, region_key)

    def usable_anchors(self, maps: ScoreMaps) -> jax.Array:
        if not self.whole_anchors:
            return self.proposer.on_image(maps)
        anchors = self.proposer.anchors(maps)
        return (anchors == boxes.clip(anchors, maps.extent)).all(-1)

    def _of_anchors(
        self, maps: ScoreMaps, truth: GroundTruth, key: jax.Array
    ) -> dict[str, jax.Array]:
        anchors = self.proposer.anchors(maps)
        everyone = targets.assign_anchors(anchors, self.usable_anchors(maps), truth)
        drawn, (labels, matches) = targets.draw(everyone, key, self.anchors, self.anchors // 2)
        wanted = boxes.encode(truth.boxes[matches], anchors[drawn])
        return anchor_losses(maps.anchor_logits[drawn], maps.anchor_offsets[drawn], labels, wanted)

    def _of_regions(
        self, maps: ScoreMaps, truth: GroundTruth, key: jax.Array
    ) -> dict[str, jax.Array]:
        proposals, valid = self.proposer(maps)
        regions = jnp.concatenate([proposals, truth.boxes])
        usable = jnp.concatenate([valid, truth.valid])
        everyone = targets.assign_regions(regions, usable, truth, self.background_from)
        most = max(1, round(self.regions * self.object_share))
        drawn, (labels, matches) = targets.draw(everyone, key, self.regions, most)
        regions = regions[drawn]
        return region_losses(
            read_out(maps, regions, self.proposer.stride, labels),
            labels,
            boxes.encode(truth.boxes[matches], regions) / OFFSET_UNITS,
            targets.mask_targets(regions[:most], matches[:most], truth),
        )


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
    """`masks` may end after the last object among the regions."""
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
    """The sum of the `counted`, over the number of objects and background together."""
    return jnp.where(counted, errors, 0).sum() / jnp.maximum((labels != IGNORED).sum(), 1)
