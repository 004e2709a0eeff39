"""CenterNet with distances to a box's sides: the head, its targets, loss and decoding.

Elliptical Gaussians and dense GIoU regression follow TTFNet (Liu et al., 2020). Boxes are
(x0, y0, x1, y1) in input pixels, and `stride` is input pixels per cell.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from models.boxes import generalised_iou, iou
from models.centernet.boxes import SAME_OBJECT, Overlap, Peaks, fast_nms, mirror_boxes
from models.centernet.loss import focal_loss
from models.layers import Conv, ConvNorm, max_pool
from models.layers.ops import at_least_float32

SIGMA = 0.09  # As a share of the box's side.
_MIN_SIGMA = 0.4  # In cells.
_MIN_HEAT = 0.01  # Cells with less do not regress the box.
_VOTE_RADIUS = 2  # In cells.


class BoxMaps(NamedTuple):
    """Dense predictions in float32."""

    heatmap: jax.Array  # [N, rows, columns, classes] logits.
    boxes: jax.Array  # [N, rows, columns, 4]: the box that each cell predicts.
    iou: jax.Array  # [N, rows, columns]: logit of that box's IoU with its object.


class BoxTargets(NamedTuple):
    """What each cell should predict."""

    heatmap: jax.Array  # [N, rows, columns, classes], exactly 1 at each centre.
    boxes: jax.Array  # [N, rows, columns, 4]: the box of the object that owns the cell.
    weights: jax.Array  # [N, rows, columns]; each object's cells sum to 1, the background's are 0.
    ignored: jax.Array  # Like the heatmap: cells in a crowd, which are no background.


def cell_centres(rows: int, columns: int, stride: int) -> jax.Array:
    """`[rows, columns, 2]` as (x, y) in pixels."""
    return (jnp.stack(jnp.meshgrid(jnp.arange(columns), jnp.arange(rows)), -1) + 0.5) * stride


class BoxHead(nn.Module):
    """A neck's map `[N, rows, columns, C]` to `BoxMaps`.

    Attributes:
        size_prior: The typical side of a box in pixels, which the predictions start from.
    """

    num_classes: int
    stride: int = 8
    width: int = 48
    size_prior: float = 32.0

    @nn.compact
    def __call__(self, x: jax.Array) -> BoxMaps:
        # Without the norm, most of these units die in the first steps of a short, fast run.
        what, where = jnp.split(ConvNorm(2 * self.width, name="hidden")(x), 2, -1)
        small, rare = nn.initializers.normal(0.01), nn.initializers.constant(-4.0)
        heatmap = Conv(self.num_classes, 1, kernel_init=small, bias_init=rare, name="heatmap")(what)
        raw = at_least_float32(Conv(5, 1, kernel_init=small, name="box")(where))
        # Distances reach down to minus half a cell, as a thin box can miss its cell's centre.
        sides = (jnp.exp(jnp.minimum(raw[..., :4], 8)) * (self.size_prior + self.stride)) / 2
        sides -= self.stride / 2
        centres = cell_centres(x.shape[1], x.shape[2], self.stride)
        first, second = centres - sides[..., :2], centres + sides[..., 2:]
        boxes = jnp.concatenate([jnp.minimum(first, second), jnp.maximum(first, second)], -1)
        return BoxMaps(at_least_float32(heatmap), boxes, raw[..., 4])


def make_targets(
    boxes: jax.Array, labels: jax.Array, crowd: jax.Array, shape: tuple[int, ...], stride: int
) -> BoxTargets:
    """Builds the targets of a batch.

    Args:
        boxes: `[N, K, 4]`, which are clipped to the map here. Padding has no area.
        labels: `[N, K]` classes from 0.
        crowd: `[N, K]` marks boxes that are neither object nor background.
        shape: (rows, columns, classes) of the heatmap.
        stride: Input pixels per cell.
    """
    rows, columns, classes = shape

    def of_image(boxes: jax.Array, labels: jax.Array, crowd: jax.Array) -> BoxTargets:
        boxes = jnp.clip(boxes, 0, jnp.array([columns, rows] * 2) * stride)

        def profile(axis: int, length: int) -> tuple[jax.Array, jax.Array]:
            low, high = boxes[:, axis, None] / stride, boxes[:, axis + 2, None] / stride
            cells, sigma = jnp.arange(length), jnp.maximum(SIGMA * (high - low), _MIN_SIGMA)
            distance = cells - jnp.floor((low + high) / 2)
            inside = (cells + 1 > low) & (cells < high) & (high > low)
            return jnp.exp(-0.5 * (distance / sigma) ** 2) * (high > low), inside

        (down, in_rows), (across, in_columns) = profile(1, rows), profile(0, columns)
        heat, inside = down[:, :, None] * across[:, None], in_rows[:, :, None] & in_columns[:, None]
        return assigned(heat, inside, boxes, labels, crowd, classes)

    return jax.vmap(of_image)(boxes, labels, crowd)


def assigned(
    heat: jax.Array,
    inside: jax.Array,
    boxes: jax.Array,
    labels: jax.Array,
    crowd: jax.Array,
    classes: int,
) -> BoxTargets:
    """One image's targets, from each object's Gaussian `heat` and `inside [K, rows, columns]`."""

    def by_class(values: jax.Array) -> jax.Array:
        empty = jnp.zeros((classes, *values.shape[1:]), values.dtype)
        return empty.at[labels].max(values).transpose(1, 2, 0)

    heat *= ~crowd[:, None, None]
    claims = jnp.where(inside & (heat > _MIN_HEAT), heat, 0)
    owner, weights = claims.argmax(0), claims.max(0)
    totals = jnp.zeros(len(boxes)).at[owner].add(weights)
    weights /= jnp.maximum(totals[owner], _MIN_HEAT)
    ignored = by_class(inside & crowd[:, None, None])
    return BoxTargets(by_class(heat), boxes[owner], weights, ignored)


def losses(maps: BoxMaps, targets: BoxTargets) -> dict[str, jax.Array]:
    """The unweighted `heatmap`, `giou` and `iou` terms, each per object of the batch."""
    weights = targets.weights / jnp.maximum(targets.weights.sum(), 1)
    giou = generalised_iou(maps.boxes, targets.boxes)
    true_iou = jax.lax.stop_gradient(iou(maps.boxes, targets.boxes))
    quality = optax.sigmoid_binary_cross_entropy(maps.iou, true_iou)
    return {
        "heatmap": focal_loss(maps.heatmap, targets.heatmap, targets.ignored),
        "giou": (weights * (1 - giou)).sum(),
        "iou": (weights * quality).sum(),
    }


def decode(maps: BoxMaps, k: int, overlap: Overlap = iou, same: float = SAME_OBJECT) -> Peaks:
    """The `k` best peaks of each image, scored by heat times predicted IoU, without duplicates.

    A peak's box is the mean of the boxes around it that agree with its own, weighted by their
    scores (box voting). Boxes whose `overlap` is over `same` are of one object.
    """
    n, rows, columns, classes = maps.heatmap.shape
    heat = jax.nn.sigmoid(maps.heatmap) * jax.nn.sigmoid(maps.iou)[..., None]
    peaks = jnp.where(heat == max_pool(heat, size=3, stride=1, padding=1), heat, 0).reshape(n, -1)
    scores, index = jax.lax.top_k(peaks, min(k, peaks.shape[1]))
    cell, labels = jnp.divmod(index, classes)

    def boxes_at(cells: jax.Array) -> jax.Array:
        boxes = maps.boxes.reshape(n, rows * columns, -1)
        return jnp.take_along_axis(boxes, cells.reshape(n, -1, 1), 1).reshape(*cells.shape, -1)

    steps = jnp.arange(-_VOTE_RADIUS, _VOTE_RADIUS + 1)
    row = jnp.clip(cell[..., None] // columns + steps, 0, rows - 1)
    column = jnp.clip(cell[..., None] % columns + steps, 0, columns - 1)
    near = (row[..., None] * columns + column[..., None, :]).reshape(*cell.shape, -1)
    boxes, voters = boxes_at(cell), boxes_at(near)
    slots = (near * classes + labels[..., None]).reshape(n, -1)
    votes = jnp.take_along_axis(heat.reshape(n, -1), slots, 1).reshape(near.shape)
    votes *= overlap(voters, boxes[:, :, None]) > same
    shifts = (votes[..., None] * (voters - boxes[:, :, None])).sum(2)
    boxes += shifts / jnp.maximum(votes.sum(2), 1e-12)[..., None]
    return fast_nms(Peaks(boxes, scores, labels), same, overlap)


def with_mirror(maps: BoxMaps, mirrored: BoxMaps, width: int) -> BoxMaps:
    """The flip test: the mean with the maps of the mirror image, which is `width` pixels wide."""
    heatmap, boxes, quality = (x[:, :, ::-1] for x in mirrored)
    boxes = mirror_boxes(boxes, width)
    return BoxMaps((maps.heatmap + heatmap) / 2, (maps.boxes + boxes) / 2, (maps.iou + quality) / 2)
