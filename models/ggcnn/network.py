"""The grasp network: from depth and colour images of any size to the four grasp maps."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from models.layers import repeat_edges
from models.layers.ops import at_least_float32

_PLANE_SAMPLES = 24  # Along each side.


class GraspMaps(NamedTuple):
    """Per-pixel grasp predictions, each `[N, H, W]`. The angle θ is anticlockwise on screen."""

    quality: jax.Array
    cos: jax.Array  # Of 2θ, since a grasp turned by 180 degrees is the same grasp.
    sin: jax.Array
    opening: jax.Array  # As a fraction of the maximum opening.


def above_table(depth: jax.Array) -> jax.Array:
    """`depth [N, H, W]` minus the plane that most of it lies in, found by medians."""
    down, across = (max(1, side // _PLANE_SAMPLES) for side in depth.shape[1:])
    grid = 1 / depth[:, ::down, ::across]  # A plane is linear in this, and curved in depth.

    def median(values: jax.Array) -> jax.Array:
        return jnp.median(values.reshape(len(values), -1), 1)[:, None, None]

    # Points far apart, since neighbours in a file of whole millimetres often differ by 0.
    rows, columns = (max(1, side // 3) for side in grid.shape[1:])
    y, x = jnp.ogrid[: depth.shape[1], : depth.shape[2]]
    slope = median(grid[:, rows:] - grid[:, :-rows]) / (rows * down) * y
    slope += median(grid[:, :, columns:] - grid[:, :, :-columns]) / (columns * across) * x
    table = slope + median(grid - slope[:, ::down, ::across])
    return depth - 1 / jnp.maximum(table, 1e-3)


class GraspNetwork(nn.Module):
    """Normalises its inputs, and pads them to a size that the body takes."""

    body: nn.Module
    remove_table: bool = False  # Subtract the table's plane, not the mean depth as published.
    depth_gain: float = 1.0
    dtype: DTypeLike = jnp.float32

    def __call__(self, inputs: dict[str, jax.Array]) -> GraspMaps:
        """From `depth [N, H, W]` in metres without holes, an RGB `image` in 0..255, or both."""
        channels = []
        if (depth := inputs.get("depth")) is not None:
            depth = depth.astype(jnp.promote_types(self.dtype, jnp.float32))
            level = above_table if self.remove_table else _centred
            channels.append(jnp.clip(self.depth_gain * level(depth), -1, 1)[..., None])
        if (image := inputs.get("image")) is not None:
            channels.append(_centred(image / 255))
        x = jnp.concatenate(channels, -1).astype(self.dtype)
        height, width = x.shape[1:3]
        for axis in (1, 2):
            x = repeat_edges(x, axis, 0, -x.shape[axis] % self.body.multiple)
        y = self.body(x)[:, :height, :width]
        return GraspMaps(*jnp.moveaxis(at_least_float32(y), -1, 0))


def _centred(x: jax.Array) -> jax.Array:
    return x - x.mean(tuple(range(1, x.ndim)), keepdims=True)
