"""XLA's own operations: the reference that those in `cpu` and `winograd` must match."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from models.layers.precision import exact

_LAYOUT = ("NHWC", "HWIO", "NHWC")


class Window(NamedTuple):
    """A square sliding window, in cells. The padding is the same on every side."""

    size: int
    stride: int = 1
    padding: int = 0
    dilation: int = 1

    def positions(self, side: int) -> int:
        """How many times the window fits along a side."""
        return (side + 2 * self.padding - self.dilation * (self.size - 1) - 1) // self.stride + 1


def conv(x: jax.Array, kernel: jax.Array, window: Window, depthwise: bool = False) -> jax.Array:
    return lax.conv_general_dilated(
        x,
        kernel,
        window_strides=(window.stride,) * 2,
        padding=[(window.padding,) * 2] * 2,
        rhs_dilation=(window.dilation,) * 2,
        dimension_numbers=_LAYOUT,
        feature_group_count=x.shape[-1] if depthwise else 1,
        precision=exact(x.dtype),
    )


def conv_transpose(x: jax.Array, kernel: jax.Array, window: Window, extra: int = 0) -> jax.Array:
    border = window.size - 1 - window.padding
    strides, padding = (window.stride,) * 2, [(border, border + extra)] * 2
    return lax.conv_transpose(
        x,
        kernel,
        strides,
        padding,
        dimension_numbers=_LAYOUT,
        transpose_kernel=True,
        precision=exact(x.dtype),
    )


def resample_axis(x: jax.Array, weights: np.ndarray, axis: int) -> jax.Array:
    subscripts = "Hh,nhwc->nHwc" if axis == 1 else "Ww,nhwc->nhWc"
    return jnp.einsum(subscripts, weights.astype(x.dtype), x, precision=exact(x.dtype))


def max_pool(x: jax.Array, window: Window) -> jax.Array:
    size, stride, padding, _ = window
    return nn.max_pool(x, (size, size), (stride, stride), [(padding, padding)] * 2)


def max_pool_channels_first(x: jax.Array, window: Window) -> jax.Array:
    """`max_pool` by way of the one layout that ONNX can pool in."""
    size, stride, padding, _ = window
    sides = [(0, 0), (0, 0), (padding, padding), (padding, padding)]
    x = x.transpose(0, 3, 1, 2)
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, size, size), (1, 1, stride, stride), sides)
    return x.transpose(0, 2, 3, 1)
