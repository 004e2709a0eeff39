"""STDC backbones (Fan et al., "Rethinking BiSeNet for Real-time Semantic Segmentation", 2021)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from models.layers import ConvNorm, avg_pool

STDCS = {"stdc1": (2, 2, 2), "stdc2": (4, 5, 3)}


class STDCBlock(nn.Module):
    """A chain of ever narrower convolutions, whose results are all concatenated."""

    width: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = ConvNorm(self.width // 2, 1, name="unit1")(x)
        results = [x]
        if self.stride > 1:
            results = [avg_pool(x, size=3, stride=2, padding=1)]
            x = ConvNorm(self.width // 2, 3, 2, depthwise=True, relu=False, name="down")(x)
        for number, share in enumerate((4, 8, 8), start=2):
            x = ConvNorm(self.width // share, name=f"unit{number}")(x)
            results.append(x)
        return jnp.concatenate(results, -1)


class STDC(nn.Module):
    """Standardised images `[N, H, W, 3]` to four maps, at strides 4, 8, 16 and 32."""

    variant: str = "stdc1"
    width: int = 64
    remat: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> list[jax.Array]:
        block = nn.remat(STDCBlock) if self.remat else STDCBlock
        x = ConvNorm(self.width // 2, 3, 2, name="stem1")(x)
        features = [x := ConvNorm(self.width, 3, 2, name="stem2")(x)]
        for stage, depth in enumerate(STDCS[self.variant], start=2):
            for index in range(depth):
                x = block(self.width << stage, 1 if index else 2, name=f"stage{stage}_{index}")(x)
            features.append(x)
        return features
