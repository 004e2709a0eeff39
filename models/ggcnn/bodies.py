"""Networks from `[N, H, W, C]` to `[N, H, W, 4]`: quality, cos 2θ, sin 2θ and opening.

The input's height and width must be multiples of the network's `multiple`.
"""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from models.backbones.unet import DoubleConv, UNetEncoder
from models.layers import BatchNorm, Conv, ConvNorm, ConvTranspose, LearntUpsample, max_pool, resize

_HEADS = ("quality", "cos", "sin", "opening")
_INIT: dict[str, Any] = {
    "kernel_init": nn.initializers.xavier_uniform(),
    "bias_init": nn.initializers.zeros,
}
_conv: Callable[..., nn.Module] = functools.partial(Conv, **_INIT)
_conv_transpose: Callable[..., nn.Module] = functools.partial(ConvTranspose, extra=1, **_INIT)


class GGCNN(nn.Module):
    """GG-CNN (Morrison, Corke and Leitner, 2018)."""

    multiple: ClassVar[int] = 12
    width: int = 32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        levels = ((self.width, 9, 3, 3), (self.width // 2, 5, 2, 2), (self.width // 4, 3, 2, 1))
        for level, (width, size, stride, padding) in enumerate(levels):
            x = nn.relu(_conv(width, size, stride, padding=padding, name=f"down{level}")(x))
        for level, shape in reversed(list(enumerate(levels))):
            x = nn.relu(_conv_transpose(*shape, name=f"up{level}")(x))
        return _conv(len(_HEADS), 2, name="heads")(x)


class GGCNN2(nn.Module):
    """GG-CNN2, by the same authors, with dilated convolutions."""

    multiple: ClassVar[int] = 4
    width: int = 16

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for level, sizes in enumerate(((11, 5), (5, 5))):
            for index, size in enumerate(sizes):
                x = nn.relu(_conv(self.width, size, name=f"down{level}_{index}")(x))
            x = max_pool(x, size=2, stride=2)
        for dilation in (2, 4):
            x = nn.relu(_conv(2 * self.width, 5, dilation=dilation, name=f"dilated{dilation}")(x))
        for level in (1, 0):
            x = resize(x, (2 * x.shape[1], 2 * x.shape[2]), align_corners=True)
            x = nn.relu(_conv(self.width, name=f"up{level}")(x))
        return _conv(len(_HEADS), 1, name="heads")(x)


class GGCNN3(nn.Module):
    """A backbone with strides from 2 to 32, whose maps are upsampled and merged in turn."""

    multiple: ClassVar[int] = 32
    backbone: nn.Module

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        *finer, x = self.backbone(x)
        lifted = [x]
        for turn, x in enumerate(reversed(finer)):
            coarser, lifted, width = lifted, [x], x.shape[-1]
            for index, coarse in enumerate(coarser):
                place = f"{turn}_{index}"
                coarse = ConvNorm(width, 1, name=f"project{place}")(coarse)
                both = jnp.concatenate([x, LearntUpsample(name=f"up{place}")(coarse)], -1)
                lifted.append(x := ConvNorm(width, name=f"node{place}")(both))
        x = LearntUpsample(fixed=True)(Conv(x.shape[-1] // 2, 1, name="reduce")(x))
        return _two_layer_heads(x)


class GGCNN4(nn.Module):
    """Modified-GGCNN's U-Net, with the heads of GGCNN3. Each side must be 16 or more."""

    multiple: ClassVar[int] = 1
    width: int = 64

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        *skips, x = UNetEncoder(self.width, name="encoder")(x)
        widths = (self.width // 4, self.width, 2 * self.width, 4 * self.width)
        for level, skip in reversed(list(enumerate(skips))):
            x = ConvTranspose(
                x.shape[-1], size=2, padding=0, bias_init=nn.initializers.zeros, name=f"up{level}"
            )(x)
            # Pooling dropped the last row or column of an odd side.
            x = jnp.pad(x, ((0, 0), (0, skip.shape[1] % 2), (0, skip.shape[2] % 2), (0, 0)))
            x = DoubleConv(widths[level], name=f"merge{level}")(jnp.concatenate([skip, x], -1))
        return _two_layer_heads(x)


def _two_layer_heads(x: jax.Array) -> jax.Array:
    """Adds its layers to the module that calls it."""

    def head(name: str) -> jax.Array:
        y = ConvNorm(x.shape[-1], 1, use_bias=True, relu=False, name=f"{name}_hidden")(x)
        return Conv(1, 1, name=name)(jnp.tanh(y) if name in ("cos", "sin") else nn.relu(y))

    return jnp.concatenate([head(name) for name in _HEADS], -1)


class GRConvNet(nn.Module):
    """GR-ConvNet, variant 3 (Kumra, Joshi and Sahin, 2020)."""

    multiple: ClassVar[int] = 4
    width: int = 32

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def normed(layer: nn.Module, x: jax.Array) -> jax.Array:
            return BatchNorm(name=f"{layer.name}_norm")(layer(x))

        for level, (size, stride) in enumerate(((9, 1), (4, 2), (4, 2))):
            x = nn.relu(normed(_conv(self.width << level, size, stride, name=f"down{level}"), x))
        for block in range(5):
            y = nn.relu(normed(_conv(x.shape[-1], name=f"block{block}_0"), x))
            x += normed(_conv(x.shape[-1], name=f"block{block}_1"), y)
        for level, padding in ((1, 1), (0, 2)):
            up = _conv_transpose(self.width << level, padding=padding, name=f"up{level}")
            x = nn.relu(normed(up, x))
        x = _conv(self.width, 9, name="smooth")(x)  # At stride 1, transposing changes nothing.
        dropout = nn.Dropout(0.1, deterministic=not self.has_rng("dropout"))
        return jnp.concatenate([_conv(1, 2, name=name)(dropout(x)) for name in _HEADS], -1)
