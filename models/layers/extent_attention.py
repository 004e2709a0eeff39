"""Attention that measures how far the cells of one kind extend."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from models.layers import BatchNorm, Conv
from models.layers.ops import at_least_float32

_SHARPNESS = 5.0


class ExtentAttention(nn.Module):
    """Tells each cell of `[N, rows, columns, C]` where the cells that resemble it lie.

    Each head attends to similar cells nearby. It returns the moments of their positions: the
    log of the deviation, and the offset of the mean in deviations. These are nearly an object's
    size and the way to its centre, which convolutions are slow to learn to measure.
    """

    reaches: tuple[float, ...] = (2, 4, 8, 16)  # Each head's Gaussian window, in cells.
    size: int = 16

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        (n, rows, columns, channels), heads = x.shape, len(self.reaches)
        keys = at_least_float32(Conv(heads * self.size, 1, name="keys")(x))
        keys = keys.reshape(n, -1, heads, self.size).swapaxes(1, 2)
        keys *= jax.lax.rsqrt(jnp.square(keys).sum(-1, keepdims=True) + 1e-6)
        places = np.indices((rows, columns), np.float32).reshape(2, -1).T
        places -= places.mean(0)
        # One dot product gives both the similarity and the window, as |a - b|^2 expands.
        scaled = places / np.array(self.reaches, np.float32)[:, None, None]
        keys = jnp.concatenate(
            [keys * _SHARPNESS**0.5, jnp.broadcast_to(scaled, (n, *scaled.shape))], -1
        )
        keys = keys.reshape(n * heads, rows * columns, -1)
        half = jnp.square(keys).sum(-1) / 2
        # Both products feed small differences of large numbers, which need all of float32's bits.
        products = jnp.matmul(keys, keys.mT, precision="highest")
        weights = jnp.exp(products - half[:, None] - half[..., None])
        powers = np.concatenate([places, places**2, np.ones_like(places[:, :1])], -1)
        sums = jnp.matmul(weights.reshape(-1, rows * columns), powers, precision="highest")
        sums = sums.reshape(n, heads, -1, 5)
        mean, square = jnp.split(sums[..., :4] / sums[..., 4:], 2, -1)
        variance = jnp.maximum(square - mean**2, 0) + 0.25
        offset = (mean - places) * jax.lax.rsqrt(variance)
        moments = jnp.concatenate([offset, jnp.abs(offset), jnp.log(variance)], -1)
        moments = moments.swapaxes(1, 2).reshape(n, rows, columns, -1).astype(x.dtype)
        return Conv(channels, 1, name="out")(BatchNorm(name="norm")(moments))
