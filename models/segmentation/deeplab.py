"""The DeepLabV3+ decoder (Chen et al., 2018)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from models.layers import Conv, ConvNorm, resize
from models.segmentation.network import Decoded

_DETAIL_WIDTH = 48


class SeparableConv(nn.Module):
    width: int
    dilation: int = 1

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = ConvNorm(
            x.shape[-1],
            dilation=self.dilation,
            depthwise=True,
            use_bias=True,
            relu=False,
            name="depthwise",
        )(x)
        return ConvNorm(self.width, 1, use_bias=True, name="pointwise")(x)


class AtrousPyramid(nn.Module):
    width: int
    dilations: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        branches = [ConvNorm(self.width, 1, use_bias=True, name="point")(x)]
        for index, dilation in enumerate(self.dilations):
            branches.append(SeparableConv(self.width, dilation, name=f"atrous{index}")(x))
        whole = ConvNorm(self.width, 1, name="global")(x.mean((1, 2), keepdims=True))
        branches.append(jnp.broadcast_to(whole, branches[0].shape))
        x = ConvNorm(self.width, 1, use_bias=True, name="reduce")(jnp.concatenate(branches, -1))
        return nn.Dropout(0.1, deterministic=not self.has_rng("dropout"))(x)


class DeepLabDecoder(nn.Module):
    """Context from the coarsest map, whose stride is `max_stride`, and detail from the finest."""

    num_classes: int
    width: int = 256
    max_stride: int = 8

    @nn.compact
    def __call__(self, maps: list[jax.Array]) -> Decoded:
        dilations = tuple(pixels // self.max_stride for pixels in (96, 192, 288))
        context = AtrousPyramid(self.width, dilations, name="pyramid")(maps[-1])
        detail = ConvNorm(_DETAIL_WIDTH, 1, use_bias=True, name="detail")(maps[0])
        x = jnp.concatenate([resize(context, detail.shape[1:3]), detail], -1)
        x = SeparableConv(self.width, name="unit2")(SeparableConv(self.width, name="unit1")(x))
        return Decoded(x, [Conv(self.num_classes, 1, name="logits")(x)])
