"""Recognition losses and crop regularisers. Labels `[N, T, L]` are padded with the blank, 0."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from models.see import sampler

_MIN_HEIGHT = 10  # Pixels.
# What optax gives for a text that cannot fit its steps.
_IMPOSSIBLE = 5e4


def by_position(log_probabilities: jax.Array, labels: jax.Array) -> jax.Array:
    """`[N, T]`: the mean cross-entropy of a region's positions. The blank must be predicted too."""
    one_hot = jax.nn.one_hot(labels, log_probabilities.shape[-1])
    return -(one_hot * log_probabilities).sum(-1).mean(-1)


def by_ctc(log_probabilities: jax.Array, labels: jax.Array) -> jax.Array:
    """The CTC loss `[N, T]` of each region; 0 where the text cannot fit the steps."""
    logits, flat = (jax.lax.collapse(x, 0, 2) for x in (log_probabilities, labels))
    unpadded, padding = jnp.zeros(logits.shape[:2], logits.dtype), (flat == 0).astype(logits.dtype)
    with jax.default_matmul_precision("highest"):  # Optax picks log-probabilities by a matmul.
        losses = optax.ctc_loss(logits, unpadded, flat, padding)
    return jnp.where(losses < _IMPOSSIBLE, losses, 0).reshape(labels.shape[:2])


def counting(counts: jax.Array, labels: jax.Array) -> jax.Array:
    """How far `counts [N, characters]` are from those in the labels, by Poisson's deviance."""
    true = jax.nn.one_hot(labels - 1, counts.shape[-1]).sum((1, 2))
    return (counts - true + true * jnp.log(jnp.maximum(true, 1) / (counts + 1e-6))).sum(-1).mean()


def regularisers(crops: jax.Array, size: tuple[int, int]) -> dict[str, jax.Array]:
    """Penalties `[...]` on `crops [..., 2, 3]` in an image of `size` (height, width)."""
    corners = (sampler.corners(crops) + 1) / 2 * np.array(size[::-1])
    top_left, top_right, _, bottom_left = jnp.moveaxis(corners, -2, 0)
    across, down = top_right - top_left, bottom_left - top_left
    width, height = (jnp.sqrt(jnp.square(x).sum(-1) + 1e-9) for x in (across, down))
    return {
        "direction": jax.nn.relu(-down[..., 1]) + jax.nn.relu(-across[..., 0]),
        "height": jax.nn.relu(_MIN_HEIGHT - height),
        "area": width * height / (size[0] * size[1]),
        "aspect": jax.nn.relu(height / jnp.maximum(width, 1) - 0.5),
        # A crop wholly outside reads only zeros, and nothing else would bring it back.
        "outside": jax.nn.relu(jnp.abs(crops[..., 2]) - 1).sum(-1),
    }


def word_accuracy(log_probabilities: jax.Array, labels: jax.Array) -> jax.Array:
    """The share of the regions with text that are spelt right, position by position."""
    right = (log_probabilities.argmax(-1) == labels).all(-1)
    has_text = labels[..., 0] > 0
    return (right & has_text).sum() / jnp.maximum(has_text.sum(), 1)
