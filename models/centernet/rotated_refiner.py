"""A second pass that moves and tilts each side of a rotated box, from the features around it."""

import operator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from models import rotated_boxes
from models.centernet.refiner import JitteredBoxes, Refined
from models.layers.ops import at_least_float32

_GRID, _MARGIN = 12, 2  # Samples along each side of a RoI, and those beyond each end of its box.


def _sampled(x: jax.Array, across: jax.Array, down: jax.Array) -> jax.Array:
    """`x [N, H, W, C]` at the places `[N, ...]` in cells, bilinearly: `[N, ..., C]`."""
    n, height, width, channels = x.shape

    def taps(places: jax.Array, length: int) -> list[tuple[jax.Array, jax.Array]]:
        places = jnp.clip(places - 0.5, 0, length - 1)
        low = jnp.floor(places)
        return [(low, 1 - (places - low)), (jnp.minimum(low + 1, length - 1), places - low)]

    flat, values = x.reshape(n, -1, channels), jnp.zeros((*across.shape, channels), x.dtype)
    for row, row_weight in taps(down, height):
        for column, column_weight in taps(across, width):
            cells = row.astype(int) * width + column.astype(int)
            values += (row_weight * column_weight)[..., None] * jax.vmap(operator.getitem)(
                flat, cells
            )
    return values


class RotatedRefiner(nn.Module):
    """Standardised images, a neck's map and `rectangles [N, R, 5]` to `Refined` rectangles.

    As in `BoxRefiner`, the four sides share their weights. Each reads two profiles, one along
    either half of its length, whose difference tells its tilt.
    """

    stride: int
    width: int = 32
    hidden: int = 128

    @nn.compact
    def __call__(self, images: jax.Array, x: jax.Array, rectangles: jax.Array) -> Refined:
        def dense(x: jax.Array, features: int, name: str, **options: Any) -> jax.Array:
            layer = nn.Dense(features, precision="highest", name=name, **options)
            return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], features)

        centre_x, centre_y, width, height, angle = jnp.unstack(
            rectangles[:, :, None, None], axis=-1
        )
        steps = (jnp.arange(_GRID) - (_GRID - 1) / 2) / (_GRID - 2 * _MARGIN)
        reach_x, reach_y = (
            width + self.stride,
            height + self.stride,
        )  # A thin box needs context too.
        across, down = rotated_boxes.turned(steps * reach_x, steps[:, None] * reach_y, angle)
        across, down = across + centre_x, down + centre_y
        x = nn.LayerNorm(name="norm1")(dense(at_least_float32(x), self.width, "reduce"))
        x = _sampled(x, across / self.stride, down / self.stride)
        x += dense(_sampled(at_least_float32(images), across, down), self.width, "pixels")

        middle = slice(_GRID // 3, -_GRID // 3)
        pairs = jnp.concatenate([x, x * x[:, :, middle, middle].mean((2, 3), keepdims=True)], -1)
        x = nn.relu(dense(pairs, self.width, "mix"))
        x = (squared := x * x) * squared
        # The left, top, right and bottom side, each turned to the left.
        sides = jnp.stack([jnp.rot90(x, turns, (2, 3)) for turns in range(4)], 2)
        sides = sides[:, :, :, _MARGIN:-_MARGIN, : 2 * _GRID // 3]
        profiles = sides.reshape(*sides.shape[:3], 2, -1, *sides.shape[4:]).mean(4)
        profiles = (profiles + 1e-4) ** 0.25
        profiles -= profiles.mean((3, 4), keepdims=True)

        x = dense(profiles.reshape(*profiles.shape[:3], -1), self.hidden, "hidden")
        x = dense(
            nn.relu(nn.LayerNorm(name="norm2")(x)), 3, "sides", kernel_init=nn.initializers.zeros
        )
        reach = jnp.tile(rectangles[..., 2:4] + self.stride, 2)
        inwards = 0.1 * x[..., 0] * reach
        shift = (inwards[..., :2] - inwards[..., 2:]) / 2
        shift = jnp.stack(
            rotated_boxes.turned(shift[..., 0], shift[..., 1], rectangles[..., 4]), -1
        )
        sizes = jnp.maximum(rectangles[..., 2:4] - inwards[..., :2] - inwards[..., 2:], 0.1)
        # The longer sides tell the angle best.
        tilt = 0.4 * (x[..., 1] * reach[..., ::-1]).sum(-1) / reach.sum(-1)
        moved = [rectangles[..., :2] + shift, sizes, (rectangles[..., 4] + tilt)[..., None]]
        return Refined(jnp.concatenate(moved, -1), x[..., 2].mean(-1))


def jittered_proposals(
    rectangles: jax.Array, crowd: jax.Array, key: jax.Array, count: int = 8
) -> JitteredBoxes:
    """`count` noisy copies per image of the labelled `rectangles [N, K, 5]`. Padding is zero."""
    usable = (rectangles[..., 2] > 0) & ~crowd
    pick, noise, strength = jax.random.split(key, 3)
    shape = (len(rectangles), count)
    index = jax.random.categorical(pick, jnp.where(usable, 0, -1e9)[:, None], shape=shape)
    targets = jnp.take_along_axis(rectangles, index[..., None], 1)
    spread = jax.random.uniform(strength, (*shape, 1), minval=0.03, maxval=0.2)
    along, across, wider, taller, tilt = jnp.unstack(
        spread * jax.random.normal(noise, targets.shape), axis=-1
    )
    x, y, width, height, angle = jnp.unstack(targets, axis=-1)
    dx, dy = rotated_boxes.turned(0.6 * along * width, 0.6 * across * height, angle)
    moved = (
        x + dx,
        y + dy,
        width * jnp.exp(1.3 * wider),
        height * jnp.exp(1.3 * taller),
        angle + 1.2 * tilt,
    )
    return JitteredBoxes(jnp.stack(moved, -1), targets, jnp.take_along_axis(usable, index, 1))
