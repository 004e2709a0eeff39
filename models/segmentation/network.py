"""A segmentation network: a backbone, a decoder and any further heads."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from models.backbones.dinov2 import Tokens
from models.layers import Conv, ConvNorm, resize, standardise
from models.layers.norm import IMAGENET_MEAN, IMAGENET_STD
from models.layers.ops import at_least_float32

_AUX_WIDTH, _EDGE_WIDTH = 64, 48


class Decoded(NamedTuple):
    """What a decoder returns."""

    features: jax.Array  # Its finest map.
    logits: list[jax.Array]  # The prediction, then any auxiliary ones; at any sizes.


class Head(nn.Module):
    width: int
    outputs: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = ConvNorm(self.width, name="hidden")(x)
        return Conv(self.outputs, 1, use_bias=self.use_bias, name="logits")(x)


class Segmenter(nn.Module):
    """RGB images `[N, H, W, 3]` in 0..255, of any size, to a list of logits `[N, H, W, classes]`.

    The list holds the decoder's outputs, the prediction first; then one for each backbone map in
    `aux_heads`, where 0 is the finest; then, with `edge_head`, a single channel for edges. With a
    `neck`, the logits in training have half the height and width.
    """

    backbone: nn.Module
    decoder: nn.Module
    aux_heads: tuple[int, ...] = ()
    edge_head: bool = False
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    dtype: DTypeLike = jnp.float32
    neck: nn.Module | None = None  # Its maps take the place of all but the backbone's last.

    @nn.compact
    def __call__(self, images: jax.Array) -> list[jax.Array]:
        maps = self.backbone(x := standardise(images, self.dtype, self.mean, self.std))
        if self.neck:
            maps = [*self.neck(x, maps), (maps.maps if isinstance(maps, Tokens) else maps)[-1]]
        features, logits = self.decoder(maps)
        classes = logits[0].shape[-1]
        logits += [Head(_AUX_WIDTH, classes, name=f"aux{i}")(maps[i]) for i in self.aux_heads]
        if self.edge_head:
            logits.append(Head(_EDGE_WIDTH, 1, name="edge")(features))
        # A neck's logits are at half size, and enlarging them for the loss would only cost time.
        factor = 2 if self.neck and self.has_rng("dropout") else 1
        size = images.shape[1] // factor, images.shape[2] // factor
        return [resize(at_least_float32(x), size) for x in logits]
