"""The CenterNet network: a backbone, a deconvolution neck and three heads."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from models.layers import BatchNorm, Conv, ConvNorm, ConvTranspose, standardise
from models.layers.ops import at_least_float32

#: Input pixels per output cell.
STRIDE = 4


class Maps(NamedTuple):
    """Dense predictions, each `[N, H / 4, W / 4, channels]`."""

    heatmap: jax.Array  # One logit per class.
    size: jax.Array  # (width, height) in cells.
    offset: jax.Array  # (x, y) of the centre within its cell.


class DeconvNeck(nn.Module):
    """Three doublings from stride 32 to 4.

    With `skips`, each also receives the backbone's map of its size. The paper has none, but they
    bring back the detail that small objects need, which matters most in a short run.
    """

    widths: tuple[int, ...] = (256, 128, 64)
    skips: bool = False

    @nn.compact
    def __call__(self, features: list[jax.Array]) -> jax.Array:
        *finer, x = features
        for index, (width, skip) in enumerate(zip(self.widths, reversed(finer), strict=True)):
            init = nn.initializers.normal(0.01)
            x = ConvTranspose(width, kernel_init=init, name=f"up{index}")(x)
            # Halving rounds an odd side up, so doubling can overshoot by a cell.
            x = BatchNorm(name=f"norm{index}")(x[:, : skip.shape[1], : skip.shape[2]])
            if self.skips:
                x += ConvNorm(width, 1, relu=False, name=f"skip{index}")(skip)
            x = nn.relu(x)
        return x


class Heads(nn.Module):
    """A 3x3 and a 1x1 convolution per map. The three 3x3 run as one, which is faster."""

    num_classes: int
    width: int = 64
    heatmap_prior: float = -2.19
    size_prior: float = 0.0

    @nn.compact
    def __call__(self, x: jax.Array) -> Maps:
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
        return Maps(*map(at_least_float32, maps))


class CenterNet(nn.Module):
    """RGB images `[N, H, W, 3]` in 0..255, of any size, to `Maps`."""

    backbone: nn.Module
    neck: nn.Module
    heads: Heads
    dtype: DTypeLike = jnp.float32

    def __call__(self, images: jax.Array) -> Maps:
        return self.heads(self.neck(self.backbone(standardise(images, self.dtype))))
