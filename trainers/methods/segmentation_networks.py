"""The `model` section of a segmentation config: its rules, its defaults and its network."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from models.backbones import registry
from models.backbones.context_neck import ContextNeck
from models.backbones.stdc import STDCS
from models.segmentation.deeplab import DeepLabDecoder
from models.segmentation.network import Segmenter
from models.segmentation.ppliteseg import PPLiteSegDecoder
from models.segmentation.subpixel import SubpixelDecoder
from models.segmentation.unet import UNetDecoder
from trainers.config import rules
from trainers.config.keys import Key, when
from trainers.config.settings import Settings
from trainers.config.shared_keys import shared
from trainers.errors import ConfigError
from trainers.methods import backbones, defaults
from trainers.methods.segmentation_losses import EDGE

_WIDTHS = rules.many(rules.whole(), least=1)
KEYS = (
    shared("model.name", rule=rules.one_of("context", "ppliteseg", "deeplabv3p", "unet"),
           help="The decoder; by default context.", legacy="ppliteseg"),
    Key("model.backbone", None, backbones.with_strides(4, 8, 16), "The backbone."),
    *backbones.KEYS,
    Key("model.stages", None, rules.Rule("3 or 4", lambda x: x in (3, 4)),
        "A ResNet's stages; 3 leaves out most of its parameters."),
    Key("model.max_stride", None, rules.Rule("8, 16 or 32", lambda x: x in (8, 16, 32)),
        "A ResNet's output stride, past which it dilates."),
    Key("model.widths", None, _WIDTHS, "Channels of the decoder's levels, from fine to coarse."),
    Key("model.head_widths", None, _WIDTHS, "Channels of each output's head, from fine to coarse.",
        applies=when("model.name", "ppliteseg")),
    Key("model.transposed", False, rules.FLAG, "Upsample by transposed convolutions.",
        applies=when("model.name", "unet")),
    Key("model.aux_heads", (), rules.many(rules.whole(0)),
        "The backbone's maps that get auxiliary heads; 0 is the finest."),
    Key("model.edge_head", False, rules.FLAG, "Add an output that predicts edges."),
)  # fmt: skip


#: Setting one of these, and no `model.name`, selects PP-LiteSeg on a ResNet, which they are for.
_PPLITESEG_KEYS = (
    *(f"model.{key}" for key in ("stages", "max_stride", "widths", "head_widths", "aux_heads")),
    *("loss.outputs", "loss.coefficients"),
)


def choose(settings: Settings) -> None:
    """Fills `model.name` and `model.backbone`."""
    backbone = settings["model.backbone"]
    convolutional = backbones.has_resnet_settings(settings, *_PPLITESEG_KEYS)
    if backbone is not None:
        convolutional = not registry.find(backbone).blocks
    name = settings.suggest("model.name", "ppliteseg" if convolutional else "context")
    transformer = name == "context" and backbones.wants_transformer(settings)
    usual = "dinov2_small" if transformer else "unet" if name == "unet" else "resnet18"
    settings.suggest("model.backbone", usual)


def suggest(settings: Settings, accelerated: bool) -> None:
    """Fills the rest of the `model` section. An accelerator can afford the published sizes."""
    _suggest_resnet(settings, accelerated)
    name, backbone, width = (settings[f"model.{key}"] for key in ("name", "backbone", "width"))
    width = 64 if registry.find(backbone).blocks else width
    widths: tuple[int, ...]
    if name == "context":
        settings.suggest("model.widths", (64, 96, 192) if accelerated else (32, 48, 64))
    elif name == "unet":
        widths = (width, width, 2 * width, 4 * width)
        settings.suggest("model.widths", widths[: _levels(settings) - 1])
    elif name == "deeplabv3p":
        settings.suggest("model.widths", (256 if accelerated else 2 * width,))
    elif backbone in STDCS:
        settings.suggest("model.widths", (32, 64, 128) if backbone == "stdc1" else (64, 96, 128))
        settings.suggest("model.head_widths", (32 if backbone == "stdc1" else 64, 64, 64))
    else:
        widths = (64, 64, 96, 128) if accelerated else (max(16, width // 2), *[max(32, width)] * 3)
        # From scratch, the coarse levels learn much sooner with heads of their own.
        heads = (
            (64, 64, 64) if accelerated else (32,) if settings["model.pretrained"] else (16, 16, 32)
        )
        levels = len(settings.suggest("model.widths", widths[: _levels(settings)]))
        settings.suggest("model.head_widths", heads[:levels])


def _suggest_resnet(settings: Settings, accelerated: bool) -> None:
    name, backbone = settings["model.name"], settings["model.backbone"]
    if "stages" in registry.find(backbone).options:
        settings.suggest("model.max_stride", 16 if name == "deeplabv3p" else 32)
        # A short run on a CPU gains more from further images than these layers would add.
        frugal = settings["model.pretrained"] and not accelerated
        generated = settings["data.path"] is None and not accelerated
        settings.suggest("model.stages", 3 if frugal or generated else 4)
        if frugal:
            settings.suggest("optimizer.freeze", backbones.early_layers(settings, backbone))


def _levels(settings: Settings) -> int:
    return settings["model.stages"] or len(registry.find(settings["model.backbone"]).strides)


def check(settings: Settings) -> None:
    name, backbone, widths = (settings[f"model.{key}"] for key in ("name", "backbone", "widths"))
    defaults.require_size(settings["data.image_size"], registry.find(backbone).size_multiple, 32)
    levels = _levels(settings)
    by_name = {"unet": [levels - 1], "deeplabv3p": [1], "context": [1, 2, 3, 4]}
    counts = by_name.get(name, range(1, levels + 1))
    levels = len(widths) if name == "context" else levels
    if len(widths) not in counts:
        wanted = " or ".join(map(str, counts))
        raise ConfigError(f"{name} on this {backbone} needs {wanted} model.widths.")
    if name == "ppliteseg" and len(settings["model.head_widths"]) > len(widths):
        raise ConfigError("model.head_widths cannot have more entries than model.widths.")
    if "stages" not in registry.find(backbone).options:
        keys = ("model.max_stride", "model.stages")
        settings.refuse(keys, "the backbone is no ResNet", "model.backbone")
    if name == "context" and (settings["model.max_stride"] or 32) < 32:
        raise ConfigError("model.name=context needs model.max_stride=32.")
    heads = settings["model.aux_heads"]
    if max(heads, default=0) >= levels or len(set(heads)) < len(heads):
        raise ConfigError(f"model.aux_heads takes different backbone maps from 0 to {levels - 1}.")


def output_names(model: Mapping[str, Any]) -> list[str]:
    own = len(model["head_widths"]) - 1 if model["name"] == "ppliteseg" else 0
    auxiliary = [f"aux{number + 1}" for number in range(own + len(model["aux_heads"]))]
    return ["main", *auxiliary, *[EDGE] * model["edge_head"]]


def build(config: ConfigDict, classes: int, backbone: nn.Module, dtype: DTypeLike) -> Segmenter:
    model, remat = config.model, config.train.remat
    decoder: nn.Module
    neck = None
    if model.name == "context":
        neck = ContextNeck(registry.find(model.backbone).strides, model.widths[::-1], (1, 2, 4))
        decoder = SubpixelDecoder(classes)
    elif model.name == "unet":
        decoder = UNetDecoder(classes, model.widths, model.transposed, remat)
    elif model.name == "deeplabv3p":
        coarsest = registry.find(model.backbone).strides[(model.stages or 0) - 1]
        stride = min(coarsest, model.max_stride or coarsest)
        decoder = DeepLabDecoder(classes, model.widths[0], stride)
    else:
        decoder = PPLiteSegDecoder(classes, model.widths, model.head_widths)
    return Segmenter(
        backbone, decoder, model.aux_heads, model.edge_head, model.mean, model.std, dtype, neck
    )
