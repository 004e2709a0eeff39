"""Choosing, building and loading a method's backbone from its declaration in the registry."""

from typing import Any

import flax.linen as nn
import numpy as np

from models.backbones import registry
from models.layers.norm import IMAGENET_MEAN, IMAGENET_STD
from trainers.config import rules
from trainers.config.keys import Key
from trainers.config.settings import Settings
from trainers.errors import ConfigError

KEYS = (
    Key("model.width", None, rules.whole(2), "Channels of the backbone's first stage."),
    Key("model.mean", IMAGENET_MEAN, rules.row("three numbers from 0 to 1", *[rules.FRACTION] * 3),
        "The RGB mean that images are standardised by.", inherit=True),
    Key("model.std", IMAGENET_STD, rules.row("three numbers above 0", *[rules.POSITIVE] * 3),
        "The RGB standard deviation that images are standardised by.", inherit=True),
)  # fmt: skip
_SCRATCH_WIDTH = 16


def with_strides(*strides: int) -> rules.Rule:
    """The rule for a key that names any backbone with maps at these strides."""

    def accepts(name: Any) -> bool:
        try:
            return isinstance(name, str) and set(strides) <= set(registry.find(name).strides)
        except KeyError:
            return False

    names = ", ".join(filter(accepts, registry.BUILT_IN))
    return rules.Rule(f"one of {names}, or a backbone of your own after --import", accepts)


def suggest(settings: Settings, name: str) -> registry.Backbone:
    """Published weights for real data, and a narrow network from scratch for generated scenes."""
    backbone, real = registry.find(name), settings["data.path"] is not None
    fits = backbone.weights is not None and settings["model.width"] in (None, backbone.width)
    whole_start = settings["model.init_from"] and not settings["model.init_only"]
    pretrained = settings.suggest("model.pretrained", real and fits and not whole_start)
    narrow = backbone.weights and not (real or pretrained)
    settings.suggest("model.width", _SCRATCH_WIDTH if narrow else backbone.width)
    return backbone


def check(settings: Settings, name: str) -> None:
    backbone = registry.find(name)
    if settings["model.pretrained"] and not backbone.weights:
        raise ConfigError(f"{name} has no pretrained weights: set model.pretrained=False.")
    if settings["model.pretrained"] and settings["model.width"] not in (None, backbone.width):
        raise ConfigError(
            f"Pretrained weights need model.width={backbone.width}. Or set model.pretrained=False."
        )
    if settings["train.remat"] and "remat" not in backbone.options:
        raise ConfigError(f"train.remat would have no effect, because {name} does not support it.")


def early_layers(settings: Settings, name: str) -> tuple[str, ...]:
    """Patterns for `optimizer.freeze`: the pretrained layers whose gradients are least use."""
    layers = registry.find(name).early_layers if settings["model.pretrained"] else ()
    return tuple(f"backbone/{layer}" for layer in layers)


def build(name: str, width: int | None, **options: Any) -> nn.Module:
    """The backbone, with those of the `options` that it has."""
    backbone = registry.find(name)
    own = {key: x for key, x in options.items() if key in backbone.options and x is not None}
    return backbone.build(width or backbone.width, **own)


def pretrained(name: str, source: str | bool, prefix: str = "backbone") -> dict[str, np.ndarray]:
    """The backbone's tensors from `model.pretrained`, named as in a network with it at `prefix`."""
    weights = registry.find(name).weights
    assert weights is not None
    return {f"{prefix}/{tensor}": x for tensor, x in weights.load(source).items()}
