"""The keypoint head, and the network that joins it to CenterNet."""

from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from models.boxes import sides
from models.centernet.distance_network import DistanceCenterNet, DistanceOutputs
from models.layers import Conv, ConvNorm, resize
from models.layers.ops import at_least_float32
from models.mask_head.regions import roi_align, sample_boxes

_MARGIN = 1.3  # A RoI is its box widened by this,
_MIN_ASPECT = 0.6  # and its shorter side is at least this share of the longer.


class KeypointOutputs(NamedTuple):
    detector: DistanceOutputs
    boxes: jax.Array  # [N, R, 4] as (x0, y0, x1, y1) in pixels: detected, or in training labelled.
    heatmaps: jax.Array  # [N, R, P, size, size] logits over the `regions_of` the boxes.
    shown: jax.Array  # [N, R, P]: logit of the point's being in the RoI, and labelled.


def regions_of(boxes: jax.Array) -> jax.Array:
    """The RoIs `[..., 4]` of boxes, both as (x0, y0, x1, y1) in pixels."""
    own = jnp.maximum(sides(boxes), 1)
    half = jnp.maximum(own, _MIN_ASPECT * own.max(-1, keepdims=True)) * _MARGIN / 2
    centre = (boxes[..., :2] + boxes[..., 2:]) / 2
    return jnp.concatenate([centre - half, centre + half], -1)


class KeypointHead(nn.Module):
    """A small U-Net on each RoI's pixels. The neck's maps tell it which part is which.

    It takes `image [N, H, W, 3]` in 0..255, the neck's `pyramid`, and `regions [N, R, 4]` as
    (x0, y0, x1, y1) in pixels. It gives the `heatmaps` and `shown` of `KeypointOutputs`.
    """

    points: int
    size: int = 48
    width: int = 96
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, image: jax.Array, pyramid: Sequence[jax.Array], regions: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        shares = regions / jnp.array(image.shape[2:0:-1] * 2, regions.dtype)

        def crop(x: jax.Array, size: int) -> jax.Array:
            cells = shares * jnp.array(x.shape[2:0:-1] * 2, shares.dtype)
            crops = jax.vmap(roi_align, (0, 0, None))(x.astype(self.dtype), cells, size)
            return crops.reshape(-1, *crops.shape[2:])

        def added(x: jax.Array, more: jax.Array, name: str) -> jax.Array:
            more = ConvNorm(x.shape[-1], 1, relu=False, name=name)(more)
            return nn.relu(x + (more if more.shape == x.shape else resize(more, x.shape[1:3])))

        pixels = crop(image.astype(self.dtype) / 128 - 1, 2 * self.size)
        fine = ConvNorm(self.width // 4, stride=2, name="down1")(pixels)
        middle = ConvNorm(self.width // 2, stride=2, name="down2")(fine)
        middle = added(middle, crop(pyramid[0], self.size // 2), "fine_map")
        x = ConvNorm(self.width, stride=2, relu=False, name="down3")(middle)
        x += self.param("places", nn.initializers.normal(0.02), x.shape[1:], jnp.float32).astype(
            self.dtype
        )
        x = added(x, crop(pyramid[-1], self.size // 4), "coarse_map")
        # Likeness to the RoI's middle tells the object from a neighbour that reaches in.
        inner = slice(x.shape[1] // 4, x.shape[1] - x.shape[1] // 4)
        x = added(x, jnp.abs(x - x[:, inner, inner].mean((1, 2), keepdims=True)), "likeness")
        for index, dilation in enumerate((1, 2, 3, 1)):
            x += ConvNorm(self.width, dilation=dilation, name=f"context{index}")(x)
        middle = ConvNorm(self.width // 2, name="up2")(added(middle, x, "grow2"))
        fine = ConvNorm(self.width // 4, name="up1")(added(fine, middle, "grow1"))

        small = nn.initializers.normal(0.01)
        # The fine stage alone has too few channels to tell dozens of points apart.
        rough = Conv(self.points, 1, kernel_init=small, name="rough")(middle)
        heatmaps = Conv(self.points, 1, kernel_init=small, name="heatmaps")(fine)
        heatmaps = (heatmaps + resize(rough, fine.shape[1:3])).transpose(0, 3, 1, 2)
        shown = Conv(self.points, 1, kernel_init=small, name="shown")(x).max((1, 2))
        heatmaps, shown = (
            at_least_float32(y).reshape(*regions.shape[:2], *y.shape[1:]) for y in (heatmaps, shown)
        )
        return heatmaps, shown


class KeypointCenterNet(nn.Module):
    """CenterNet with a keypoint head. The detector's tensors keep their names.

    Attributes:
        regions: RoIs per image in training.
    """

    detector: DistanceCenterNet
    keypoint_head: KeypointHead
    regions: int

    def setup(self) -> None:
        nn.share_scope(self, self.detector)

    def __call__(
        self, images: jax.Array, boxes: jax.Array | None = None, crowd: jax.Array | None = None
    ) -> KeypointOutputs:
        """To train, it takes the labelled `boxes [N, K, 4]` and `crowd [N, K]`.

        With `boxes` alone it finds their points, and with neither those of what it detects.
        """
        outputs = self.detector(images, boxes, crowd)
        if boxes is None:
            assert outputs.peaks is not None
            boxes = outputs.peaks.boxes
        elif crowd is not None:
            key = self.make_rng("dropout") if self.has_rng("dropout") else jax.random.key(0)
            keys = jax.random.split(key, len(images))
            boxes = jax.vmap(sample_boxes, (0, 0, 0, None))(boxes, crowd, keys, self.regions)
        return KeypointOutputs(
            outputs, boxes, *self.keypoint_head(images, outputs.pyramid, regions_of(boxes))
        )
