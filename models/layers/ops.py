"""The one place that picks an implementation of each operation for the backend.

Accelerators get XLA's stock operations. On CPU several of those, or their gradients, are many times
slower than they need be, so equivalents from `cpu` and `winograd` stand in.
"""

import collections
import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from models.layers import cpu, stock, transformer, winograd
from models.layers.stock import Window

_ALLOW_TUNED = contextvars.ContextVar("allow_tuned", default=True)
_PORTABLE = contextvars.ContextVar("portable", default=False)
# Below these channels and cells, Winograd's transforms cost more than the products that they save.
_WINOGRAD_3X3, _WINOGRAD_5X5, _WINOGRAD_TRANSPOSED = (32, 128), (16, 2048), (64, 512)
_SMALL_TILE_MAX_CELLS = 512  # Up to this, transforming the kernel is most of the work.
_LOOKUP_MIN_CELLS = 16
_BFLOAT16_CHANNELS = 128  # With fewer, rounding the operands takes longer than it saves.


@contextlib.contextmanager
def tuned_layers(allowed: bool) -> Iterator[None]:
    """Allows or forbids the CPU-tuned operations in whatever is traced inside the block."""
    token = _ALLOW_TUNED.set(allowed and _ALLOW_TUNED.get())
    try:
        yield
    finally:
        _ALLOW_TUNED.reset(token)


@contextlib.contextmanager
def portable_layers() -> Iterator[None]:
    """For export: the stock operations, except where ONNX's converter needs another."""
    token = _PORTABLE.set(True)
    try:
        with tuned_layers(False):
            yield
    finally:
        _PORTABLE.reset(token)


def is_tuned() -> bool:
    """Whether the CPU-tuned operations are in use."""
    return _ALLOW_TUNED.get() and jax.default_backend() == "cpu"


def is_portable() -> bool:
    """Whether the layers are being traced for export."""
    return _PORTABLE.get()


def attention_kernels(forward: Callable[[], object]) -> str:
    """Says what computes the attention layers that `forward` traces. Empty if there are none."""
    with transformer.recorded_kernels() as kernels:
        jax.eval_shape(lambda: forward())  # A new function, as JAX traces each only once.
    counts = collections.Counter(kernels)
    return "; ".join(f"{count} layer(s) by {kernel}" for kernel, count in counts.items())


def at_least_float32(x: jax.Array) -> jax.Array:
    """Widens half precision and leaves float32 and float64 alone."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def _reaches(x: jax.Array, kernel: jax.Array, channels: int, cells: int) -> bool:
    return min(kernel.shape[2:]) >= channels and x.size // x.shape[-1] >= cells


def conv(
    x: jax.Array,
    kernel: jax.Array,
    window: Window,
    depthwise: bool = False,
    matmul_dtype: DTypeLike | None = None,
) -> jax.Array:
    """Correlates `x [N, H, W, C]` with `kernel [k, k, C, O]`, or `[k, k, 1, C]` if depthwise.

    On a CPU, a wide 1x1 convolution multiplies in `matmul_dtype`, and sums in float32.
    """
    if not is_tuned():
        return stock.conv(x, kernel, window, depthwise)
    # XLA convolves no faster in half precision, and Winograd's transforms need the digits.
    dtype, x, kernel = x.dtype, at_least_float32(x), at_least_float32(kernel)
    keeps_size = window.stride == 1 and window.padding == window.dilation
    if depthwise:
        y = cpu.depthwise_conv(x, kernel, window)
    elif window.size == 1 and window.padding == 0:
        x = x[:, :: window.stride, :: window.stride]
        halved = matmul_dtype is not None and jnp.dtype(matmul_dtype) == jnp.bfloat16
        if halved and min(kernel.shape[2:]) >= _BFLOAT16_CHANNELS:
            y = transformer.matmul(x.reshape(-1, x.shape[-1]), kernel[0, 0], jnp.bfloat16)
            y = y.reshape(*x.shape[:-1], -1)
        else:
            y = cpu.matmul(x, kernel[0, 0])
    elif x.shape[-1] == window.stride == window.dilation == 1:
        y = cpu.single_channel_conv(x, kernel, window.padding)
    elif window.stride == 1 and window.size**2 * kernel.shape[3] <= kernel.shape[2]:
        y = cpu.narrow_conv(x, kernel, window)
    elif window.size == 3 and keeps_size and _reaches(x, kernel, *_WINOGRAD_3X3):
        tile = 2 if x.size // x.shape[-1] <= _SMALL_TILE_MAX_CELLS else 4
        y = winograd.dilated_conv(x, kernel, window.dilation, tile)
    elif window == Window(5, padding=2) and _reaches(x, kernel, *_WINOGRAD_5X5):
        y = winograd.conv_5x5(x, kernel, tile=4)
    else:
        y = cpu.conv(x, kernel, window)
    return y.astype(dtype)


def conv_transpose(x: jax.Array, kernel: jax.Array, window: Window, extra: int = 0) -> jax.Array:
    """The transpose of `conv`: `x [N, H, W, C]`, `kernel [k, k, O, C]`.

    A side of n becomes `(n - 1) * stride - 2 * padding + k + extra`.
    """
    if not is_tuned():
        return stock.conv_transpose(x, kernel, window, extra)
    inner: cpu.Unstrided = cpu.patch_conv
    if window.size == 2 * window.stride and _reaches(x, kernel, *_WINOGRAD_TRANSPOSED):
        inner = functools.partial(winograd.conv, tile=3)
    y = cpu.conv_transpose(at_least_float32(x), at_least_float32(kernel), window, extra, inner)
    return y.astype(x.dtype)


def resample_axis(x: jax.Array, weights: np.ndarray, axis: int) -> jax.Array:
    """Resamples the rows (`axis` 1) or columns (2) of `x [N, H, W, C]` by `weights [new, old]`."""
    if is_tuned() and min(weights.shape) >= _LOOKUP_MIN_CELLS:
        return cpu.resample_axis(at_least_float32(x), weights, axis).astype(x.dtype)
    return stock.resample_axis(x, weights, axis)


def max_pool(x: jax.Array, size: int, stride: int, padding: int = 0) -> jax.Array:
    """Maximum over square windows of `x [N, H, W, C]`. In a tie the first gets the gradient."""
    window = Window(size, stride, padding)
    if is_portable():
        return stock.max_pool_channels_first(x, window)
    return (cpu if is_tuned() else stock).max_pool(x, window)


def top_k_indices(scores: jax.Array, count: int) -> jax.Array:
    """The indices of the `count` largest `scores [n]`, best first. In a tie the earlier wins."""
    if is_tuned() or _PORTABLE.get():
        return jax.lax.top_k(scores, count)[1]
    # For `top_k`, XLA gathers the whole batch's scores on every device. A sort stays on its own.
    return jnp.argsort(-scores)[:count]
