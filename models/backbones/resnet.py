"""ResNet backbones, by default with the stride on the 3x3 convolution, as timm's weights expect."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from models.layers import ConvNorm, avg_pool, max_pool, repeat_edges


class _Block(nn.Module):
    width: int
    stride: int = 1
    dilation: int = 1
    pooled_shortcut: bool = False
    early_stride: bool = False
    matmul_dtype: DTypeLike | None = None

    def _shortcut(self, x: jax.Array, features: int) -> jax.Array:
        stride = self.stride
        if stride == 1 and x.shape[-1] == features:
            return x
        if stride > 1 and self.pooled_shortcut:
            even = repeat_edges(repeat_edges(x, 1, 0, x.shape[1] % 2), 2, 0, x.shape[2] % 2)
            x, stride = avg_pool(even, size=2, stride=2), 1
        return ConvNorm(
            features, 1, stride, relu=False, matmul_dtype=self.matmul_dtype, name="shortcut"
        )(x)


class BasicBlock(_Block):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = ConvNorm(self.width, 3, self.stride, self.dilation, name="unit1")(x)
        y = ConvNorm(self.width, 3, 1, self.dilation, relu=False, name="unit2")(y)
        return nn.relu(y + self._shortcut(x, self.width))


class Bottleneck(_Block):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        first, second = (self.stride, 1) if self.early_stride else (1, self.stride)
        pointwise = functools.partial(ConvNorm, size=1, matmul_dtype=self.matmul_dtype)
        y = pointwise(self.width, stride=first, name="unit1")(x)
        y = ConvNorm(self.width, 3, second, self.dilation, name="unit2")(y)
        y = pointwise(4 * self.width, relu=False, name="unit3")(y)
        return nn.relu(y + self._shortcut(x, 4 * self.width))


RESNETS: dict[str, tuple[type[_Block], tuple[int, ...]]] = {
    "resnet18": (BasicBlock, (2, 2, 2, 2)),
    "resnet34": (BasicBlock, (3, 4, 6, 3)),
    "resnet50": (Bottleneck, (3, 4, 6, 3)),
    "resnet101": (Bottleneck, (3, 4, 23, 3)),
    "resnet152": (Bottleneck, (3, 8, 36, 3)),
}


class ResNet(nn.Module):
    """Standardised images `[N, H, W, 3]` to four maps, at strides 4, 8, 16 and 32.

    Attributes:
        variant: A key of `RESNETS`.
        width: Channels of the first stage. ImageNet weights need 64.
        remat: Recompute each block in the backward pass, to save memory.
        max_stride: The output stride. Later stages dilate their convolutions instead of striding.
        vd: PaddleSeg's form: three small convolutions as the stem, pooling in the strided
            shortcuts, and a dilation that doubles from block to block in the last stage.
        stages: How many of the four to build, and so how many maps to return.
        caffe: The first ResNets' form: a bottleneck strides in its first 1x1 convolution, and
            the stem's pooling is padded at the bottom and right alone.
        matmul_dtype: What the wide 1x1 convolutions multiply in on a CPU.
    """

    variant: str = "resnet18"
    width: int = 64
    remat: bool = False
    max_stride: int = 32
    vd: bool = False
    stages: int = 4
    caffe: bool = False
    matmul_dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, x: jax.Array) -> list[jax.Array]:
        block, depths = RESNETS[self.variant]
        if self.remat:
            block = nn.remat(block)
        x = self._stem(x)
        if self.caffe:
            x = jnp.pad(x, ((0, 0), (0, 2), (0, 2), (0, 0)))
        x = max_pool(x, size=3, stride=2, padding=0 if self.caffe else 1)
        features = []
        for stage, depth in enumerate(depths[: self.stages]):
            rate = max(1, (4 << stage) // self.max_stride)
            for index in range(depth):
                stride = 2 if stage > 0 and index == 0 and rate == 1 else 1
                dilation = rate << index if self.vd and stage == 3 and rate > 1 else rate
                name = f"stage{stage + 1}_{index}"
                shape = self.width << stage, stride, dilation, self.vd, self.caffe
                x = block(*shape, self.matmul_dtype, name=name)(x)
            features.append(x)
        return features

    @nn.nowrap
    def _stem(self, x: jax.Array) -> jax.Array:
        if not self.vd:
            return ConvNorm(self.width, 7, 2, name="stem")(x)
        x = ConvNorm(self.width // 2, 3, 2, name="stem1")(x)
        return ConvNorm(self.width, name="stem3")(ConvNorm(self.width // 2, name="stem2")(x))
