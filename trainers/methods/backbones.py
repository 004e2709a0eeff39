"""Choosing, building and loading a method's backbone from its declaration in the registry."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np

from models.backbones import registry
from models.layers.norm import IMAGENET_MEAN, IMAGENET_STD
from trainers.config import rules
from trainers.config.keys import Key
from trainers.config.settings import Settings
from trainers.distributed.mesh import Hardware
from trainers.errors import ConfigError
from trainers.optim import patterns
from trainers.task import Task

KEYS = (
    Key("model.width", None, rules.whole(2),
        "Channels of the backbone's first stage, or of a token."),
    Key("model.mean", IMAGENET_MEAN, rules.row("three numbers from 0 to 1", *[rules.FRACTION] * 3),
        "The RGB mean that images are standardised by.", inherit=True),
    Key("model.std", IMAGENET_STD, rules.row("three numbers above 0", *[rules.POSITIVE] * 3),
        "The RGB standard deviation that images are standardised by.", inherit=True),
)  # fmt: skip
_SCRATCH_WIDTH = 16
_BACKBONE_RATE, _LAYER_DECAY = 0.05, 0.8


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


class BackboneMethod(Task):
    """A base for the methods that take any backbone, which gives them transformers' fine-tuning."""

    #: The config key that names the backbone, and the backbone's place in the network.
    backbone_key: ClassVar[str] = "model.backbone"
    backbone_path: ClassVar[str] = "backbone"
    config_keys: ClassVar[Sequence[Key]] = (
        Key("model.blocks", None, rules.whole(), "Use only this many of a transformer's blocks."),
        Key("model.frozen_blocks", None, rules.whole(0),
            "A transformer's frozen blocks: by default all on a CPU, and none on an accelerator."),
        Key("optimizer.backbone_rate", None, rules.POSITIVE,
            "The factor on the learning rate of a transformer's last block."),
        Key("optimizer.layer_decay", None, rules.SHARE,
            "A further factor for each block before it."),
    )  # fmt: skip

    @classmethod
    def suggest_backbone(
        cls, settings: Settings, hardware: Hardware, repeats: int = 4
    ) -> registry.Backbone:
        """Fills the backbone's settings. With frozen blocks, each view is used `repeats` times."""
        backbone = suggest(settings, settings[cls.backbone_key])
        if "matmul_dtype" in backbone.options and (backbone.blocks or not settings["preset.data"]):
            fastest = settings["train.precision"] or hardware.matmul_precision
            settings.suggest("train.matmul_precision", fastest)
        if not backbone.blocks:
            return backbone
        blocks = settings.suggest("model.blocks", backbone.blocks)
        trained = settings["model.pretrained"] or settings["model.init_from"]
        frozen = blocks if trained and not hardware.accelerated else 0
        frozen = settings.suggest("model.frozen_blocks", frozen)
        if frozen and repeats > 1:
            settings.suggest("train.view_repeats", repeats)
        if frozen < blocks:
            settings.suggest("optimizer.backbone_rate", _BACKBONE_RATE if trained else 1.0)
            settings.suggest("optimizer.layer_decay", _LAYER_DECAY if trained else 1.0)
        return backbone

    @classmethod
    def check_backbone(cls, settings: Settings, name: str | None) -> None:
        """`name` is None for a network without a backbone."""
        if name is not None:
            check(settings, name)
        rates = ("optimizer.backbone_rate", "optimizer.layer_decay")
        if name is None or "matmul_dtype" not in registry.find(name).options:
            settings.refuse(("train.matmul_precision",), "the network has no wide matmuls")
        if name is None or not (most := registry.find(name).blocks):
            keys = ("model.blocks", "model.frozen_blocks", *rates)
            settings.refuse(keys, "the backbone is no transformer")
            return
        blocks, frozen = settings["model.blocks"], settings["model.frozen_blocks"]
        if not frozen <= blocks <= most:
            raise ConfigError(f"{name} needs model.frozen_blocks <= model.blocks <= {most}.")
        if frozen == blocks:
            settings.refuse((*rates, "train.remat"), "model.frozen_blocks covers every block")

    def build_backbone(self, width: int | None, **options: Any) -> nn.Module:
        """The backbone, with those of the config's options and of `options` that it has."""
        config = self.config
        matmul = config.train.matmul_precision
        matmul = jnp.promote_types(self.dtype, matmul) if matmul == "float32" else matmul
        own = {"remat": config.train.remat, "matmul_dtype": matmul}
        own |= {key: config.model[key] for key in ("blocks", "frozen_blocks")}
        return build(config[self.backbone_key], width, **own | options)

    def pretrained(self) -> Mapping[str, np.ndarray]:
        model, name = self.config.model, self.config[self.backbone_key]
        if name is None:
            return super().pretrained()
        unused = [f"*/block{n}" for n in range(model.blocks or 0, registry.find(name).blocks)]
        unused += ["*/stage4_*"] * (model.get("stages") == 3)
        tensors = pretrained(name, model.pretrained, self.backbone_path)
        return {tensor: x for tensor, x in tensors.items() if not patterns.matches(tensor, unused)}

    def _layers(self) -> list[str]:
        """A transformer's layers, from its input on."""
        blocks = [f"block{number}" for number in range(self.config.model.blocks)]
        return [f"{self.backbone_path}/{name}" for name in ("embedding", *blocks, "norm")]

    def frozen_patterns(self) -> Sequence[str]:
        frozen, blocks = self.config.model.frozen_blocks, self.config.model.blocks
        return self._layers()[: frozen + 1 + (frozen == blocks)] if frozen else ()

    def layer_rates(self) -> Sequence[tuple[str, float]]:
        rate, decay = self.config.optimizer.backbone_rate, self.config.optimizer.layer_decay
        if not (self.config.model.blocks and rate):
            return ()
        depths = enumerate(reversed(self._layers()), start=-1)
        return [(layer, rate * decay ** max(depth, 0)) for depth, layer in depths]


def wants_transformer(settings: Settings) -> bool:
    """Whether a run that names no backbone gets DINOv2, and not a ResNet."""
    pretrained = settings["data.path"] or settings["model.pretrained"]
    return bool(pretrained) and not has_resnet_settings(settings)


def has_resnet_settings(settings: Settings, *keys: str) -> bool:
    """Whether a setting was made for a ResNet: one of `keys`, a width, weights or a pattern."""
    names = [f"optimizer.{key}" for key in ("freeze", "rate_multipliers", "no_decay")]
    patterned = any(settings.is_given(key) and settings[key] for key in names)
    other_weights = settings["model.pretrained"] not in (None, True)
    other_weights |= bool(settings.source) and not settings.source.get("model.blocks")
    given = any(map(settings.is_given, ("model.width", "train.remat", *keys)))
    return patterned or other_weights or given
