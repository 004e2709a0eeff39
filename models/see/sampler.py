"""The spatial transformer: sampling crops from images, differentiably in the crops' matrices."""

import jax
import jax.numpy as jnp
import numpy as np

#: (u, v, 1) of a crop's top left, top right, bottom right and bottom left.
CORNERS = np.array([[-1, -1, 1], [1, -1, 1], [1, 1, 1], [-1, 1, 1]], np.float32)


def sample(images: jax.Array, crops: jax.Array, size: tuple[int, int]) -> jax.Array:
    """`images [N, H, W, C]` and `crops [N, T, 2, 3]` to `[N, T, *size, C]`.

    It is bilinear, with zeros outside the image.
    """
    n, height, width, channels = images.shape
    v, u = np.linspace(-1, 1, size[0])[:, None], np.linspace(-1, 1, size[1])

    def along(axis: int, side: int) -> tuple[jax.Array, jax.Array]:
        a, b, c = jnp.moveaxis(crops[:, :, axis, :, None, None], 2, 0)
        # Counted in the padded image, whose border of zeros stands for all that is outside.
        places = jnp.clip((a * u + b * v + c + 1) * (side - 1) / 2 + 1, 0, side + 1)
        first = jnp.minimum(jnp.floor(places), side)
        return first.astype(jnp.int32), (places - first)[..., None].astype(images.dtype)

    (left, right_share), (top, lower_share) = along(0, width), along(1, height)
    pixels = jnp.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0))).reshape(n, -1, channels)

    def row(y: jax.Array) -> jax.Array:
        take = jax.vmap(lambda image, at: image.at[at].get(mode="clip"))
        first, second = (take(pixels, y * (width + 2) + x) for x in (left, left + 1))
        return first + right_share * (second - first)

    upper = row(top)
    return upper + lower_share * (row(top + 1) - upper)


def corners(crops: jax.Array) -> jax.Array:
    """The corners `[..., 4, 2]` of `crops [..., 2, 3]`, as (x, y) in the order of `CORNERS`."""
    return (crops[..., None, :, :] * CORNERS[:, None]).sum(-1)


def drop_rotation(crops: jax.Array, keep: float, key: jax.Array | None) -> jax.Array:
    """Rotation dropout on `crops [N, T, 2, 3]`: one draw per region, shared by the batch.

    Rotation is kept with probability `keep`. Without a key (at test time) it is scaled by `keep`.
    """
    draws = (crops.shape[1], 1, 1)
    factor = keep if key is None else jax.random.bernoulli(key, float(keep), draws)
    return jnp.where(np.array([[0, 1, 0], [1, 0, 0]], bool), factor * crops, crops)
