"""The mask head's targets, and its cross-entropy and Dice losses."""

import jax
import jax.numpy as jnp
import optax

from models.boxes import iou, sides
from models.mask_head.network import MaskOutputs
from models.mask_head.regions import roi_align, widened

_LEAST_IOU = 0.5


def mask_targets(
    found: jax.Array,
    boxes: jax.Array,
    crowd: jax.Array,
    frames: jax.Array,
    masks: jax.Array,
    *,
    size: int,
) -> tuple[jax.Array, jax.Array]:
    """For one image's boxes `found [R, 4]`: masks `[R, size, size]`, and which `[R]` have one.

    Each gets the mask of the labelled box that it overlaps most. `masks [slots, n, n]`, in 0..255,
    span `frames [slots, 4]`, which are `boxes` before the canvas cut them.
    """
    ious = iou(found[:, None], boxes) * ~crowd
    best = ious.argmax(1)
    origin, unit = jnp.tile(frames[best, :2], 2), jnp.tile(jnp.maximum(sides(frames[best]), 1), 2)
    cells = (widened(found) - origin) / unit * masks.shape[1]
    grids = masks[best, :, :, None].astype(found.dtype) / 255
    targets = jax.vmap(roi_align, (0, 0, None))(grids, cells[:, None], size)
    return targets[:, 0, :, :, 0], ious.max(1) >= _LEAST_IOU


def mask_losses(outputs: MaskOutputs, *truth: jax.Array) -> dict[str, jax.Array]:
    """Means over the RoIs that lie on an object. `truth` is what `mask_targets` takes, batched."""
    logits = outputs.masks
    targets, used = jax.vmap(lambda *x: mask_targets(*x, size=logits.shape[-1]))(
        outputs.boxes.astype(logits.dtype), *truth
    )
    found = jax.nn.sigmoid(logits)
    terms = {
        "mask": optax.sigmoid_binary_cross_entropy(logits, targets).mean((2, 3)),
        "dice": 1 - (2 * (found * targets).sum((2, 3)) + 1) / ((found + targets).sum((2, 3)) + 1),
    }
    return {name: (x * used).sum() / jnp.maximum(used.sum(), 1) for name, x in terms.items()}
