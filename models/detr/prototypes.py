"""How typical of its class a box looks, by the nearest class mean of the backbone's features.

A detector that was tuned on one kind of animal learns to find any animal, as its training images
show no others. The pretrained backbone still tells them apart.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from models.layers.ops import at_least_float32

_CONFIDENT = 0.5  # Predictions from this probability on stand for their class.
_MEMORY = 300  # The running means span about so many of a class's latest objects.
_MIN_OBJECTS = 20  # Before a mean is used.
# A few objects that are seen again and again would otherwise make all others look strange.
_MIN_DEVIATION = 0.05


class ClassPrototypes(nn.Module):
    """Tracks each class's mean feature in `batch_stats`, from the confident predictions.

    It also tracks the mean and the deviation of their cosine similarities to it.
    """

    @nn.compact
    def __call__(
        self, features: jax.Array, boxes: jax.Array, probabilities: jax.Array
    ) -> jax.Array:
        """Each box's standard score `[N, Q, classes]`, or 0 for a class that is hardly known yet.

        `features` is `[N, rows, columns, C]`, `boxes [N, Q, 4]` are (x0, y0, x1, y1) in its cells,
        and `probabilities` is `[N, Q, classes]`.
        """
        classes, width = probabilities.shape[-1], features.shape[-1]
        # Decaying sums, each with the count of its terms in front.
        sums = self.variable("batch_stats", "features", jnp.zeros, (classes, 1 + width))
        moments = self.variable("batch_stats", "moments", jnp.zeros, (classes, 3))
        pooled = _unit(_pool(at_least_float32(features), boxes))
        similarity = pooled @ _unit(sums.value[:, 1:]).T

        count, total, squares = moments.value.T
        mean = total / jnp.maximum(count, 1)
        variance = jnp.maximum(squares / jnp.maximum(count, 1) - mean**2, _MIN_DEVIATION**2)
        scores = jnp.where(count >= _MIN_OBJECTS, (similarity - mean) / jnp.sqrt(variance), 0)

        if self.is_mutable_collection("batch_stats") and not self.is_initializing():
            members = (probabilities >= _CONFIDENT).astype(pooled.dtype)
            measured = members * (sums.value[:, 0] >= _MIN_OBJECTS)
            powers = jnp.stack([jnp.ones_like(similarity), similarity, similarity**2], -1)
            counted = jnp.concatenate([jnp.ones_like(pooled[..., :1]), pooled], -1)
            moments.value = _decayed(moments.value, jnp.einsum("nqk,nqkp->kp", measured, powers))
            sums.value = _decayed(sums.value, jnp.einsum("nqk,nqc->kc", members, counted))
        return scores


def _decayed(old: jax.Array, new: jax.Array) -> jax.Array:
    return (old * jnp.exp(-new[:, :1] / _MEMORY) + new).astype(old.dtype)


def _pool(features: jax.Array, boxes: jax.Array) -> jax.Array:
    """The sum `[N, Q, C]` over each box, to which a cell adds as much as lies within."""
    n, rows, columns, width = features.shape

    def covered(axis: int, length: int) -> jax.Array:
        low, high, cells = boxes[..., axis, None], boxes[..., axis + 2, None], jnp.arange(length)
        return jnp.maximum(jnp.minimum(cells + 1, high) - jnp.maximum(cells, low), 0)

    weights = covered(1, rows)[..., None] * covered(0, columns)[..., None, :]
    return weights.reshape(n, -1, rows * columns) @ features.reshape(n, -1, width)


def _unit(x: jax.Array) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-12)
