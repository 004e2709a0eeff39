"""CenterNet for rotated boxes: a backbone, a context neck, the dense head and the refiner."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from models import rotated_boxes
from models.backbones.context_neck import ContextNeck
from models.centernet import distances, refiner, rotated, rotated_refiner
from models.centernet.boxes import Peaks, fast_nms
from models.centernet.distance_network import DistanceOutputs
from models.centernet.rotated import encode, rectangles_of
from models.layers import standardise
from models.layers.norm import IMAGENET_MEAN, IMAGENET_STD

_SAME_OBJECT = 0.4  # Lower than for upright boxes, as rotated ones hardly overlap their neighbours.


class RotatedCenterNet(nn.Module):
    """As `DistanceCenterNet`. The boxes of its maps are codes, and all others are rectangles."""

    backbone: nn.Module
    neck: ContextNeck
    head: rotated.RotatedHead
    max_detections: int = 100
    flip: bool = False
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, images: jax.Array, rectangles: jax.Array | None = None, crowd: jax.Array | None = None
    ) -> DistanceOutputs:
        """Given the labelled `rectangles [N, K, 5]` and `crowd [N, K]`, it refines noisy copies."""
        refine = rotated_refiner.RotatedRefiner(self.head.stride, name="refiner")
        x, width = standardise(images, self.dtype, self.mean, self.std), images.shape[2]
        pyramid = self.neck(x, self.backbone(x))
        maps = self.head(pyramid[0])
        if rectangles is not None and crowd is not None:
            key = self.make_rng("dropout") if self.has_rng("dropout") else jax.random.key(0)
            proposals = rotated_refiner.jittered_proposals(rectangles, crowd, key)
            # With their angles in the range that the dense head's have.
            refined = refine(x, pyramid[0], rectangles_of(encode(proposals.boxes)))
            return DistanceOutputs(maps, pyramid, None, proposals, refined)

        if self.flip:
            mirror = x[:, :, ::-1]
            mirror_map = self.neck(mirror, self.backbone(mirror))[0]
            maps = rotated.with_mirror(maps, self.head(mirror_map), width)
        codes, scores, labels = distances.decode(
            maps, self.max_detections, rotated.iou_of_codes, _SAME_OBJECT
        )
        boxes, quality = refine(x, pyramid[0], rectangles_of(codes))
        if self.flip:
            other = refine(mirror, mirror_map, rectangles_of(rotated.mirrored(codes, width)))
            boxes = rectangles_of(
                (encode(boxes) + rotated.mirrored(encode(other.boxes), width)) / 2
            )
            quality = (quality + other.iou) / 2
        peaks = Peaks(boxes, jnp.sqrt(scores) * jax.nn.sigmoid(quality), labels)
        return DistanceOutputs(maps, pyramid, fast_nms(peaks, _SAME_OBJECT, rotated_boxes.iou))


def losses(
    outputs: DistanceOutputs,
    rectangles: jax.Array,
    labels: jax.Array,
    crowd: jax.Array,
    stride: int,
) -> dict[str, jax.Array]:
    """The unweighted terms of the dense head, and in training those of the refiner."""
    targets = rotated.make_targets(
        rectangles, labels, crowd, outputs.maps.heatmap.shape[1:], stride
    )
    terms = rotated.losses(outputs.maps, targets)
    if outputs.refined and outputs.proposals:
        own = refiner.losses(
            outputs.refined, outputs.proposals, rotated_boxes.iou, rotated_boxes.iou
        )
        terms |= {"refined_overlap": own["refined_giou"], "refined_iou": own["refined_iou"]}
    return terms


def decode(outputs: DistanceOutputs) -> dict[str, jax.Array]:
    """`corners [N, K, 4, 2]` with the upright `boxes` around them, `scores` and `labels`."""
    assert outputs.peaks is not None
    rectangles, scores, labels = outputs.peaks
    corners = rotated_boxes.corners(rectangles)
    boxes = jnp.concatenate([corners.min(2), corners.max(2)], -1)
    return {"boxes": boxes, "corners": corners, "scores": scores, "labels": labels}
