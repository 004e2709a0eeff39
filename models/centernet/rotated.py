"""CenterNet for rotated boxes: the dense head, its targets and its loss.

An angle jumps where it wraps around, and a square has no longer side. So each cell predicts a code
`[7]` that depends only on which pixels the rectangle covers, and smoothly: the centre (x, y), the
log of the root of its area, half the log of its aspect ratio times (cos, sin) of twice the angle,
and (cos, sin) of four times the angle, which tell a square's. Codes can be averaged.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from models import rotated_boxes
from models.centernet import distances
from models.centernet.distances import BoxMaps, BoxTargets
from models.centernet.loss import focal_loss
from models.layers import Conv, ConvNorm
from models.layers.ops import at_least_float32

_MIN_SIGMA = 0.5  # In cells.
_MIN_SIDE, _MAX_LOG = 0.5, 6  # In pixels, and of a predicted side or aspect ratio.
_LONG_WEIGHT = 4  # Of the angle that a long box's aspect tells, against the square's.


def encode(rectangles: jax.Array) -> jax.Array:
    """The codes `[..., 7]` of `rectangles [..., 5]`."""
    x, y, width, height, angle = jnp.unstack(rectangles, axis=-1)
    width, height = (jnp.log(jnp.maximum(side, _MIN_SIDE)) for side in (width, height))
    stretch = [(width - height) / 2 * f(2 * angle) for f in (jnp.cos, jnp.sin)]
    return jnp.stack(
        [x, y, (width + height) / 2, *stretch, jnp.cos(4 * angle), jnp.sin(4 * angle)], -1
    )


def rectangles_of(codes: jax.Array) -> jax.Array:
    """The rectangles `[..., 5]` of `codes [..., 7]`, with angles within 45 degrees of 0."""
    x, y, size, a, b, cos, sin = jnp.unstack(codes, axis=-1)
    angle = jnp.arctan2(sin + _LONG_WEIGHT * 2 * a * b, cos + _LONG_WEIGHT * (a * a - b * b)) / 4
    stretch = jnp.clip(a * jnp.cos(2 * angle) + b * jnp.sin(2 * angle), -_MAX_LOG, _MAX_LOG)
    return jnp.stack([x, y, jnp.exp(size + stretch), jnp.exp(size - stretch), angle], -1)


def iou_of_codes(first: jax.Array, second: jax.Array) -> jax.Array:
    return rotated_boxes.iou(rectangles_of(first), rectangles_of(second))


class RotatedHead(nn.Module):
    """A neck's map `[N, rows, columns, C]` to `BoxMaps` whose `boxes` are codes.

    Attributes:
        size_prior: The typical side of a box in pixels, which the predictions start from.
    """

    num_classes: int
    stride: int
    width: int
    size_prior: float

    @nn.compact
    def __call__(self, x: jax.Array) -> BoxMaps:
        what, where = jnp.split(ConvNorm(2 * self.width, name="hidden")(x), 2, -1)
        small, rare = nn.initializers.normal(0.01), nn.initializers.constant(-4.0)
        heatmap = Conv(self.num_classes, 1, kernel_init=small, bias_init=rare, name="heatmap")(what)
        raw = at_least_float32(Conv(8, 1, kernel_init=small, name="box")(where))
        size = jnp.clip(raw[..., 2:3], -_MAX_LOG, _MAX_LOG) + jnp.log(self.size_prior + 1)
        centres = distances.cell_centres(x.shape[1], x.shape[2], self.stride)
        centres += raw[..., :2] * jax.lax.stop_gradient(jnp.exp(size)) / 2
        shape = raw[..., 3:7] + jnp.array(
            [0, 0, 1, 0], raw.dtype
        )  # It starts as an upright square.
        codes = jnp.concatenate([centres, size, shape], -1)
        return BoxMaps(at_least_float32(heatmap), codes, raw[..., 7])


def make_targets(
    rectangles: jax.Array, labels: jax.Array, crowd: jax.Array, shape: tuple[int, ...], stride: int
) -> BoxTargets:
    """As `distances.make_targets`, for `rectangles [N, K, 5]`. Its `boxes` are those."""
    rows, columns, classes = shape
    cell_x, cell_y = jnp.unstack(distances.cell_centres(rows, columns, stride), axis=-1)

    def of_image(rectangles: jax.Array, labels: jax.Array, crowd: jax.Array) -> BoxTargets:
        x, y, width, height, angle = rectangles.T[:, :, None, None]
        along, across = rotated_boxes.turned(cell_x - x, cell_y - y, -angle)
        sigmas = (
            jnp.maximum(distances.SIGMA * side, _MIN_SIGMA * stride) for side in (width, height)
        )
        spread = sum((d / sigma) ** 2 for d, sigma in zip((along, across), sigmas, strict=True))
        is_centre = (cell_x // stride == x // stride) & (cell_y // stride == y // stride)
        heat = jnp.where(is_centre, 1, jnp.minimum(jnp.exp(-spread / 2), 0.999))
        inside = (2 * jnp.abs(along) < width + stride) & (2 * jnp.abs(across) < height + stride)
        used = width * height > 0
        return distances.assigned(
            heat * used, (inside | is_centre) & used, rectangles, labels, crowd, classes
        )

    return jax.vmap(of_image)(rectangles, labels, crowd)


def losses(maps: BoxMaps, targets: BoxTargets) -> dict[str, jax.Array]:
    """The unweighted `heatmap`, `overlap`, `code` and `iou` terms, each per object of the batch."""
    weights, codes = targets.weights / jnp.maximum(targets.weights.sum(), 1), encode(targets.boxes)
    iou, errors = (
        rotated_boxes.iou(rectangles_of(maps.boxes), targets.boxes),
        jnp.abs(maps.boxes - codes),
    )
    # IoU alone has no gradient for boxes that do not touch, nor for a box that is turned across.
    l1 = errors[..., :2].sum(-1) / jnp.exp(codes[..., 2]) + errors[..., 2:5].sum(-1)
    l1 += errors[..., 5:].sum(-1) / 4
    quality = optax.sigmoid_binary_cross_entropy(maps.iou, jax.lax.stop_gradient(iou))
    return {
        "heatmap": focal_loss(maps.heatmap, targets.heatmap, targets.ignored),
        "overlap": (weights * (1 - iou)).sum(),
        "code": (weights * l1).sum(),
        "iou": (weights * quality).sum(),
    }


def mirrored(codes: jax.Array, width: int) -> jax.Array:
    """The `codes [..., 7]` in the left-right mirror of an image `width` pixels wide."""
    return codes * jnp.array([-1, 1, 1, 1, -1, 1, -1]) + jnp.array([width, 0, 0, 0, 0, 0, 0])


def with_mirror(maps: BoxMaps, other: BoxMaps, width: int) -> BoxMaps:
    """The flip test: the mean with the maps of the mirror image, which is `width` pixels wide."""
    heatmap, codes, quality = (x[:, :, ::-1] for x in other)
    codes = mirrored(codes, width)
    return BoxMaps((maps.heatmap + heatmap) / 2, (maps.boxes + codes) / 2, (maps.iou + quality) / 2)
