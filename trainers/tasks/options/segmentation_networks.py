"""The `model` section of a segmentation config: its rules, its defaults and its network."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from models.backbones import registry
from models.backbones.resnet import RESNETS, ResNet
from models.backbones.stdc import STDC, STDCS
from models.segmentation.deeplab import DeepLabDecoder
from models.segmentation.network import Segmenter
from models.segmentation.ppliteseg import PPLiteSegDecoder
from models.segmentation.unet import UNetDecoder, UNetEncoder
from trainers.config import rules
from trainers.config.settings import Settings
from trainers.errors import ConfigError
from trainers.tasks.options import defaults
from trainers.tasks.options.segmentation_losses import EDGE

_WIDTHS = rules.optional(rules.many(rules.whole(), least=1))
RULES = defaults.NORMALISATION_RULES | {
    "model.name": rules.one_of("ppliteseg", "deeplabv3p", "unet"),
    "model.backbone": rules.optional(
        defaults.backbones(*RESNETS, "resnet50_vd", "resnet101_vd", *STDCS, "unet")
    ),
    "model.width": rules.optional(rules.whole(2)),
    "model.max_stride": rules.optional(rules.Rule("8, 16 or 32", lambda x: x in (8, 16, 32))),
    "model.stages": rules.optional(rules.Rule("3 or 4", lambda x: x in (3, 4))),
    "model.widths": _WIDTHS,
    "model.head_widths": _WIDTHS,
    "model.transposed": rules.FLAG,
    "model.aux_heads": rules.many(rules.whole(0)),
    "model.edge_head": rules.FLAG,
}


def suggest(settings: Settings, roomy: bool) -> None:
    """`roomy` is for hardware that can afford the published sizes."""
    _suggest_backbone(settings, roomy)
    name, backbone, width = (settings[f"model.{key}"] for key in ("name", "backbone", "width"))
    widths: tuple[int, ...]
    if name == "unet":
        widths = (width, width, 2 * width, 4 * width)
        settings.suggest("model.widths", widths[: _levels(settings) - 1])
    elif name == "deeplabv3p":
        settings.suggest("model.widths", (256 if roomy else 2 * width,))
    elif backbone in STDCS:
        settings.suggest("model.widths", (32, 64, 128) if backbone == "stdc1" else (64, 96, 128))
        settings.suggest("model.head_widths", (32 if backbone == "stdc1" else 64, 64, 64))
    else:
        widths = (64, 64, 96, 128) if roomy else (max(16, width // 2), *[max(32, width)] * 3)
        # From scratch, the coarse levels learn much sooner with heads of their own.
        heads = (64, 64, 64) if roomy else (32,) if settings["model.pretrained"] else (16, 16, 32)
        levels = len(settings.suggest("model.widths", widths[: _levels(settings)]))
        settings.suggest("model.head_widths", heads[:levels])
    _check(settings)


def _suggest_backbone(settings: Settings, roomy: bool) -> None:
    name = settings["model.name"]
    backbone = settings.suggest("model.backbone", "unet" if name == "unet" else "resnet18")
    if backbone in RESNETS:
        defaults.suggest_imagenet(settings, scratch_width=16)
    elif registry.find(backbone):
        defaults.suggest_own_backbone(settings, backbone)
    elif settings.suggest("model.pretrained", False):
        others = ", ".join(RESNETS)
        raise ConfigError(f"There are no ImageNet weights for {backbone}, only for {others}.")
    settings.suggest("model.width", 16 if backbone == "unet" and not roomy else 64)
    if backbone.startswith("resnet"):
        settings.suggest("model.max_stride", 16 if name == "deeplabv3p" else 32)
        # A short run on a CPU gains more from further images than these layers would add.
        frugal = settings["model.pretrained"] and not roomy
        generated = settings["data.path"] is None and not roomy
        settings.suggest("model.stages", 3 if frugal or generated else 4)
        if frugal:
            settings.suggest("optimizer.freeze", defaults.EARLY_LAYERS)


def _levels(settings: Settings) -> int:
    return settings["model.stages"] or (5 if settings["model.backbone"] == "unet" else 4)


def _check(settings: Settings) -> None:
    name, backbone, widths = (settings[f"model.{key}"] for key in ("name", "backbone", "widths"))
    levels = _levels(settings)
    counts = {"unet": [levels - 1], "deeplabv3p": [1]}.get(name, range(1, levels + 1))
    if len(widths) not in counts:
        wanted = " or ".join(map(str, counts))
        raise ConfigError(f"{name} on this {backbone} needs {wanted} model.widths.")
    if name != "ppliteseg":
        settings.refuse(("model.head_widths",), "model.name is not ppliteseg", "model.name")
    elif len(settings["model.head_widths"]) > len(widths):
        raise ConfigError("model.head_widths cannot have more entries than model.widths.")
    if name != "unet":
        settings.refuse(("model.transposed",), "model.name is not unet", "model.name")
    if not backbone.startswith("resnet"):
        settings.refuse(
            ("model.max_stride", "model.stages"), "the backbone is no ResNet", "model.backbone"
        )
    heads = settings["model.aux_heads"]
    if max(heads, default=0) >= levels or len(set(heads)) < len(heads):
        raise ConfigError(f"model.aux_heads takes different backbone maps from 0 to {levels - 1}.")


def output_names(model: Mapping[str, Any]) -> list[str]:
    own = len(model["head_widths"]) - 1 if model["name"] == "ppliteseg" else 0
    auxiliary = [f"aux{number + 1}" for number in range(own + len(model["aux_heads"]))]
    return ["main", *auxiliary, *[EDGE] * model["edge_head"]]


def build(model: ConfigDict, classes: int, remat: bool, dtype: DTypeLike) -> Segmenter:
    backbone: nn.Module
    if model.backbone == "unet":
        backbone = UNetEncoder(model.width, remat)
    elif own := registry.find(model.backbone):
        backbone = own(model.width)
    elif model.backbone in STDCS:
        backbone = STDC(model.backbone, model.width, remat)
    else:
        variant, _, vd = model.backbone.partition("_")
        backbone = ResNet(variant, model.width, remat, model.max_stride, bool(vd), model.stages)
    decoder: nn.Module
    if model.name == "unet":
        decoder = UNetDecoder(classes, model.widths, model.transposed, remat)
    elif model.name == "deeplabv3p":
        coarsest = 16 if model.backbone == "unet" or model.stages == 3 else 32
        stride = min(coarsest, model.max_stride or coarsest)
        decoder = DeepLabDecoder(classes, model.widths[0], stride)
    else:
        decoder = PPLiteSegDecoder(classes, model.widths, model.head_widths)
    return Segmenter(
        backbone, decoder, model.aux_heads, model.edge_head, model.mean, model.std, dtype
    )
