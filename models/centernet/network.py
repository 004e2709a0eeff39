"""The CenterNet network: a backbone, a neck and three heads."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from models.layers import Conv, standardise
from models.layers.norm import IMAGENET_MEAN, IMAGENET_STD
from models.layers.ops import at_least_float32

#: Input pixels per output cell.
STRIDE = 4


class CenterMaps(NamedTuple):
    """Dense predictions, each `[N, H / 4, W / 4, channels]`."""

    heatmap: jax.Array  # One logit per class.
    size: jax.Array  # (width, height) in cells.
    offset: jax.Array  # (x, y) of the centre within its cell.


class Heads(nn.Module):
    """A 3x3 and a 1x1 convolution per map. The three 3x3 run as one, which is faster."""

    num_classes: int
    width: int = 64
    heatmap_prior: float = -2.19
    size_prior: float = 0.0

    @nn.compact
    def __call__(self, x: jax.Array) -> CenterMaps:
        hidden = jnp.split(nn.relu(Conv(3 * self.width, name="hidden")(x)), 3, axis=-1)
        constant = nn.initializers.constant
        read = functools.partial(Conv, size=1, kernel_init=nn.initializers.normal(0.01))
        maps = (
            read(self.num_classes, bias_init=constant(self.heatmap_prior), name="heatmap")(
                hidden[0]
            ),
            read(2, bias_init=constant(self.size_prior), name="size")(hidden[1]),
            read(2, name="offset")(hidden[2]),
        )
        return CenterMaps(*map(at_least_float32, maps))


class CenterNet(nn.Module):
    """RGB images `[N, H, W, 3]` in 0..255 to a list of one `CenterMaps`, like a stack's."""

    backbone: nn.Module
    neck: nn.Module
    heads: Heads
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    dtype: DTypeLike = jnp.float32

    def __call__(self, images: jax.Array) -> list[CenterMaps]:
        x = standardise(images, self.dtype, self.mean, self.std)
        return [self.heads(self.neck(self.backbone(x)))]
