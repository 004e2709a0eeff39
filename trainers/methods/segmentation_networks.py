"""The `model` section of a segmentation config: its keys, their checks and its network."""

import flax.linen as nn
from jax.typing import DTypeLike

from models.backbones import registry
from models.backbones.context_neck import ContextNeck
from models.segmentation.deeplab import DeepLabDecoder
from models.segmentation.network import Segmenter
from models.segmentation.ppliteseg import PPLiteSegDecoder
from models.segmentation.subpixel import SubpixelDecoder
from models.segmentation.unet import UNetDecoder
from trainers.config import rules
from trainers.config.config import Config
from trainers.config.keys import Key, when
from trainers.config.measurement import TrainingSet
from trainers.config.shared_keys import shared
from trainers.errors import ConfigError
from trainers.methods import backbones

_WIDTHS = rules.many(rules.whole(), least=1)
KEYS = (
    shared("model.name", rule=rules.one_of("context", "ppliteseg", "deeplabv3p", "unet"),
           help="The decoder."),
    Key("model.backbone", None, backbones.with_strides(4, 8, 16), "The backbone."),
    *backbones.KEYS,
    backbones.STAGES,
    Key("model.max_stride", lambda *_: 32, rules.Rule("8, 16 or 32", lambda x: x in (8, 16, 32)),
        "A ResNet's output stride, past which it dilates.", applies=backbones.RESNET),
    Key("model.widths", (64,), _WIDTHS, "Channels of the decoder's levels, from fine to coarse."),
    Key("model.head_widths", (64,), _WIDTHS,
        "Channels of each output's head, from fine to coarse.",
        applies=when("model.name", "ppliteseg")),
    Key("model.transposed", False, rules.FLAG, "Upsample by transposed convolutions.",
        applies=when("model.name", "unet")),
    Key("model.aux_heads", (), rules.many(rules.whole(0)),
        "The backbone's maps that get auxiliary heads; 0 is the finest."),
    Key("model.edge_head", False, rules.FLAG, "Add an output that predicts edges."),
)  # fmt: skip


def by_backbone(
    config: Config, data: TrainingSet, usual: tuple[int, ...], **others: tuple[int, ...]
) -> tuple[int, ...]:
    """The widths that `others` has under the backbone's name, or else the `usual` ones."""
    return others.get(config["model.backbone"], usual)


def unet_widths(config: Config, data: TrainingSet, widths: tuple[int, ...]) -> tuple[int, ...]:
    """As many of the `widths` as the backbone has levels to skip from."""
    return widths[: _levels(config) - 1]


def _levels(config: Config) -> int:
    backbone = backbones.find(config)
    return config["model.stages"] if "stages" in backbone.options else len(backbone.strides)


def check(config: Config) -> None:
    name, backbone, widths = (config[f"model.{key}"] for key in ("name", "backbone", "widths"))
    levels = _levels(config)
    by_name = {"unet": [levels - 1], "deeplabv3p": [1], "context": [1, 2, 3, 4]}
    counts = by_name.get(name, range(1, levels + 1))
    levels = len(widths) if name == "context" else levels
    if len(widths) not in counts:
        wanted = " or ".join(map(str, counts))
        raise ConfigError(f"{name} on this {backbone} needs {wanted} model.widths.")
    if name == "ppliteseg" and len(config["model.head_widths"]) > len(widths):
        raise ConfigError("model.head_widths cannot have more entries than model.widths.")
    batch = config["train.batch_size"]
    together = min(batch // config["train.accumulate"], config["train.group_size"] or batch)
    if together == 1 and name in ("ppliteseg", "deeplabv3p"):
        raise ConfigError(
            f"{name} normalises a global average over the batch, so a pass needs two images. "
            "Raise train.batch_size, or lower train.accumulate."
        )
    if name == "context" and (config["model.max_stride"] or 32) < 32:
        raise ConfigError("model.name=context needs model.max_stride=32.")
    heads = config["model.aux_heads"]
    if max(heads, default=0) >= levels or len(set(heads)) < len(heads):
        raise ConfigError(f"model.aux_heads takes different backbone maps from 0 to {levels - 1}.")


def build(config: Config, classes: int, backbone: nn.Module, dtype: DTypeLike) -> Segmenter:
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
