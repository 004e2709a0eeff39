"""A neck that gathers wide context at stride 16, and adds detail on the way to finer strides."""

import itertools

import flax.linen as nn
import jax

from models.backbones.dinov2 import Tokens
from models.layers import BatchNorm, Conv, ConvNorm, resize
from models.layers.extent_attention import ExtentAttention

_STRIDE = 16


class ContextNeck(nn.Module):
    """Standardised images `[N, H, W, C]` and a backbone's maps to a pyramid, finest first.

    The maps of stride 16 and up are summed, and pass residual dilated blocks. Each doubling then
    adds the backbone's map of that stride or, as a ViT has none, that of a stem on the pixels.

    Attributes:
        strides: Of the backbone's maps, unless they are a ViT's `Tokens`.
        widths: Channels at strides 16, 8 and so on. Two end at stride 8, three at 4, four at 2.
        dilations: Of the 3x3 blocks, which together see `16 * sum(dilations)` pixels to each side.
        dropout: The share of the coarse maps' channels that training drops.
        with_stride_32: End the pyramid with a map at stride 32.
        extents: Add `ExtentAttention`, from which boxes are learnt sooner.
    """

    strides: tuple[int, ...] = ()
    widths: tuple[int, ...] = (96, 64)
    dilations: tuple[int, ...] = (1, 2, 4, 8)
    dropout: float = 0.1
    with_stride_32: bool = False
    extents: bool = False

    @nn.compact
    def __call__(self, images: jax.Array, maps: list[jax.Array] | Tokens) -> list[jax.Array]:
        strides = itertools.repeat(_STRIDE) if isinstance(maps, Tokens) else self.strides
        maps = maps.maps if isinstance(maps, Tokens) else maps

        def upsample(x: jax.Array, old: int, new: int) -> jax.Array:
            """Halving rounds an odd side up, so the result is cropped, and not stretched."""
            x = x if old == new else resize(x, (x.shape[1] * old // new, x.shape[2] * old // new))
            return x[:, : -(-images.shape[1] // new), : -(-images.shape[2] // new)]

        drop = nn.Dropout(self.dropout, (1, 2), deterministic=not self.has_rng("dropout"))
        details, coarse = {}, []
        for index, (stride, x) in enumerate(zip(strides, maps, strict=False)):
            if stride < _STRIDE:
                details[stride] = x
                continue
            # In a ViT's middle layers a few channels that code position dwarf all the others.
            x = drop(BatchNorm(name=f"standardise{index}")(x))
            x = Conv(self.widths[0], 1, use_bias=False, name=f"project{index}")(x)
            coarse.append(upsample(x, stride, _STRIDE))
        x = BatchNorm(name="norm")(sum(coarse[1:], coarse[0]))
        if self.extents:
            x += 2 * ExtentAttention(name="extents")(x)
        for index, dilation in enumerate(self.dilations):
            x += ConvNorm(self.widths[0], dilation=dilation, name=f"context{index}")(x)

        pyramid = [x]
        if self.with_stride_32:
            pyramid.append(ConvNorm(self.widths[0], stride=2, name="down")(x))
        details = details or self._stem(images)
        for level, width in enumerate(self.widths[1:], start=1):
            stride = _STRIDE >> level
            x = upsample(Conv(width, 1, name=f"reduce{stride}")(x), 2 * stride, stride)
            if stride in details:
                x += ConvNorm(width, 1, relu=False, name=f"skip{stride}")(details[stride])
            pyramid.insert(0, x := ConvNorm(width, name=f"merge{stride}")(nn.relu(x)))
        return pyramid

    @nn.nowrap
    def _stem(self, x: jax.Array) -> dict[int, jax.Array]:
        maps = {}
        for stride, width in ((2, 16), (4, 32), (8, 64)) if len(self.widths) > 1 else ():
            maps[stride] = x = ConvNorm(width, stride=2, name=f"stem{stride}")(x)
        return maps
