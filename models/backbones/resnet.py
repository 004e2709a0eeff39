"""ResNet trunks, with the stride on the 3x3 convolution as timm's weights expect."""

import flax.linen as nn
import jax

from models.layers import ConvNorm, max_pool


class BasicBlock(nn.Module):
    width: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = ConvNorm(self.width, 3, self.stride, name="unit1")(x)
        y = ConvNorm(self.width, 3, relu=False, name="unit2")(y)
        return nn.relu(y + _shortcut(x, self.width, self.stride))


class Bottleneck(nn.Module):
    width: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = ConvNorm(self.width, 1, name="unit1")(x)
        y = ConvNorm(self.width, 3, self.stride, name="unit2")(y)
        y = ConvNorm(4 * self.width, 1, relu=False, name="unit3")(y)
        return nn.relu(y + _shortcut(x, 4 * self.width, self.stride))


def _shortcut(x: jax.Array, features: int, stride: int) -> jax.Array:
    if stride == 1 and x.shape[-1] == features:
        return x
    return ConvNorm(features, 1, stride, relu=False, name="shortcut")(x)


RESNETS: dict[str, tuple[type[BasicBlock | Bottleneck], tuple[int, ...]]] = {
    "resnet18": (BasicBlock, (2, 2, 2, 2)),
    "resnet34": (BasicBlock, (3, 4, 6, 3)),
    "resnet50": (Bottleneck, (3, 4, 6, 3)),
    "resnet101": (Bottleneck, (3, 4, 23, 3)),
}


class ResNet(nn.Module):
    """Standardised images `[N, H, W, 3]` to four maps, at strides 4, 8, 16 and 32.

    Attributes:
        variant: A key of `RESNETS`.
        width: Channels of the first stage. ImageNet weights need 64.
        remat: Recompute each block in the backward pass, to save memory.
    """

    variant: str = "resnet18"
    width: int = 64
    remat: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> list[jax.Array]:
        block, depths = RESNETS[self.variant]
        if self.remat:
            block = nn.remat(block)
        x = max_pool(ConvNorm(self.width, 7, 2, name="stem")(x), size=3, stride=2, padding=1)
        features = []
        for stage, depth in enumerate(depths):
            for index in range(depth):
                stride = 2 if stage > 0 and index == 0 else 1
                x = block(self.width << stage, stride, name=f"stage{stage + 1}_{index}")(x)
            features.append(x)
        return features
