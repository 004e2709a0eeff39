"""The mask head, and the network that joins it to a detector."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from models.layers import BatchNorm, Conv, ConvNorm, resize
from models.layers.ops import at_least_float32
from models.layers.transformer import Linear
from models.mask_head.regions import roi_align, sample_boxes, widened

# Maps of this stride and above say what an object is. Finer ones say where it ends.
_COARSE_STRIDE = 16


class MaskOutputs(NamedTuple):
    """In training the boxes are labelled ones, and have no scores or labels."""

    detector: Any  # Its own outputs.
    boxes: jax.Array  # [N, R, 4] as (x0, y0, x1, y1) in pixels.
    scores: jax.Array | None  # [N, R]
    labels: jax.Array | None  # [N, R]
    masks: jax.Array  # [N, R, size, size] logits over the `widened` boxes.


class MaskHead(nn.Module):
    """A small U-Net decoder on each RoI, for any class: coarse maps, then fine ones, then pixels.

    It takes `image [N, H, W, 3]` in 0..255, maps `[N, h, w, C]` that span the image, and
    `regions [N, R, 4]` as (x0, y0, x1, y1) in pixels. It gives logits `[N, R, size, size]`.
    """

    size: int = 56
    width: int = 64
    dtype: DTypeLike = jnp.float32
    matmul_dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, image: jax.Array, maps: Sequence[jax.Array], regions: jax.Array
    ) -> jax.Array:
        height, width = image.shape[1:3]
        shares = regions / jnp.array([width, height] * 2, regions.dtype)

        def crop(x: jax.Array, size: int) -> jax.Array:
            cells = shares * jnp.array(x.shape[2:0:-1] * 2, shares.dtype)
            crops = jax.vmap(roi_align, (0, 0, None))(x.astype(self.dtype), cells, size)
            return crops.reshape(-1, *crops.shape[2:])

        def level(index: int, size: int, channels: int) -> jax.Array:
            flat = at_least_float32(maps[index]).reshape(-1, maps[index].shape[-1])
            x = Linear(channels, self.matmul_dtype, name=f"map{index}")(flat)
            x = crop(x.reshape(*maps[index].shape[:-1], channels), size)
            return BatchNorm(name=f"map{index}_norm")(x)

        def grow(x: jax.Array, name: str) -> jax.Array:
            x = ConvNorm(x.shape[-1] // 2, 1, relu=False, name=name)(x)
            return resize(x, (2 * x.shape[1],) * 2)

        coarse = [i for i, x in enumerate(maps) if x.shape[1] <= -(-height // _COARSE_STRIDE)]
        shape = (self.size // 4, self.size // 4, self.width)
        x = self.param("places", nn.initializers.normal(0.02), shape, jnp.float32).astype(
            self.dtype
        )
        x = self._pick_object(nn.relu(sum((level(i, *shape[1:]) for i in coarse), x)))
        fine = (
            level(i, self.size // 2, self.width // 2) for i in range(len(maps)) if i not in coarse
        )
        x = nn.relu(sum(fine, grow(x, "grow1")))
        x = nn.relu(x + ConvNorm(x.shape[-1], relu=False, name="middle")(x))
        x = grow(x, "grow2")
        pixels = crop(image.astype(self.dtype) / 128 - 1, self.size)
        x = nn.relu(x + ConvNorm(x.shape[-1], relu=False, name="pixels")(pixels))
        x = Conv(1, 1, name="logits")(ConvNorm(x.shape[-1], name="last")(x))
        return at_least_float32(x).reshape(*regions.shape[:2], self.size, self.size)

    @nn.nowrap
    def _pick_object(self, x: jax.Array) -> jax.Array:
        """Lets each cell compare itself with the RoI's middle, to tell apart objects that touch."""
        middle = slice(x.shape[1] // 4, x.shape[1] - x.shape[1] // 4)
        likeness = jnp.abs(x - x[:, middle, middle].mean((1, 2), keepdims=True))
        x = nn.relu(x + ConvNorm(self.width, 1, relu=False, name="likeness")(likeness))
        for index, dilation in enumerate((1, 2, 1)):
            x += ConvNorm(self.width, dilation=dilation, name=f"context{index}")(x)
        return x


class MaskedDetector(nn.Module):
    """A detector with a mask head. The detector's tensors keep their names.

    Attributes:
        run: From the detector and its inputs to its outputs and its feature maps.
        detect: From those outputs to boxes, scores and labels.
        regions: RoIs per image in training.
    """

    detector: nn.Module
    run: Callable[..., tuple[Any, Sequence[jax.Array]]]
    detect: Callable[[Any], tuple[jax.Array, ...]]
    mask_head: MaskHead
    regions: int

    def setup(self) -> None:
        nn.share_scope(self, self.detector)

    def __call__(self, inputs: Sequence[jax.Array], *truth: jax.Array) -> MaskOutputs:
        """`inputs` begin with the image. To train, `truth` is `boxes [N, K, 4]` and `crowd`."""
        outputs, maps = self.run(self.detector, *inputs)
        scores = labels = None
        if truth:
            key = self.make_rng("dropout") if self.has_rng("dropout") else jax.random.key(0)
            keys = jax.random.split(key, len(inputs[0]))
            boxes = jax.vmap(sample_boxes, (0, 0, 0, None))(truth[0], truth[1], keys, self.regions)
        else:
            boxes, scores, labels = self.detect(outputs)
        masks = self.mask_head(inputs[0], maps, widened(boxes))
        return MaskOutputs(outputs, boxes, scores, labels, masks)


def decode(outputs: MaskOutputs) -> dict[str, jax.Array]:
    """`masks [N, R, size, size]` as probabilities over `regions`, with `scores` and `labels`.

    A score is the detector's, times the mask's confidence in its own area.
    """
    assert outputs.scores is not None
    assert outputs.labels is not None
    masks = nn.sigmoid(outputs.masks)
    confidence = jnp.square(masks).sum((2, 3)) / (masks.sum((2, 3)) + 1e-6)
    return {
        "regions": widened(outputs.boxes),
        "scores": outputs.scores * confidence,
        "labels": outputs.labels,
        "masks": masks,
    }
