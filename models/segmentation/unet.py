"""U-Net (Ronneberger, Fischer and Brox, 2015), with batch norm and padded convolutions."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from models.backbones.unet import DoubleConv
from models.layers import Conv, ConvTranspose, resize
from models.segmentation.network import Decoded


class UNetDecoder(nn.Module):
    """`widths` run from fine to coarse, one for each map but the coarsest."""

    num_classes: int
    widths: tuple[int, ...] = (64, 64, 128, 256)
    transposed: bool = False
    remat: bool = False

    @nn.compact
    def __call__(self, maps: list[jax.Array]) -> Decoded:
        level = nn.remat(DoubleConv) if self.remat else DoubleConv
        x = maps[-1]
        for index, width in reversed(list(enumerate(self.widths))):
            if self.transposed:
                x = ConvTranspose(x.shape[-1], size=2, padding=0, name=f"up{index}")(x)
            joined = jnp.concatenate([resize(x, maps[index].shape[1:3]), maps[index]], -1)
            x = level(width, name=f"level{index}")(joined)
        return Decoded(x, [Conv(self.num_classes, name="logits")(x)])
