"""Faster CPU equivalents of the operations in `stock`, which avoid XLA's slow paths."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from models.layers import stock
from models.layers.stock import Window

Pair = tuple[jax.Array, jax.Array]
#: A convolution of an input, a kernel and a padding.
Unstrided = Callable[[jax.Array, jax.Array, int], jax.Array]
_NO_PAD = (0, 0, 0)
_FEW_CHANNELS = 4  # Up to this, a matmul of patches beats XLA's convolution.
_NEIGHBOURS = 4  # Outputs that share a patch in `single_channel_conv`.


def _taps(x: jax.Array, window: Window, fill: float = 0.0) -> list[jax.Array]:
    """The input under each kernel position (tap): `size**2` shifted maps, in row-major order."""
    rows, columns = ((window.positions(side) - 1) * window.stride + 1 for side in x.shape[1:3])
    border = (window.padding,) * 2
    x = jnp.pad(x, ((0, 0), border, border, (0, 0)), constant_values=fill)
    starts = range(0, window.size * window.dilation, window.dilation)
    strides = (1, window.stride, window.stride, 1)
    return [
        lax.slice(x, (0, i, j, 0), (len(x), i + rows, j + columns, x.shape[3]), strides)
        for i in starts
        for j in starts
    ]


def _shifted(x: jax.Array, window: Window, axis: int) -> jax.Array:
    """As `_taps`, along one axis, and with the `size` maps side by side in the channels."""
    span = (window.positions(x.shape[axis]) - 1) * window.stride + 1
    x = jnp.pad(x, [(window.padding if index == axis else 0,) * 2 for index in range(4)])
    starts = range(0, window.size * window.dilation, window.dilation)
    taps = [lax.slice_in_dim(x, i, i + span, window.stride, axis) for i in starts]
    return jnp.concatenate(taps, -1)


def _patches(x: jax.Array, window: Window) -> jax.Array:
    """im2col: `[N, rows, columns, size * size * C]`, ordered like a kernel's first three axes."""
    return _shifted(_shifted(x, window, 2), window, 1)


def matmul(x: jax.Array, matrix: jax.Array) -> jax.Array:
    """`x @ matrix`. With the cells along one axis, XLA transposes nothing for the gradient."""
    return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], -1)


def _summed_products(x: jax.Array, y: jax.Array) -> jax.Array:
    """The outer product `[channels of x, channels of y]`, summed over batch and positions."""
    return x.reshape(-1, x.shape[-1]).T @ y.reshape(-1, y.shape[-1])


def _kernel_gradient(x: jax.Array, grad: jax.Array, window: Window) -> jax.Array:
    """A convolution's kernel gradient. XLA's, with an image-sized kernel, is 2-100 times slower.

    Here it is one matmul. The window's rows come from shifting `x` and its columns from shifting
    `grad`, so each is copied `size` times, where patches copy `x` `size**2` times. A stride or few
    channels make the patches the smaller copy.
    """
    size, stride, padding, dilation = window
    channels, features = x.shape[-1], grad.shape[-1]
    if stride > 1 or channels <= _FEW_CHANNELS:
        return _summed_products(_patches(x, window), grad).reshape(size, size, channels, features)
    starts = range(-padding, size * dilation - padding, dilation)
    spare, zero = x.shape[2] - grad.shape[2], jnp.zeros((), grad.dtype)
    pads = ([_NO_PAD, _NO_PAD, (s, spare - s, 0), _NO_PAD] for s in starts)
    by_column = [lax.pad(grad, zero, pad) for pad in pads]
    products = _summed_products(_shifted(x, window, 1), jnp.concatenate(by_column, -1))
    return products.reshape(size, channels, size, features).swapaxes(1, 2)


def _by_patches(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    return matmul(_patches(x, window), kernel.reshape(-1, kernel.shape[-1]))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def conv(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    if x.shape[-1] <= _FEW_CHANNELS:
        return _by_patches(x, kernel, window)
    return stock.conv(x, kernel, window)


def _conv_backward(window: Window, inputs: Pair, grad: jax.Array) -> Pair:
    x, kernel = inputs
    if window.stride > 1:
        patches = matmul(grad, kernel.reshape(-1, kernel.shape[-1]).T)
        x_grad = _spread(jnp.split(patches, window.size**2, -1), window, x.shape)
    else:
        (x_grad,) = jax.linear_transpose(lambda x: stock.conv(x, kernel, window), x)(grad)
    return x_grad, _kernel_gradient(x, grad, window)


conv.defvjp(lambda x, kernel, window: (conv(x, kernel, window), (x, kernel)), _conv_backward)


def single_channel_conv(x: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    """Unstrided convolution of a one-channel input. Neighbouring outputs share an im2col patch."""
    (n, _, width, _), size, features = x.shape, len(kernel), kernel.shape[-1]
    columns = Window(size, padding=padding).positions(width)
    groups, taps = -(-columns // _NEIGHBOURS), -(-(size - 1) // _NEIGHBOURS) + 1
    right = (groups + taps - 1) * _NEIGHBOURS - width - padding
    x = jnp.pad(x, ((0, 0), (padding, padding), (padding, right), (0, 0)))
    x = _shifted(x.reshape(*x.shape[:2], -1, _NEIGHBOURS), Window(taps), 2)
    spare = taps * _NEIGHBOURS - size
    moved = [jnp.pad(kernel, ((0, 0), (j, spare - j), (0, 0), (0, 0))) for j in range(_NEIGHBOURS)]
    matrix = jnp.concatenate(moved, 2).reshape(-1, _NEIGHBOURS * features)
    y = matmul(_shifted(x, Window(size), 1), matrix)
    return y.reshape(n, y.shape[1], -1, features)[:, :, :columns]


def narrow_conv(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    """Convolution to very few channels: one matmul for all taps, then a sum of shifted maps."""
    products = matmul(x, jnp.moveaxis(kernel, 2, 0).reshape(x.shape[-1], -1))
    parts = jnp.split(products, window.size**2, -1)
    return functools.reduce(jnp.add, [_taps(part, window)[i] for i, part in enumerate(parts)])


def patch_conv(x: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    return _by_patches(x, kernel, Window(len(kernel), padding=padding))


def conv_transpose(
    x: jax.Array, kernel: jax.Array, window: Window, extra: int, inner: Unstrided
) -> jax.Array:
    """Transposed convolution as one sub-pixel `inner` convolution, with no zeros inserted."""
    size, stride, padding, _ = window
    taps, (features, channels) = -(-size // stride), kernel.shape[2:]
    spare = (0, taps * stride - size)
    kernel = jnp.pad(kernel, (spare, spare, (0, 0), (0, 0)))
    kernel = kernel.reshape(taps, stride, taps, stride, features, channels)[::-1, :, ::-1]
    kernel = kernel.transpose(0, 2, 5, 1, 3, 4).reshape(taps, taps, channels, -1)
    y = inner(x, kernel, taps - 1)
    n, rows, columns, _ = y.shape
    y = y.reshape(n, rows, columns, stride, -1).swapaxes(2, 3)
    y = y.reshape(n, rows * stride, columns * stride, features)
    ends = (-padding, extra - padding - spare[1], 0)
    return lax.pad(y, jnp.zeros((), y.dtype), [_NO_PAD, ends, ends, _NO_PAD])


def resample_axis(x: jax.Array, weights: np.ndarray, axis: int) -> jax.Array:
    """`stock.resample_axis` for sparse `weights`, by gathering the inputs with non-zero weight."""

    def by_lookups(weights: np.ndarray, x: jax.Array) -> jax.Array:
        cells = np.argsort(weights == 0, 1, kind="stable")[:, : np.count_nonzero(weights, 1).max()]
        shares = np.take_along_axis(weights, cells, 1).astype(x.dtype)
        terms = [
            x.take(cell, axis, mode="clip") * share.reshape(-1, *[1] * (x.ndim - 1 - axis))
            for cell, share in zip(cells.T.astype(np.int32), shares.T, strict=True)
        ]
        return functools.reduce(jnp.add, terms)

    mixed = jax.custom_vjp(functools.partial(by_lookups, weights))
    mixed.defvjp(lambda x: (mixed(x), None), lambda _, grad: (by_lookups(weights.T, grad),))
    return mixed(x)


def _spread(taps: list[jax.Array], window: Window, shape: tuple[int, ...]) -> jax.Array:
    """The transpose of `_taps`: adds each map back onto the cells of `shape` that it was cut from.

    Cells that are a stride apart are summed densely and then merged, because XLA is slow to
    pad between elements.
    """
    stride = window.stride
    rows, columns = (-(-side // stride) for side in shape[1:3])
    zero = jnp.zeros((), taps[0].dtype)
    blank = jnp.zeros((shape[0], rows, columns, shape[3]), zero.dtype)
    phases = [[blank] * stride for _ in range(stride)]
    for index, tap in enumerate(taps):
        top, row = divmod(index // window.size * window.dilation - window.padding, stride)
        left, column = divmod(index % window.size * window.dilation - window.padding, stride)
        down, across = (top, rows - tap.shape[1] - top, 0), (left, columns - tap.shape[2] - left, 0)
        phases[row][column] += lax.pad(tap, zero, [(0, 0, 0), down, across, (0, 0, 0)])
    merged = jnp.stack([jnp.stack(row, axis=3) for row in phases], axis=2)
    return merged.reshape(shape[0], rows * stride, columns * stride, -1)[:, : shape[1], : shape[2]]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def depthwise_conv(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    weights = kernel.reshape(-1, kernel.shape[-1])
    products = [tap * weight for tap, weight in zip(_taps(x, window), weights, strict=True)]
    return functools.reduce(jnp.add, products)


def _depthwise_backward(window: Window, inputs: Pair, grad: jax.Array) -> Pair:
    x, kernel = inputs
    border = window.dilation * (window.size - 1) - window.padding
    if window.stride == 1 and border >= 0:
        x_grad = depthwise_conv(grad, kernel[::-1, ::-1], window._replace(padding=border))
    else:
        x_grad = _spread([grad * row for row in kernel.reshape(-1, x.shape[-1])], window, x.shape)
    kernel_grad = jnp.stack([(tap * grad).sum((0, 1, 2)) for tap in _taps(x, window)])
    return x_grad, kernel_grad.reshape(kernel.shape)


depthwise_conv.defvjp(
    lambda x, kernel, window: (depthwise_conv(x, kernel, window), (x, kernel)), _depthwise_backward
)


def max_pool(x: jax.Array, window: Window) -> jax.Array:
    return _max_pool(x, window, x.shape)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _max_pool(x: jax.Array, window: Window, shape: tuple[int, ...]) -> jax.Array:
    return functools.reduce(jnp.maximum, _taps(x, window, -jnp.inf))


def _max_pool_forward(x: jax.Array, window: Window, shape: tuple[int, ...]) -> Pair:
    y, *others = _taps(x, window, -jnp.inf)
    argmax = jnp.zeros(y.shape, jnp.int32)
    for index, tap in enumerate(others, start=1):
        argmax, y = jnp.where(tap > y, index, argmax), jnp.maximum(y, tap)
    return y, argmax


def _max_pool_backward(
    window: Window, shape: tuple[int, ...], argmax: jax.Array, grad: jax.Array
) -> tuple[jax.Array]:
    taps = [jnp.where(argmax == index, grad, 0) for index in range(window.size**2)]
    return (_spread(taps, window, shape),)


_max_pool.defvjp(_max_pool_forward, _max_pool_backward)
