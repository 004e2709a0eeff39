"""A backbone of your own, for detection and segmentation.

foveal --import=examples/plain_backbone.py --config=examples/plain_backbone_config.py
"""

import flax.linen as nn
import jax

from foveal.extend import ConvNorm, register_backbone


class Plain(nn.Module):
    """Standardised images `[N, H, W, 3]` to four maps, at strides 4, 8, 16 and 32."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> list[jax.Array]:
        x, maps = ConvNorm(self.width, stride=2)(x), []
        for level in range(4):
            x = ConvNorm(self.width << level)(ConvNorm(self.width << level, stride=2)(x))
            maps.append(x)
        return maps


register_backbone("plain", Plain)
