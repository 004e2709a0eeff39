"""CenterNet on Hourglass-104, the stacked network of CornerNet (Law and Deng, 2018)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from models.backbones.resnet import BasicBlock
from models.centernet.network import CenterMaps, Heads
from models.layers import ConvNorm, resize, standardise
from models.layers.norm import IMAGENET_MEAN, IMAGENET_STD

_STACKS = 2


class Hourglass(nn.Module):
    """Halves the map once for each of `widths` after the first, and comes back up.

    The `mindspore` flavour descends from the skip branch's result, and upsamples bilinearly.
    """

    widths: tuple[int, ...]
    mindspore: bool
    remat: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        block = nn.remat(BasicBlock) if self.remat else BasicBlock

        def chain(x: jax.Array, name: str, widths: list[int], stride: int = 1) -> jax.Array:
            for index, width in enumerate(widths):
                x = block(width, 1 if index else stride, name=f"{name}{index}")(x)
            return x

        outer, inner = self.widths[:2]
        skip = chain(x, "skip", [outer] * 2)
        x = chain(skip if self.mindspore else x, "down", [inner] * 2, stride=2)
        if len(self.widths) > 2:
            x = Hourglass(self.widths[1:], self.mindspore, self.remat, name="inner")(x)
        else:
            x = chain(x, "bottom", [inner] * 4)
        x = chain(x, "up", [inner, outer])
        if self.mindspore:
            return skip + resize(x, skip.shape[1:3])
        return skip + x.repeat(2, 1).repeat(2, 2)[:, : skip.shape[1], : skip.shape[2]]


class HourglassCenterNet(nn.Module):
    """RGB images `[N, H, W, 3]` in 0..255 to the maps of each stack, the prediction last."""

    heads: Heads  # Each stack gets a copy with parameters of its own.
    width: int = 256
    mindspore: bool = False
    remat: bool = False
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array) -> list[CenterMaps]:
        width = self.width
        widths = (width, width, *[width * 3 // 2] * 3, 2 * width)
        x = ConvNorm(width // 2, 7, 2, name="stem")(
            standardise(images, self.dtype, self.mean, self.std)
        )
        x, outputs = BasicBlock(width, 2, name="entry")(x), []
        for stack in range(_STACKS):
            features = Hourglass(widths, self.mindspore, self.remat, name=f"stack{stack}")(x)
            features = ConvNorm(width, name=f"features{stack}")(features)
            outputs.append(self.heads.copy(name=f"heads{stack}")(features))
            if stack + 1 < _STACKS:
                kept = ConvNorm(width, 1, relu=False, name=f"kept{stack}")(x)
                added = ConvNorm(width, 1, relu=False, name=f"added{stack}")(features)
                x = BasicBlock(width, name=f"link{stack}")(nn.relu(kept + added))
        return outputs
