"""The four grasp target maps, and four losses. Each loss returns one scalar per map."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from models.ggcnn.network import GraspMaps


def make_targets(angle: jax.Array, opening: jax.Array, max_opening: float) -> GraspMaps:
    """Targets from maps `[N, H, W]` of angle (radians) and opening (pixels), 0 off the grasps."""
    share = jnp.minimum(opening / max_opening, 1)
    quality = (opening > 0).astype(share.dtype)
    return GraspMaps(quality, jnp.cos(2 * angle), jnp.sin(2 * angle), share)


def squared(maps: GraspMaps, targets: GraspMaps) -> GraspMaps:
    """GG-CNN's loss: the mean squared error over all pixels."""
    return GraspMaps(*(jnp.square(x - y).mean() for x, y in zip(maps, targets, strict=True)))


def smooth_l1(maps: GraspMaps, targets: GraspMaps) -> GraspMaps:
    """GR-ConvNet's loss: smooth L1 over all pixels."""
    return GraspMaps(*(optax.huber_loss(x, y).mean() for x, y in zip(maps, targets, strict=True)))


def cross_entropy(maps: GraspMaps, targets: GraspMaps) -> GraspMaps:
    """GGCNN4's loss over all pixels: cross-entropy on the quality logit, smooth L1 on the opening,
    and the squared error on cos and sin.
    """
    return squared(maps, targets)._replace(
        quality=optax.sigmoid_binary_cross_entropy(maps.quality, targets.quality).mean(),
        opening=optax.huber_loss(maps.opening, targets.opening).mean(),
    )


def masked(maps: GraspMaps, targets: GraspMaps) -> GraspMaps:
    """Cross-entropy on the quality logit; angle and opening are regressed only on the grasps.

    Most pixels are background, where the other losses spend the network on predicting zeros.
    """
    on = targets.quality
    # Each image weighs the same, however many pixels its grasps cover.
    weight = on / jnp.maximum(on.sum((1, 2), keepdims=True), 1) / len(on)
    return GraspMaps(
        quality=10 * optax.sigmoid_binary_cross_entropy(maps.quality, on).mean(),
        cos=(weight * jnp.square(maps.cos - targets.cos)).sum(),
        sin=(weight * jnp.square(maps.sin - targets.sin)).sum(),
        opening=2 * (weight * jnp.abs(maps.opening - targets.opening)).sum(),
    )


LOSSES: dict[str, Callable[[GraspMaps, GraspMaps], GraspMaps]] = {
    "masked": masked,
    "squared": squared,
    "smooth_l1": smooth_l1,
    "cross_entropy": cross_entropy,
}
#: Under these losses the network's quality is a logit.
ON_LOGITS = ("masked", "cross_entropy")
