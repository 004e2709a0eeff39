"""CenterNet's losses, each normalised over the whole batch."""

import jax
import jax.numpy as jnp

from models.centernet.network import CenterMaps
from models.centernet.targets import Targets


def focal_loss(
    logits: jax.Array, heatmap: jax.Array, ignored: jax.Array | None = None
) -> jax.Array:
    """The penalty-reduced focal loss per centre; the arrays are `[N, rows, columns, classes]`."""
    p = jnp.clip(jax.nn.sigmoid(logits), 1e-4, 1 - 1e-4)
    is_centre = heatmap == 1
    centres = (1 - p) ** 2 * jnp.log(p)
    others = (1 - heatmap) ** 4 * p**2 * jnp.log1p(-p)
    if ignored is not None:
        others = jnp.where(ignored, 0, others)
    return -jnp.where(is_centre, centres, others).sum() / jnp.maximum(is_centre.sum(), 1)


def losses(maps: CenterMaps, targets: Targets, l1_per_object: bool = False) -> dict[str, jax.Array]:
    """The unweighted `heatmap`, `size` and `offset` terms.

    The paper's code averages the L1 terms per coordinate. `l1_per_object` is the MindSpore
    flavour, which makes them twice as large.
    """
    count = targets.mask.sum() * (1 if l1_per_object else 2) + 1e-4

    def l1(predicted: jax.Array, target: jax.Array) -> jax.Array:
        cells = predicted.reshape(len(predicted), -1, 2)
        at_centres = jnp.take_along_axis(cells, targets.cell[..., None], axis=1)
        return (jnp.abs(at_centres - target) * targets.mask[..., None]).sum() / count

    return {
        "heatmap": focal_loss(maps.heatmap, targets.heatmap, targets.ignored),
        "size": l1(maps.size, targets.size),
        "offset": l1(maps.offset, targets.offset),
    }
