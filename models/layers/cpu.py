"""Equals of the operations in `stock`, written around the slow paths of XLA on CPU."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from models.layers import stock
from models.layers.stock import Window

Pair = tuple[jax.Array, jax.Array]
_NO_PAD = (0, 0, 0)


def _taps(x: jax.Array, window: Window, fill: float = 0.0) -> list[jax.Array]:
    """What each cell of the window sees as it slides: `size**2` maps, in row-major order."""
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


def _kernel_gradient(x: jax.Array, grad: jax.Array, window: Window) -> jax.Array:
    """XLA computes this as a convolution with an image-sized kernel, 2 to 100 times slower.

    Here it is one matmul. The window's rows come from shifting `x` and its columns from shifting
    `grad`, so each is copied `size` times, where cutting patches would copy `x` `size**2` times.
    """
    size, stride, padding, dilation = window
    (n, rows, columns, features), channels = grad.shape, x.shape[-1]
    left = padding if stride > 1 else 0
    width = -(-(x.shape[2] + left) // stride)
    x = jnp.pad(x, ((0, 0), (padding, padding), (left, width * stride - left - x.shape[2]), (0, 0)))
    # Columns that a stride steps over become further channels.
    x = x.reshape(n, -1, width, stride * channels).transpose(3, 0, 1, 2)
    span = (rows - 1) * stride + 1
    by_row = [
        lax.slice_in_dim(x, i * dilation, i * dilation + span, stride, 2) for i in range(size)
    ]
    places = [divmod(j * dilation - padding + left, stride) for j in range(size)]
    shifts = sorted({shift for shift, _ in places})
    by_column = [
        lax.pad(
            grad,
            jnp.zeros((), grad.dtype),
            [_NO_PAD, _NO_PAD, (s, width - columns - s, 0), _NO_PAD],
        )
        for s in shifts
    ]
    cells = n * rows * width
    products = jnp.concatenate(by_row).reshape(-1, cells) @ jnp.concatenate(by_column, -1).reshape(
        cells, -1
    )
    products = products.reshape(size, stride, channels, len(shifts), features)
    if stride == 1:
        return products[:, 0].swapaxes(1, 2)
    return jnp.stack([products[:, phase, :, shifts.index(shift)] for shift, phase in places], 1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def conv(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    return stock.conv(x, kernel, window)


def _conv_backward(window: Window, inputs: Pair, grad: jax.Array) -> Pair:
    x, kernel = inputs
    (x_grad,) = jax.linear_transpose(lambda x: stock.conv(x, kernel, window), x)(grad)
    return x_grad, _kernel_gradient(x, grad, window)


conv.defvjp(lambda x, kernel, window: (conv(x, kernel, window), (x, kernel)), _conv_backward)


def narrow_conv(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    """For too few outputs to fill a vector: all taps in one matmul, then shifted."""
    products = x @ jnp.moveaxis(kernel, 2, 0).reshape(x.shape[-1], -1)
    parts = jnp.split(products, window.size**2, -1)
    return functools.reduce(jnp.add, [_taps(part, window)[i] for i, part in enumerate(parts)])


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def conv_transpose(x: jax.Array, kernel: jax.Array, window: Window, extra: int) -> jax.Array:
    """One matmul for all the places within a stride, so that no inserted zero is multiplied."""
    size, stride, padding, _ = window
    taps, (features, channels) = -(-size // stride), kernel.shape[2:]
    spare = (0, taps * stride - size)
    kernel = jnp.pad(kernel, (spare, spare, (0, 0), (0, 0)))
    kernel = kernel.reshape(taps, stride, taps, stride, features, channels)[::-1, :, ::-1]
    kernel = kernel.transpose(0, 2, 5, 1, 3, 4).reshape(taps**2 * channels, -1)
    y = jnp.concatenate(_taps(x, Window(taps, padding=taps - 1)), -1) @ kernel
    n, rows, columns, _ = y.shape
    y = y.reshape(n, rows, columns, stride, -1).swapaxes(2, 3)
    y = y.reshape(n, rows * stride, columns * stride, features)
    ends = (-padding, extra - padding - spare[1], 0)
    return lax.pad(y, jnp.zeros((), y.dtype), [_NO_PAD, ends, ends, _NO_PAD])


def _conv_transpose_backward(window: Window, extra: int, inputs: Pair, grad: jax.Array) -> Pair:
    x, kernel = inputs
    return stock.conv(grad, kernel, window), _kernel_gradient(grad, x, window)


conv_transpose.defvjp(
    lambda x, kernel, *shape: (conv_transpose(x, kernel, *shape), (x, kernel)),
    _conv_transpose_backward,
)


def _spread(taps: list[jax.Array], window: Window, shape: tuple[int, ...]) -> jax.Array:
    """The transpose of `_taps`: adds each map back onto the cells of `shape` that it was cut from.

    Cells that are a stride apart are summed densely and then interleaved, because XLA is slow to
    pad between elements.
    """
    stride = window.stride
    rows, columns = (-(-side // stride) for side in shape[1:3])
    zero = jnp.zeros((), taps[0].dtype)
    phases = [
        [jnp.zeros((shape[0], rows, columns, shape[3]), zero.dtype)] * stride for _ in range(stride)
    ]
    for index, tap in enumerate(taps):
        top, row = divmod(index // window.size * window.dilation - window.padding, stride)
        left, column = divmod(index % window.size * window.dilation - window.padding, stride)
        down, across = (top, rows - tap.shape[1] - top, 0), (left, columns - tap.shape[2] - left, 0)
        phases[row][column] += lax.pad(tap, zero, [(0, 0, 0), down, across, (0, 0, 0)])
    woven = jnp.stack([jnp.stack(row, axis=3) for row in phases], axis=2)
    return woven.reshape(shape[0], rows * stride, columns * stride, -1)[:, : shape[1], : shape[2]]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def depthwise_conv(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    weights = kernel.reshape(-1, kernel.shape[-1])
    products = [tap * weight for tap, weight in zip(_taps(x, window), weights, strict=True)]
    return functools.reduce(jnp.add, products)


def _depthwise_backward(window: Window, inputs: Pair, grad: jax.Array) -> Pair:
    x, kernel = inputs
    x_grad = _spread([grad * weight for weight in kernel.reshape(-1, x.shape[-1])], window, x.shape)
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
    winner = jnp.zeros(y.shape, jnp.int32)
    for index, tap in enumerate(others, start=1):
        winner, y = jnp.where(tap > y, index, winner), jnp.maximum(y, tap)
    return y, winner


def _max_pool_backward(
    window: Window, shape: tuple[int, ...], winner: jax.Array, grad: jax.Array
) -> tuple[jax.Array]:
    taps = [jnp.where(winner == index, grad, 0) for index in range(window.size**2)]
    return (_spread(taps, window, shape),)


_max_pool.defvjp(_max_pool_forward, _max_pool_backward)
