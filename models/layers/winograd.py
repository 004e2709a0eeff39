"""Convolution by Winograd's method: a 3x3 kernel takes 36 multiplications for 4x4 outputs, not 144.

Input tiles and the kernel are moved to a basis of points, where the convolution is one matmul per
point. The gradients run the same three linear maps transposed, and so share the saving.
"""

import jax
import jax.numpy as jnp
import numpy as np

_POINTS = np.array([0.0, 1, -1, 2, -2])  # And infinity. More would cost float32 too many digits.


def conv(x: jax.Array, kernel: jax.Array, padding: int, tile: int) -> jax.Array:
    """Unstrided convolution of `x [N, H, W, C]` with `kernel [k, k, C, O]`, in square tiles."""
    size = len(kernel)
    height, width = (side + 2 * padding - size + 1 for side in x.shape[1:3])
    rows, columns = -(-height // tile), -(-width // tile)
    of_input, of_kernel, of_output = _transforms(size, tile)
    tiles = _apply(of_input, _cut_tiles(x, padding, (rows, columns), tile, size - 1))
    weights = _apply(of_kernel, kernel.reshape(-1, *kernel.shape[2:]))
    y = _apply(of_output, tiles @ weights).reshape(tile, tile, len(x), rows, columns, -1)
    y = y.transpose(2, 3, 0, 4, 1, 5).reshape(len(x), rows * tile, columns * tile, -1)
    return y[:, :height, :width]


def dilated_conv(x: jax.Array, kernel: jax.Array, dilation: int, tile: int) -> jax.Array:
    """Size-keeping convolution of `x [N, H, W, C]` with `kernel [3, 3, C, O]`."""
    n, height, width, channels = x.shape
    d = dilation
    rows, columns = -(-height // d), -(-width // d)
    x = jnp.pad(x, ((0, 0), (0, rows * d - height), (0, columns * d - width), (0, 0)))
    # Cells that are `dilation` apart form an image of their own, with an ordinary convolution.
    x = x.reshape(n, rows, d, columns, d, channels).transpose(0, 2, 4, 1, 3, 5)
    y = conv(x.reshape(-1, rows, columns, channels), kernel, 1, tile)
    y = y.reshape(n, d, d, rows, columns, -1).transpose(0, 3, 1, 4, 2, 5)
    return y.reshape(n, rows * d, columns * d, -1)[:, :height, :width]


def conv_5x5(x: jax.Array, kernel: jax.Array, tile: int) -> jax.Array:
    """Size-keeping 5x5 convolution, computed as a 3x3 one after a 2x2 space-to-depth."""
    n, height, width, channels = x.shape
    rows, columns = -(-height // 2), -(-width // 2)
    x = jnp.pad(x, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)))
    x = x.reshape(n, rows, 2, columns, -1).swapaxes(2, 3).reshape(n, rows, columns, -1)
    moved = [jnp.pad(kernel, ((i, 1 - i), (j, 1 - j), (0, 0), (0, 0))) for i, j in np.ndindex(2, 2)]
    kernel = jnp.concatenate(moved, -1).reshape(3, 2, 3, 2 * channels, -1).swapaxes(1, 2)
    y = conv(x, kernel.reshape(3, 3, 4 * channels, -1), 1, tile)
    y = y.reshape(n, rows, columns, 2, -1).swapaxes(2, 3).reshape(n, 2 * rows, 2 * columns, -1)
    return y[:, :height, :width]


def _transforms(size: int, tile: int) -> list[np.ndarray]:
    """Winograd's input, kernel and output transforms, each for both axes at once."""
    points = _POINTS[: tile + size - 2]

    def values(terms: int) -> np.ndarray:
        """From a polynomial's coefficients to its values at the points."""
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    interpolation = np.linalg.inv(values(len(points) + 1)).T
    # This leaves whole numbers for the inputs, which round less.
    scale = np.append([np.prod(p - points[points != p]) for p in points], 1)[:, None]
    one_axis = np.rint(interpolation * scale), values(size) / scale, values(tile).T
    return [np.kron(matrix, matrix) for matrix in one_axis]


def _apply(matrix: np.ndarray, points: jax.Array) -> jax.Array:
    flat = jnp.asarray(matrix, points.dtype) @ points.reshape(len(points), -1)
    return flat.reshape(-1, *points.shape[1:])


def _cut_tiles(
    x: jax.Array, padding: int, counts: tuple[int, int], tile: int, overlap: int
) -> jax.Array:
    """`[N, H, W, C]` to `[(tile + overlap)**2, tiles, C]`."""
    n, height, width, channels = x.shape
    rows, columns = (count + 1 for count in counts)
    below, right = rows * tile - height - padding, columns * tile - width - padding
    x = jnp.pad(x, ((0, 0), (padding, below), (padding, right), (0, 0)))
    x = x.reshape(n, rows, tile, columns, tile, channels).transpose(2, 4, 0, 1, 3, 5)
    # Each block borrows columns, then rows, from the next. This compiles several times faster
    # than a strided slice for each point.
    x = jnp.concatenate([x[:, :, :, :, :-1], x[:, :overlap, :, :, 1:]], axis=1)
    x = jnp.concatenate([x[:, :, :, :-1], x[:overlap, :, :, 1:]], axis=0)
    return x.reshape((tile + overlap) ** 2, -1, channels)
