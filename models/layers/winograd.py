"""3x3 convolution by Winograd's F(4x4, 3x3): 36 multiplications for each 4x4 tile, not 144.

Input tiles and the kernel are moved to a 36-point basis, where the convolution is one matmul per
point. The gradients run the same three linear maps transposed, and so share the saving.
"""

import jax
import jax.numpy as jnp
import numpy as np


def _both_axes(rows: list[list[float]]) -> np.ndarray:
    return np.kron(rows, rows)


# The transforms for the interpolation points 0, 1, -1, 2, -2 and infinity.
_INPUT = _both_axes(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_KERNEL = _both_axes(
    [
        [1 / 4, 0, 0],
        [-1 / 6, -1 / 6, -1 / 6],
        [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6],
        [1 / 24, -1 / 12, 1 / 6],
        [0, 0, 1],
    ]
)
_OUTPUT = _both_axes(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)


def dilated_conv(x: jax.Array, kernel: jax.Array, dilation: int) -> jax.Array:
    """Size-keeping convolution of `x [N, H, W, C]` with `kernel [3, 3, C, O]`."""
    n, height, width, channels = x.shape
    d = dilation
    rows, columns = (-(-side // (4 * d)) * 4 for side in (height, width))
    x = jnp.pad(x, ((0, 0), (0, rows * d - height), (0, columns * d - width), (0, 0)))
    # Cells that are `dilation` apart form an image of their own, with an ordinary convolution.
    x = x.reshape(n, rows, d, columns, d, channels).transpose(0, 2, 4, 1, 3, 5)
    y = _conv(x.reshape(-1, rows, columns, channels), kernel)
    y = y.reshape(n, d, d, rows, columns, -1).transpose(0, 3, 1, 4, 2, 5)
    return y.reshape(n, rows * d, columns * d, -1)[:, :height, :width]


def _transform(matrix: np.ndarray, points: jax.Array) -> jax.Array:
    flat = jnp.asarray(matrix, points.dtype) @ points.reshape(len(points), -1)
    return flat.reshape(-1, *points.shape[1:])


def _cut_tiles(x: jax.Array) -> jax.Array:
    """`[N, H, W, C]` to overlapping 6x6 tiles `[36, tiles, C]`."""
    n, height, width, channels = x.shape
    x = jnp.pad(x, ((0, 0), (1, 3), (1, 3), (0, 0)))
    x = x.reshape(n, height // 4 + 1, 4, width // 4 + 1, 4, channels).transpose(2, 4, 0, 1, 3, 5)
    # Each 4x4 block borrows two columns, then two rows, from the next. This compiles several
    # times faster than 36 strided slices.
    x = jnp.concatenate([x[:, :, :, :, :-1], x[:, :2, :, :, 1:]], axis=1)
    x = jnp.concatenate([x[:, :, :, :-1], x[:2, :, :, 1:]], axis=0)
    return x.reshape(36, -1, channels)


def _conv(x: jax.Array, kernel: jax.Array) -> jax.Array:
    n, height, width, _ = x.shape
    tiles = _transform(_INPUT, _cut_tiles(x))
    weights = _transform(_KERNEL, kernel.reshape(9, *kernel.shape[2:]))
    y = _transform(_OUTPUT, tiles @ weights).reshape(4, 4, n, height // 4, width // 4, -1)
    return y.transpose(2, 3, 0, 4, 1, 5).reshape(n, height, width, -1)
