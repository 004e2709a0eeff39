"""Every backbone, declared once: how to build it, its strides and its published weights."""

import functools
import importlib.metadata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn

from models.backbones.context_neck import ContextNeck
from models.backbones.dinov2 import DinoV2
from models.backbones.dla import DLA, DLAS
from models.backbones.resnet import RESNETS, Bottleneck, ResNet
from models.backbones.stdc import STDC, STDCS
from models.backbones.unet import UNetEncoder
from models.errors import ModelError
from models.pretrained import dinov2, timm
from models.pretrained.hub import Arrays, PublishedWeights


class Backbone(NamedTuple):
    #: Takes a width, and gives a module from standardised images to a map at each of `strides`.
    build: Callable[..., nn.Module]
    strides: tuple[int, ...] = (4, 8, 16, 32)
    options: tuple[str, ...] = ()  # The keyword arguments of `build`.
    width: int = 32  # As published, which is what `weights` need.
    weights: PublishedWeights | None = None
    size_multiple: int = 1  # What the sides of its input must divide by.
    blocks: int = 0  # A transformer's. Its frozen ones can be cached.


def _resnet(variant: str, vd: bool = False) -> Backbone:
    # Half of a bottleneck's work is in 1x1 convolutions.
    wide = ("matmul_dtype",) if RESNETS[variant][0] is Bottleneck else ()
    return Backbone(
        functools.partial(ResNet, variant, vd=vd),
        options=("remat", "max_stride", "stages", "caffe", *wide),
        width=64,
        weights=None if vd else timm.imagenet(variant),
    )


def _dla(variant: str) -> Backbone:
    build, weights = functools.partial(DLA, variant), timm.imagenet(variant)
    return Backbone(build, (2, 4, 8, 16, 32), ("remat",), 64, weights, size_multiple=32)


def _dinov2(size: str, width: int, blocks: int, registers: int = 0) -> Backbone:
    def build(width: int, blocks: int = blocks, tokens: bool = False, **options: Any) -> nn.Module:
        """With `tokens` it gives `Tokens`, for a head that was made for them."""
        adapter = ContextNeck((), (128, 64, 32, 16), (1, 2), with_stride_32=True)
        return DinoV2(
            width, blocks, adapter=None if tokens else adapter, registers=registers, **options
        )

    options = ("remat", "blocks", "frozen_blocks", "matmul_dtype", "tokens")
    weights = dinov2.published(size, registers > 0)
    return Backbone(build, (2, 4, 8, 16, 32), options, width, weights, blocks=blocks)


BUILT_IN: dict[str, Backbone] = {
    **{name: _resnet(name) for name in RESNETS},
    "resnet18_narrow": _resnet("resnet18")._replace(width=16, weights=None),
    **{f"{name}_vd": _resnet(name, vd=True) for name in ("resnet50", "resnet101")},
    **{name: _dla(name) for name in DLAS},
    **{x: Backbone(functools.partial(STDC, x), options=("remat",), width=64) for x in STDCS},
    "dinov2_small": _dinov2("small", 384, 12),
    "dinov2_base": _dinov2("base", 768, 12),
    "dinov2_large": _dinov2("large", 1024, 24),
    "dinov2_registers_small": _dinov2("small", 384, 12, registers=4),
    "dinov2_registers_base": _dinov2("base", 768, 12, registers=4),
    "dinov2_registers_large": _dinov2("large", 1024, 24, registers=4),
    "unet": Backbone(UNetEncoder, (1, 2, 4, 8, 16), ("remat",), width=64),
}
_ENTRY_POINTS = "foveal.backbones"
_REGISTERED: dict[str, Backbone] = {}


def register_backbone(
    name: str,
    make: Callable[[int], nn.Module],
    strides: Sequence[int] = (4, 8, 16, 32),
    width: int = 32,
    weights: str | None = None,
    convert: Callable[[Arrays], Arrays] = dict,
) -> None:
    """Offers a backbone. `make(model.width)` maps standardised images to a map at each stride.

    `weights` is a hub name or a safetensors file of the backbone at this `width`. `convert` turns
    that file's tensors into the module's, which are named as in `stem/conv/kernel`.
    """
    if name in BUILT_IN or name == "hourglass104":
        raise ModelError(f"{name} is a built-in backbone. Choose another name.")
    published = PublishedWeights(weights, convert) if weights else None
    _REGISTERED[name] = Backbone(make, tuple(strides), width=width, weights=published)


def find(name: str) -> Backbone:
    """One that has been imported, is built in, or is offered by a package. Raises `KeyError`."""
    if name not in BUILT_IN | _REGISTERED:
        for entry_point in importlib.metadata.entry_points(group=_ENTRY_POINTS, name=name):
            entry_point.load()
    return (BUILT_IN | _REGISTERED)[name]
