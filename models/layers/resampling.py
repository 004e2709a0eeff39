"""Resizing and average pooling of maps `[N, H, W, C]`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from models.layers import ops
from models.layers.stock import Window


def resize(x: jax.Array, size: tuple[int, ...], align_corners: bool = False) -> jax.Array:
    """Bilinear resize to `size` (height, width), half-pixel centred by default; no antialiasing."""
    if x.shape[1:3] == tuple(size):
        return x
    sides = zip(x.shape[1:3], size, strict=True)
    return _resample(x, *(_interpolation(old, new, align_corners) for old, new in sides))


def adaptive_avg_pool(x: jax.Array, bins: int) -> jax.Array:
    """Means over `bins` by `bins` regions, which overlap where a side does not divide."""
    return _resample(x, *(_binning(side, bins) for side in x.shape[1:3]))


def avg_pool(x: jax.Array, size: int, stride: int, padding: int = 0) -> jax.Array:
    """Means over square windows; padding is not counted."""
    window = Window(size, stride, padding)
    sums = ops.conv(x, jnp.ones((size, size, 1, x.shape[-1]), x.dtype), window, depthwise=True)

    def covered(side: int) -> np.ndarray:
        starts = np.arange(window.positions(side)) * stride - padding
        return np.minimum(starts + size, side) - np.maximum(starts, 0)

    return sums / np.outer(*map(covered, x.shape[1:3]))[..., None].astype(x.dtype)


def repeat_edges(x: jax.Array, axis: int, before: int, after: int) -> jax.Array:
    """As `jnp.pad` in its mode `edge`, which ONNX's converter gets wrong."""

    def repeated(index: int, count: int) -> jax.Array:
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        return jnp.broadcast_to(jax.lax.index_in_dim(x, index, axis), shape)

    parts = [repeated(0, before), x, repeated(x.shape[axis] - 1, after)]
    return jnp.concatenate([part for part in parts if part.shape[axis]], axis)


def _interpolation(old: int, new: int, align_corners: bool) -> np.ndarray:
    centred = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
    places = np.linspace(0, old - 1, new) if align_corners else centred
    return np.maximum(1 - np.abs(places[:, None] - np.arange(old)), 0)


def _binning(side: int, bins: int) -> np.ndarray:
    index, cells = np.arange(bins)[:, None], np.arange(side)
    inside = (cells >= index * side // bins) & (cells * bins < (index + 1) * side)
    return inside / inside.sum(1, keepdims=True)


def _resample(x: jax.Array, rows: np.ndarray, columns: np.ndarray) -> jax.Array:
    """Applies the resampling matrices `rows [new H, H]` and `columns [new W, W]`."""
    return ops.resample_axis(ops.resample_axis(x, columns, 2), rows, 1)


class LearntUpsample(nn.Module):
    """A depthwise transposed convolution of size `2 * factor`, which starts as a bilinear one."""

    factor: int = 2
    fixed: bool = False  # Stay bilinear, and have no parameters.

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        f, (n, height, width, channels) = self.factor, x.shape
        taps = 1 - np.abs(np.arange(2 * f) + 0.5 - f) / f
        kernel = jnp.tile(np.outer(taps, taps).astype(np.float32)[..., None], channels)
        if not self.fixed:
            bilinear = nn.initializers.constant(kernel)
            kernel = self.param("kernel", bilinear, kernel.shape, jnp.float32)
        quarters = kernel.astype(x.dtype).reshape(2, f, 2, f, channels)
        # Each f by f block of outputs sees four inputs, each through a quarter of the kernel.
        x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))[:, :, None, :, None]
        blocks = jnp.zeros((n, height + 1, f, width + 1, f, channels), x.dtype)
        for a, b in np.ndindex(2, 2):
            shifted = x[:, 1 - a : height + 2 - a, :, 1 - b : width + 2 - b]
            blocks += shifted * quarters[a, :, b][:, None]
        y = blocks.reshape(n, (height + 1) * f, -1, channels)
        return y[:, f // 2 : -f // 2, f // 2 : -f // 2]
