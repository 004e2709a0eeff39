"""The PP-LiteSeg decoder (Peng et al., 2022)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from models.layers import ConvNorm, adaptive_avg_pool, resize
from models.segmentation.network import Decoded, Head


def _channel_max(x: jax.Array) -> jax.Array:
    """The gradient of `x.max` looks for the value again, and is NaN if XLA then rounds `x` anew."""
    return jnp.where(jnp.arange(x.shape[-1]) == x.argmax(-1, keepdims=True), x, 0).sum(-1)


class PoolingPyramid(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        pooled = [
            ConvNorm(self.width, 1, use_bias=True, name=f"bins{bins}")(adaptive_avg_pool(x, bins))
            for bins in (1, 2, 4)
        ]
        total = jnp.stack([resize(part, x.shape[1:3]) for part in pooled]).sum(0)
        return ConvNorm(self.width, use_bias=True, name="merge")(total)


class AttentionFusion(nn.Module):
    """Chooses, cell by cell, between a backbone map and the result from the coarser level."""

    width: int

    @nn.compact
    def __call__(self, fine: jax.Array, coarse: jax.Array) -> jax.Array:
        fine = ConvNorm(coarse.shape[-1], name="fine")(fine)
        coarse = resize(coarse, fine.shape[1:3])
        summary = jnp.stack([s for x in (fine, coarse) for s in (x.mean(-1), _channel_max(x))], -1)
        hidden = ConvNorm(2, name="attention1")(summary)
        share = nn.sigmoid(ConvNorm(1, relu=False, name="attention2")(hidden))
        return ConvNorm(self.width, name="merge")(share * fine + (1 - share) * coarse)


class PPLiteSegDecoder(nn.Module):
    """Fuses the coarsest `len(widths)` maps, and puts a head on the finest `len(head_widths)`.

    Both run from fine to coarse. The paper's three widths end at stride 8; a fourth reaches 4.
    """

    num_classes: int
    widths: tuple[int, ...] = (32, 64, 128)
    head_widths: tuple[int, ...] = (32, 64, 64)

    @nn.compact
    def __call__(self, maps: list[jax.Array]) -> Decoded:
        x, fused = PoolingPyramid(self.widths[-1], name="pyramid")(maps[-1]), []
        for index in reversed(range(len(self.widths))):
            fine = maps[index - len(self.widths)]
            fused.append(x := AttentionFusion(self.widths[index], name=f"fusion{index}")(fine, x))
        logits = [
            Head(width, self.num_classes, use_bias=False, name=f"head{index}")(fused[-1 - index])
            for index, width in enumerate(self.head_widths)
        ]
        return Decoded(x, logits)
