"""The `model` section of a CenterNet config: its rules, its defaults and its network."""

import flax.linen as nn
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from models.backbones import registry
from models.backbones.dla import DLA, DLAS
from models.backbones.resnet import RESNETS, ResNet
from models.centernet.hourglass import HourglassCenterNet
from models.centernet.necks import AggregationNeck, DeconvNeck
from models.centernet.network import STRIDE, CenterNet, Heads
from trainers.config import rules
from trainers.config.settings import Settings
from trainers.errors import ConfigError
from trainers.tasks.options import defaults

HOURGLASS = "hourglass104"
RULES = defaults.NORMALISATION_RULES | {
    "model.name": defaults.backbones(*RESNETS, *DLAS, HOURGLASS),
    "model.width": rules.optional(rules.whole(4)),
    "model.neck": rules.optional(rules.row("three widths", *[rules.whole()] * 3)),
    "model.skips": rules.optional(rules.FLAG),
    "model.deformable": rules.optional(rules.FLAG),
    "model.mindspore_wiring": rules.FLAG,
    "model.head_width": rules.optional(rules.whole()),
    "model.size_prior": rules.optional(rules.number()),
}


def suggest(settings: Settings, roomy: bool) -> None:
    """`roomy` is for hardware that can afford the published sizes."""
    name = settings["model.name"]
    if name == HOURGLASS:
        if settings.suggest("model.pretrained", False):
            raise ConfigError(f"There are no ImageNet weights for {name}.")
        settings.refuse(("model.deformable",), f"{name} has no neck", "model.name")
        settings.suggest("model.head_width", settings.suggest("model.width", 256 if roomy else 32))
    else:
        if name in RESNETS or name in DLAS:
            defaults.suggest_imagenet(settings, scratch_width=16)
        else:
            defaults.suggest_own_backbone(settings, name)
        settings.refuse(("model.mindspore_wiring",), f"{name} is no hourglass", "model.name")
        settings.suggest("model.deformable", name in DLAS and roomy)
        settings.suggest("model.head_width", (256 if name in DLAS else 64) if roomy else 32)
    if name not in (*DLAS, HOURGLASS):
        width = settings["model.width"]
        settings.suggest("model.neck", (2 * width, max(width, 32), max(width, 32)))
        settings.suggest("model.skips", True)
    else:
        settings.refuse(("model.neck", "model.skips"), f"{name} is no ResNet", "model.name")
    # Fine-tuning on a CPU gains more from further images than from these layers' gradients.
    frugal = name in RESNETS and settings["model.pretrained"] and not roomy
    settings.suggest("optimizer.freeze", defaults.EARLY_LAYERS if frugal else ())


def size_multiple(name: str) -> int:
    """What the sides of a network's input must divide by."""
    return 32 if name in DLAS else STRIDE


def build(model: ConfigDict, classes: int, remat: bool, dtype: DTypeLike) -> nn.Module:
    heads = Heads(classes, model.head_width, size_prior=model.size_prior)
    common = {"heads": heads, "mean": model.mean, "std": model.std, "dtype": dtype}
    if model.name == HOURGLASS:
        return HourglassCenterNet(
            width=model.width, mindspore=model.mindspore_wiring, remat=remat, **common
        )
    if model.name in DLAS:
        return CenterNet(
            DLA(model.name, model.width, remat), AggregationNeck(model.deformable), **common
        )
    neck = DeconvNeck(model.neck, model.skips, model.deformable)
    own = None if model.name in RESNETS else registry.find(model.name)
    backbone = own(model.width) if own else ResNet(model.name, model.width, remat)
    return CenterNet(backbone, neck, **common)
