"""Modulated deformable convolution, DCNv2 (Zhu et al., 2019)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from models.layers.modules import Conv, fan_in_uniform
from models.layers.norm import BatchNorm
from models.layers.ops import at_least_float32
from models.layers.precision import exact

_TAPS = np.array([(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1)])


def deformable_conv(
    x: jax.Array, offsets: jax.Array, masks: jax.Array, kernel: jax.Array
) -> jax.Array:
    """A size-keeping 3x3 convolution whose taps move, and are sampled bilinearly.

    Args:
        x: `[N, H, W, C]`, taken as zero outside.
        offsets: `[N, H, W, 9, 2]` as (dy, dx) in cells, for the taps in row-major order.
        masks: `[N, H, W, 9]`, a factor for each tap.
        kernel: `[3, 3, C, O]`.
    """
    n, height, width, channels = x.shape
    grid = np.moveaxis(np.indices((height, width)), 0, -1)[:, :, None] + _TAPS
    # Half precision could not tell neighbouring cells apart on a large map.
    places = grid + at_least_float32(offsets)
    corners = jnp.floor(places)
    cells = x.reshape(n, height * width, channels)
    sampled = jnp.zeros((n, height, width, 9, channels), x.dtype)
    for step in np.ndindex(2, 2):
        corner = corners + np.array(step)
        shares = jnp.where(np.array(step) == 1, places - corners, 1 - (places - corners))
        inside = ((corner >= 0) & (corner < np.array([height, width]))).all(-1)
        weight = masks * inside * shares[..., 0] * shares[..., 1]
        row, column = jnp.moveaxis(corner.astype(jnp.int32), -1, 0)
        index = jnp.where(inside, row * width + column, 0)
        gather = jax.vmap(lambda image, at: image.at[at].get(mode="promise_in_bounds"))
        sampled += gather(cells, index) * weight[..., None].astype(x.dtype)
    patches = sampled.reshape(n, height, width, -1)
    return jnp.matmul(patches, kernel.reshape(9 * channels, -1), precision=exact(x.dtype))


class DeformableConvNorm(nn.Module):
    """DCNv2, batch norm and ReLU. Its offsets start at zero and its masks at a half."""

    features: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        moves = Conv(27, kernel_init=nn.initializers.zeros, name="moves")(x)
        offsets, masks = moves[..., :18].reshape(*x.shape[:3], 9, 2), nn.sigmoid(moves[..., 18:])
        shape = (3, 3, x.shape[-1], self.features)
        kernel = self.param("kernel", fan_in_uniform, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        y = deformable_conv(x, offsets, masks, kernel.astype(x.dtype)) + bias.astype(x.dtype)
        return nn.relu(BatchNorm(name="norm")(y))
