"""U-Net's encoder."""

import flax.linen as nn
import jax

from models.layers import ConvNorm, max_pool


class DoubleConv(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = ConvNorm(self.width, use_bias=True, name="unit1")(x)
        return ConvNorm(self.width, use_bias=True, name="unit2")(x)


class UNetEncoder(nn.Module):
    """Standardised images `[N, H, W, 3]` to five maps, at strides 1, 2, 4, 8 and 16."""

    width: int = 64
    remat: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> list[jax.Array]:
        level = nn.remat(DoubleConv) if self.remat else DoubleConv
        maps = []
        for index, factor in enumerate((1, 2, 4, 8, 8)):
            x = max_pool(x, size=2, stride=2) if index else x
            maps.append(x := level(self.width * factor, name=f"level{index}")(x))
        return maps
