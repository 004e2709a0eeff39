"""A second pass that moves each side of a box, from the features around it.

Boxes are (x0, y0, x1, y1) in input pixels, and `stride` is input pixels per cell.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from models.boxes import generalised_iou, iou, sides
from models.centernet.boxes import Overlap, Peaks, fast_nms, mirror_boxes
from models.layers.ops import at_least_float32

_GRID = 12  # Samples along each side of a RoI.
_MARGIN = 2  # Of which this many lie outside the box at each end.


class Refined(NamedTuple):
    """What the refiner makes of R proposals per image."""

    boxes: jax.Array  # [N, R, 4]
    iou: jax.Array  # [N, R]: logit of the proposal's IoU with its object.


class JitteredBoxes(NamedTuple):
    """Boxes to train the refiner on."""

    boxes: jax.Array  # [N, R, 4]
    targets: jax.Array  # [N, R, 4]: the label that each was made from.
    mask: jax.Array  # [N, R]: False throughout an image without objects.


def _roi_align(x: jax.Array, centres: jax.Array, sizes: jax.Array) -> jax.Array:
    """`x [N, H, W, C]` to `[N * R, columns, rows, C]`, as two matmuls: gathers are slow on CPU.

    `centres` and `sizes` are `[N, R, 2]` as (x, y) in cells. Large RoIs are antialiased.
    """
    (n, height, width, channels), rois = x.shape, centres.shape[0] * centres.shape[1]

    def weights(axis: int, length: int) -> jax.Array:
        step = sizes[..., axis, None, None] / (_GRID - 2 * _MARGIN)
        steps = jnp.arange(_GRID)[:, None] - (_GRID - 1) / 2
        places, reach = centres[..., axis, None, None] + step * steps - 0.5, jnp.maximum(step, 1)
        return jnp.maximum(1 - jnp.abs(places - jnp.arange(length)) / reach, 0) / reach

    rows = weights(1, height).reshape(n, -1, height)
    x = jnp.matmul(rows, x.reshape(n, height, -1), precision="highest")
    x = x.reshape(rois, _GRID, width, channels).swapaxes(1, 2).reshape(rois, width, -1)
    x = jnp.matmul(weights(0, width).reshape(rois, _GRID, width), x, precision="highest")
    return x.reshape(rois, _GRID, _GRID, channels)


class BoxRefiner(nn.Module):
    """A neck's map `[N, rows, columns, C]` and proposals `[N, R, 4]` to `Refined`.

    Each side reads a profile of the RoI from outside inwards. The four share their weights, and a
    RoI looks alike at any size or aspect ratio, so a few hundred boxes are enough to learn from.
    """

    stride: int = 8
    width: int = 32
    hidden: int = 128

    @nn.compact
    def __call__(self, x: jax.Array, boxes: jax.Array) -> Refined:
        cells = nn.Dense(self.width, precision="highest", name="reduce")(
            at_least_float32(x).reshape(-1, x.shape[-1])
        )
        x = nn.LayerNorm(name="norm1")(cells).reshape(*x.shape[:3], -1)
        centres = (boxes[..., :2] + boxes[..., 2:]) / 2
        sizes = sides(boxes) + self.stride  # A thin box needs context too.
        x = _roi_align(x, centres / self.stride, sizes / self.stride)

        # Likeness to the middle of the box tells its object from a neighbour.
        middle, inside = slice(_GRID // 3, -_GRID // 3), slice(_MARGIN, -_MARGIN)
        pairs = jnp.concatenate([x, x * x[:, middle, middle].mean((1, 2), keepdims=True)], -1)
        mixed = nn.Dense(self.width, precision="highest", name="mix")(
            pairs.reshape(-1, 2 * self.width)
        )
        # The 4-norm is a smooth maximum: a side lies at the object's outermost point.
        x = nn.relu(mixed).reshape(x.shape)
        x = (squared := x * x) * squared  # Runtimes are slow at powers.
        across, down = x[:, :, inside].mean(2), x[:, inside].mean(1)
        profiles = jnp.stack([across, down, across[:, ::-1], down[:, ::-1]], 1)
        profiles = (profiles[:, :, : 2 * _GRID // 3] + 1e-4) ** 0.25
        profiles -= profiles.mean(2, keepdims=True)

        x = nn.Dense(self.hidden, precision="highest", name="hidden")(
            profiles.reshape(4 * len(profiles), -1)
        )
        x = nn.relu(nn.LayerNorm(name="norm2")(x))
        x = nn.Dense(2, kernel_init=nn.initializers.zeros, precision="highest", name="sides")(
            x
        ).reshape(*boxes.shape, 2)
        inwards = 0.1 * x[..., 0] * jnp.concatenate([sizes, -sizes], -1)
        return Refined(boxes + inwards, x[..., 1].mean(-1))


def jittered_proposals(
    boxes: jax.Array, crowd: jax.Array, key: jax.Array, count: int = 16
) -> JitteredBoxes:
    """`count` noisy copies per image of the labelled `boxes [N, K, 4]`, whose padding is zero."""
    usable = (boxes[..., 2] > boxes[..., 0]) & ~crowd
    pick, noise, strength = jax.random.split(key, 3)
    shape = (len(boxes), count)
    index = jax.random.categorical(pick, jnp.where(usable, 0, -1e9)[:, None], shape=shape)
    targets = jnp.take_along_axis(boxes, index[..., None], 1)
    spread = jax.random.uniform(strength, (*shape, 1), minval=0.03, maxval=0.2)
    shifts = jnp.clip(spread * jax.random.normal(noise, targets.shape), -0.4, 0.4)
    moved = targets + shifts * jnp.tile(sides(targets), 2)
    return JitteredBoxes(moved, targets, jnp.take_along_axis(usable, index, 1))


def losses(
    refined: Refined,
    proposals: JitteredBoxes,
    fit: Overlap = generalised_iou,
    overlap: Overlap = iou,
) -> dict[str, jax.Array]:
    """The unweighted `refined_giou` and `refined_iou` terms, each per proposal."""
    weights = proposals.mask / jnp.maximum(proposals.mask.sum(), 1)
    giou = fit(refined.boxes, proposals.targets)
    quality = optax.sigmoid_binary_cross_entropy(
        refined.iou, overlap(proposals.boxes, proposals.targets)
    )
    return {"refined_giou": (weights * (1 - giou)).sum(), "refined_iou": (weights * quality).sum()}


def rescored(peaks: Peaks, refined: Refined) -> Peaks:
    """The final detections, from the refiner's output for `peaks.boxes`.

    The root keeps the ranking, and brings a product of four chances back to the usual range.
    Refining can move two boxes onto one object, so duplicates are removed again.
    """
    scores = jnp.sqrt(peaks.scores) * jax.nn.sigmoid(refined.iou)
    return fast_nms(Peaks(refined.boxes, scores, peaks.labels))


def with_mirror(refined: Refined, mirrored: Refined, width: int) -> Refined:
    """The flip test: the mean with the result for the mirrored image and proposals."""
    boxes = (refined.boxes + mirror_boxes(mirrored.boxes, width)) / 2
    return Refined(boxes, (refined.iou + mirrored.iou) / 2)
