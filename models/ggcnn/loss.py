"""The four target maps, and three ways to compare a prediction with them."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from models.ggcnn.network import Maps


def make_targets(angle: jax.Array, opening: jax.Array, max_opening: float) -> Maps:
    """From maps of the angle in radians and the opening in pixels, both 0 off the grasps."""
    share = jnp.minimum(opening / max_opening, 1)
    return Maps((opening > 0).astype(share.dtype), jnp.cos(2 * angle), jnp.sin(2 * angle), share)


def squared(maps: Maps, targets: Maps) -> Maps:
    """GG-CNN's: over all pixels alike."""
    return Maps(*(jnp.square(x - y).mean() for x, y in zip(maps, targets, strict=True)))


def smooth_l1(maps: Maps, targets: Maps) -> Maps:
    """GR-ConvNet's."""
    return Maps(*(optax.huber_loss(x, y).mean() for x, y in zip(maps, targets, strict=True)))


def masked(maps: Maps, targets: Maps) -> Maps:
    """Quality is a logit, and the rest is learnt on the grasps alone.

    Most pixels are background, where the other losses spend the network on predicting zeros.
    """
    on = targets.quality
    # Each image weighs the same, however many pixels its grasps cover.
    weight = on / jnp.maximum(on.sum((1, 2), keepdims=True), 1) / len(on)
    return Maps(
        quality=10 * optax.sigmoid_binary_cross_entropy(maps.quality, on).mean(),
        cos=(weight * jnp.square(maps.cos - targets.cos)).sum(),
        sin=(weight * jnp.square(maps.sin - targets.sin)).sum(),
        opening=2 * (weight * jnp.abs(maps.opening - targets.opening)).sum(),
    )


LOSSES: dict[str, Callable[[Maps, Maps], Maps]] = {
    "masked": masked,
    "squared": squared,
    "smooth_l1": smooth_l1,
}
