"""Training targets: assigning anchors and RoIs to objects or background, and sampling them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from models.boxes import area, intersection, iou, sides
from models.fcis.pooling import BINS
from models.layers.ops import top_k_indices

IGNORED = -1
_MASK_THRESHOLD = 0.4
# IoUs this close count as a tie, since XLA may round one number in two ways.
_TIE = 1e-6


class GroundTruth(NamedTuple):
    """One image's objects, in G slots."""

    boxes: jax.Array  # [G, 4]. An empty box is an unused slot.
    labels: jax.Array  # [G] classes from 0.
    crowd: jax.Array  # [G] whether what lies in the box is neither object nor background.
    masks: jax.Array  # [G, m, m] from 0 to 255.
    frames: jax.Array  # [G, 4] the box that each mask spans.

    @property
    def valid(self) -> jax.Array:
        return (sides(self.boxes) > 0).all(-1) & ~self.crowd

    def overlaps(self, others: jax.Array) -> jax.Array:
        return jnp.where(self.valid, iou(others[:, None], self.boxes), 0)

    def in_crowd(self, others: jax.Array) -> jax.Array:
        shared = jnp.where(self.crowd, intersection(others[:, None], self.boxes), 0)
        return shared.max(1) > area(others) / 2


class Assignment(NamedTuple):
    labels: jax.Array  # IGNORED, 0 for the background, or an object's label from 1.
    matches: jax.Array  # The slot of the object that each overlaps most.


def assign_anchors(anchors: jax.Array, usable: jax.Array, truth: GroundTruth) -> Assignment:
    """RPN labels: 1 at IoU >= 0.7 or for an object's best anchors, 0 below 0.3, else ignored."""
    overlaps = truth.overlaps(anchors) * usable[:, None]
    best = overlaps.max(1)
    is_best_anchor = ((overlaps >= overlaps.max(0) * (1 - _TIE)) & (overlaps > 0)).any(1)
    background = usable & (best < 0.3) & ~truth.in_crowd(anchors)
    labels = jnp.where((best >= 0.7) | is_best_anchor, 1, jnp.where(background, 0, IGNORED))
    return Assignment(labels, overlaps.argmax(1))


def assign_regions(
    regions: jax.Array, usable: jax.Array, truth: GroundTruth, floor: float
) -> Assignment:
    """RoI labels: the class at IoU >= 0.5; background from IoU `floor`, or in an empty image."""
    overlaps = truth.overlaps(regions)
    best, matches = overlaps.max(1), overlaps.argmax(1)
    background = ((best >= floor) | ~truth.valid.any()) & ~truth.in_crowd(regions)
    labels = jnp.where(best >= 0.5, truth.labels[matches] + 1, jnp.where(background, 0, IGNORED))
    return Assignment(jnp.where(usable, labels, IGNORED), matches)


def draw(
    assignment: Assignment, key: jax.Array, slots: int, most_objects: int
) -> tuple[jax.Array, Assignment]:
    """Samples `slots` items at random, foreground first. Returns their indices and assignment.

    An item's random priority depends on its index alone, so padding at the end changes nothing.
    """
    labels = assignment.labels
    priority = jax.random.uniform(key, labels.shape, jnp.float32)

    def sample(eligible: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
        padded = jnp.pad(jnp.where(eligible, 1 + priority, 0), (0, max(0, count - len(priority))))
        return top_k_indices(padded, count), jnp.minimum(eligible.sum(), count)

    objects, object_count = sample(labels > 0, most_objects)
    others, other_count = sample(labels == 0, slots)
    slot = jnp.arange(slots)
    source = jnp.where(slot < object_count, slot, most_objects + slot - object_count)
    filled = slot < object_count + other_count
    indices = jnp.where(filled, jnp.concatenate([objects, others])[source], 0)
    sampled = jnp.where(filled, labels[indices], IGNORED)
    return indices, Assignment(sampled, assignment.matches[indices])


def mask_targets(regions: jax.Array, matches: jax.Array, truth: GroundTruth) -> jax.Array:
    """`[R, 21, 21]` bool: each region's object, cropped to the rounded region and resized."""
    rounded, frames, masks = jnp.round(regions), truth.frames[matches], truth.masks[matches]

    def weights(axis: int, cells: int) -> jax.Array:
        start, length = rounded[:, axis, None], sides(rounded)[:, axis, None]
        places = start + jnp.clip((jnp.arange(BINS) + 0.5) * length / BINS, 0.5, length - 0.5)
        span = jnp.maximum(sides(frames)[:, axis, None], 1e-3)
        within = (places - frames[:, axis, None]) * (cells / span) - 0.5
        return jnp.maximum(1 - jnp.abs(within[..., None] - jnp.arange(cells)), 0)

    rows, columns = weights(1, masks.shape[1]), weights(0, masks.shape[2])
    soft = jnp.einsum("rpy,ryx,rqx->rpq", rows, masks / 255, columns, precision="highest")
    return soft >= _MASK_THRESHOLD
