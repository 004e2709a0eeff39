"""CenterNet with side distances: a backbone, a context neck, the dense head and the refiner."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from models.backbones.context_neck import ContextNeck
from models.centernet import distances, refiner
from models.centernet.boxes import Peaks, mirror_boxes
from models.layers import standardise
from models.layers.norm import IMAGENET_MEAN, IMAGENET_STD


class DistanceOutputs(NamedTuple):
    maps: distances.BoxMaps
    pyramid: list[jax.Array]  # The neck's maps, finest first.
    peaks: Peaks | None = None  # At test time.
    proposals: refiner.JitteredBoxes | None = None  # These two in training.
    refined: refiner.Refined | None = None


class DistanceCenterNet(nn.Module):
    """RGB images `[N, H, W, 3]` in 0..255 to `DistanceOutputs`.

    Attributes:
        max_detections: How many peaks of an image are refined and returned.
        flip: At test time, average with the mirror image.
    """

    backbone: nn.Module
    neck: ContextNeck
    head: distances.BoxHead
    max_detections: int = 100
    flip: bool = False
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, images: jax.Array, boxes: jax.Array | None = None, crowd: jax.Array | None = None
    ) -> DistanceOutputs:
        """Given the labelled `boxes [N, K, 4]` and `crowd [N, K]`, it refines noisy copies."""

        def dense(images: jax.Array) -> tuple[distances.BoxMaps, list[jax.Array]]:
            x = standardise(images, self.dtype, self.mean, self.std)
            pyramid = self.neck(x, self.backbone(x))
            return self.head(pyramid[0]), pyramid

        refine = refiner.BoxRefiner(self.head.stride, name="refiner")
        (maps, pyramid), width = dense(images), images.shape[2]
        if boxes is not None and crowd is not None:
            key = self.make_rng("dropout") if self.has_rng("dropout") else jax.random.key(0)
            proposals = refiner.jittered_proposals(boxes, crowd, key)
            return DistanceOutputs(
                maps, pyramid, None, proposals, refine(pyramid[0], proposals.boxes)
            )

        if self.flip:
            mirrored_maps, (mirrored, *_) = dense(images[:, :, ::-1])
            maps = distances.with_mirror(maps, mirrored_maps, width)
        peaks = distances.decode(maps, self.max_detections)
        refined = refine(pyramid[0], peaks.boxes)
        if self.flip:
            other = refine(mirrored, mirror_boxes(peaks.boxes, width))
            refined = refiner.with_mirror(refined, other, width)
        return DistanceOutputs(maps, pyramid, refiner.rescored(peaks, refined))


def losses(
    outputs: DistanceOutputs, boxes: jax.Array, labels: jax.Array, crowd: jax.Array, stride: int
) -> dict[str, jax.Array]:
    """The unweighted terms of the dense head, and in training those of the refiner."""
    targets = distances.make_targets(boxes, labels, crowd, outputs.maps.heatmap.shape[1:], stride)
    terms = distances.losses(outputs.maps, targets)
    if outputs.refined and outputs.proposals:
        terms |= refiner.losses(outputs.refined, outputs.proposals)
    return terms
