"""The keypoint head's losses, and the decoding of its heatmaps. Points are (x, y) in pixels."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import optax

from models.boxes import iou, sides
from models.centernet.boxes import suppressed
from models.keypoint_head.network import KeypointOutputs, regions_of

_LEAST_IOU = 0.4
_SIGMA = 0.9  # Of a target, in cells.
_BANDWIDTH, _SHIFTS = 0.05, 4  # Of mean shift, as a share of the RoI.
_SAME_POSE, _OKS_SIGMA = 0.8, 0.05  # Poses with a higher OKS are taken for one object.


def _bell(places: jax.Array, size: int, sigma: float) -> tuple[jax.Array, jax.Array]:
    """The columns and rows `[..., size]` of a Gaussian at each of `places [..., 2]`, in cells."""
    bells = jnp.exp(-0.5 * ((jnp.arange(size) + 0.5 - places[..., None]) / sigma) ** 2)
    return bells[..., 0, :], bells[..., 1, :]


def _mean(values: jax.Array, used: jax.Array) -> jax.Array:
    used = jnp.broadcast_to(used, values.shape)
    return jnp.where(used, values, 0).sum() / jnp.maximum(used.sum(), 1)


def losses(
    outputs: KeypointOutputs, boxes: jax.Array, crowd: jax.Array, keypoints: jax.Array
) -> dict[str, jax.Array]:
    """The `keypoints` and `shown` terms, for the labelled `boxes [N, K, 4]` and `[N, K, P, 3]`.

    Each RoI takes the points of the box that it overlaps most.
    """
    ious = iou(outputs.boxes[:, :, None], boxes[:, None]) * ~crowd[:, None]
    wanted = jnp.take_along_axis(keypoints, ious.argmax(2)[..., None, None], 1)
    regions, size = regions_of(outputs.boxes)[:, :, None], outputs.heatmaps.shape[-1]
    places = (wanted[..., :2] - regions[..., :2]) / sides(regions) * size
    labelled = wanted[..., 2] > 0
    # An object without any point was not labelled with them, and says nothing of what is shown.
    used = ((ious.max(2) >= _LEAST_IOU) & labelled.any(2))[..., None]
    shown = labelled & ((places >= 0) & (places <= size)).all(-1)
    across, down = _bell(places.clip(0, size), size, _SIGMA)
    target = down[..., :, None] * across[..., None, :]
    flat = [x.reshape(*shown.shape, -1) for x in (outputs.heatmaps, target)]
    divergence = optax.losses.kl_divergence(
        jax.nn.log_softmax(flat[0]), flat[1] / flat[1].sum(-1, keepdims=True)
    )
    return {
        "keypoints": _mean(divergence, used & shown),
        "shown": _mean(optax.sigmoid_binary_cross_entropy(outputs.shown, shown), used),
    }


def _pairwise_oks(places: jax.Array, shown: jax.Array, boxes: jax.Array) -> jax.Array:
    """`[N, R, R]`, over the points that both objects show, and by the smaller one's area."""
    areas = jnp.maximum(sides(boxes)[..., 0] * sides(boxes)[..., 1], 1)
    variances = jnp.minimum(areas[:, :, None], areas[:, None]) * (2 * _OKS_SIGMA) ** 2
    distances = ((places[:, :, None] - places[:, None]) ** 2).sum(-1)
    weights = shown[:, :, None] * shown[:, None]
    similarities = jnp.exp(-0.5 * distances / variances[..., None])
    return (weights * similarities).sum(-1) / (weights.sum(-1) + 1e-6)


def decode(outputs: KeypointOutputs) -> dict[str, jax.Array]:
    """`keypoints [N, R, P, 3]` as (x, y, confidence), with `boxes`, `scores` and `labels`.

    A point lies at its heatmap's mode, which mean shift finds between the cells. An object's
    score is the detector's, times how much of its heatmaps lies near their modes. It is 0 where
    a better object has the same points, as unlike boxes may lead to one pose.
    """
    assert outputs.detector.peaks is not None
    size, (_, scores, labels) = outputs.heatmaps.shape[-1], outputs.detector.peaks
    flat = jax.nn.softmax(outputs.heatmaps.reshape(*outputs.shown.shape, -1))
    row, column = jnp.divmod(flat.argmax(-1), size)
    places, chances = jnp.stack([column, row], -1) + 0.5, flat.reshape(outputs.heatmaps.shape)
    for _ in range(_SHIFTS):
        across, down = _bell(places, size, _BANDWIDTH * size)
        near = chances * down[..., :, None] * across[..., None, :]
        marginals, mass = jnp.stack([near.sum(-2), near.sum(-1)], -2), near.sum((-2, -1))
        places = (marginals * (jnp.arange(size) + 0.5)).sum(-1) / mass[..., None]
    regions, shown = regions_of(outputs.boxes)[:, :, None], jax.nn.sigmoid(outputs.shown)
    places = regions[..., :2] + places / size * sides(regions)
    sharpness = (mass * shown).sum(-1) / (shown.sum(-1) + 1e-6)
    alike = _pairwise_oks(places, shown, outputs.boxes) > _SAME_POSE
    return {
        "boxes": outputs.boxes,
        "keypoints": jnp.concatenate([places, shown[..., None]], -1),
        "scores": suppressed(scores * sharpness, labels, alike),
        "labels": labels,
    }


def with_mirror(
    outputs: KeypointOutputs, mirrored: KeypointOutputs, flip_idx: Sequence[int]
) -> KeypointOutputs:
    """The flip test: the mean with the outputs for the mirror image and the mirrored boxes."""
    order = jnp.array(flip_idx)
    heatmaps = (outputs.heatmaps + mirrored.heatmaps[:, :, order, :, ::-1]) / 2
    return outputs._replace(
        heatmaps=heatmaps, shown=(outputs.shown + mirrored.shown[:, :, order]) / 2
    )
