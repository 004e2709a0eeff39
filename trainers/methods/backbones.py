"""A method's backbone, from the config: its keys, its module, its weights and what of it trains."""

from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from models.backbones import registry
from models.layers.norm import IMAGENET_MEAN, IMAGENET_STD
from trainers.config import defaults, rules
from trainers.config.config import Config
from trainers.config.keys import Condition, Key, unless
from trainers.config.measurement import TrainingSet
from trainers.config.shared_keys import shared
from trainers.errors import ConfigError
from trainers.optim import patterns
from trainers.task import FineTuning

#: It is named as a backbone is, but is a whole network.
HOURGLASS = "hourglass104"
_NO_BACKBONE = registry.Backbone(nn.Module, strides=(), width=256)
_NAMES = ("model.name", "model.backbone")
_MAX_SIDE = 8192


def name_in(config: Config) -> str | None:
    return config["model.backbone" if "model.backbone" in config else "model.name"]


def find(config: Config) -> registry.Backbone:
    """The declaration of the config's backbone. Without one, it has no options and no weights."""
    name = name_in(config)
    return _NO_BACKBONE if name in (None, HOURGLASS) else registry.find(str(name))


def starts_trained(config: Config) -> bool:
    return bool(config["model.pretrained"] or config["model.init_from"])


def starts_from_whole_run(config: Config) -> bool:
    return bool(config["model.init_from"] and not config["model.init_only"])


def frozen_blocks(config: Config) -> int:
    """How many blocks of a transformer are frozen; 0 for any other backbone."""
    return config["model.frozen_blocks"] if find(config).blocks else 0


def all_blocks(config: Config, data: TrainingSet) -> int:
    """For a recipe's `model.frozen_blocks`."""
    return config["model.blocks"]


def has_option(option: str, text: str) -> tuple[Condition]:
    """That the backbone takes a keyword argument."""
    return (Condition(text, lambda config: option in find(config).options, _NAMES),)


def _can_be_pretrained(config: Config) -> bool:
    backbone = find(config)
    fits = config.get("model.width") in (None, backbone.width)
    # A recipe's own transformer would be useless untrained, so `check` refuses that instead.
    is_the_recipes = backbone.blocks and not config.given.keys() & set(_NAMES)
    return bool(backbone.weights and (fits or is_the_recipes)) and not starts_from_whole_run(config)


def _has_blocks_to_train(config: Config) -> bool:
    return bool(find(config).blocks) and frozen_blocks(config) != config["model.blocks"]


_BLOCKS = (*_NAMES, "model.blocks", "model.frozen_blocks")
TRAINED = (
    Condition("the backbone starts trained", starts_trained,
              ("model.pretrained", "model.init_from")),
)  # fmt: skip
TRANSFORMER = (
    Condition("the backbone is a transformer, such as dinov2_small",
              lambda config: find(config).blocks, _NAMES),
)  # fmt: skip
CONVOLUTIONAL = (
    Condition("the backbone is convolutional; a transformer has model.frozen_blocks",
              lambda config: not find(config).blocks, _NAMES),
)  # fmt: skip
RESNET = has_option("stages", "the backbone is a ResNet, such as resnet18")
STAGES = Key(
    "model.stages", lambda *_: 4, rules.Rule("3 or 4", lambda x: x in (3, 4)),
    "A ResNet's stages; 3 leaves out most of its parameters.", applies=RESNET,
)  # fmt: skip
_TUNED = (Condition("some blocks of a transformer train", _has_blocks_to_train, _BLOCKS),)
_CACHED = (Condition("some blocks of a transformer are frozen", frozen_blocks, _BLOCKS),)
_WEIGHTS = Condition(
    "the backbone has weights at this width, and no whole run replaces them",
    _can_be_pretrained,
    (*_NAMES, "model.width", "model.init_from", "model.init_only"),
)
TUNING_KEYS = (
    shared("model.pretrained", recipe_needs=(_WEIGHTS,)),
    shared("optimizer.freeze", recipe_needs=TRAINED + CONVOLUTIONAL),
    shared("train.view_repeats", applies=_CACHED, recipe_needs=TRAINED),
    shared("train.matmul_precision", default=defaults.matmul_precision,
           applies=has_option("matmul_dtype", "the backbone has wide matmuls")),
    Key("model.blocks", lambda config, _: find(config).blocks, rules.whole(),
        "Use only this many of a transformer's blocks.", applies=TRANSFORMER),
    Key("model.frozen_blocks", 0, rules.whole(0),
        "How many of a transformer's first blocks are frozen.", applies=TRANSFORMER,
        recipe_needs=TRAINED, follows=("model.blocks",)),
    Key("optimizer.backbone_rate", 1.0, rules.POSITIVE,
        "The factor on the learning rate of a transformer's last block.", applies=_TUNED,
        recipe_needs=TRAINED),
    Key("optimizer.layer_decay", 1.0, rules.SHARE, "A further factor for each block before it.",
        applies=_TUNED, recipe_needs=TRAINED),
)  # fmt: skip
KEYS = (
    *TUNING_KEYS,
    Key("model.width", lambda config, _: find(config).width, rules.whole(2),
        "Channels of the backbone's first stage, or of a token; by default as published.",
        recipe_needs=unless("model.pretrained"), follows=_NAMES),
    Key("model.mean", IMAGENET_MEAN, rules.row("three numbers from 0 to 1", *[rules.FRACTION] * 3),
        "The RGB mean that images are standardised by.", inherit=True),
    Key("model.std", IMAGENET_STD, rules.row("three numbers above 0", *[rules.POSITIVE] * 3),
        "The RGB standard deviation that images are standardised by.", inherit=True),
)  # fmt: skip


def with_strides(*strides: int) -> rules.Rule:
    """The rule for a key that names any backbone with maps at these strides."""

    def accepts(name: Any) -> bool:
        try:
            return isinstance(name, str) and set(strides) <= set(registry.find(name).strides)
        except KeyError:
            return False

    names = ", ".join(filter(accepts, registry.BUILT_IN))
    return rules.Rule(f"one of {names}, or a backbone of your own after --import", accepts)


def check(config: Config, multiple: int = 1, least: int = 32, pads: bool = False) -> None:
    """The input's sides must be a `multiple` from `least` up, and suit the backbone.

    A method that `pads` the input for its backbone need not mind the latter.
    """
    backbone, name = find(config), name_in(config) or config["model.name"]
    size = config["data.image_size"]
    multiple = multiple if pads else max(multiple, backbone.size_multiple)
    if any(side % multiple or not least <= side <= _MAX_SIDE for side in size):
        raise ConfigError(
            f"data.image_size={size} is impossible for this network: each side must be a "
            f"multiple of {multiple}, from {least} to {_MAX_SIDE}."
        )
    if config["model.pretrained"] and not backbone.weights:
        raise ConfigError(f"{name} has no pretrained weights: set model.pretrained=False.")
    if config["model.pretrained"] and config["model.width"] not in (None, backbone.width):
        key = "model.backbone" if "model.backbone" in config else "model.name"
        raise ConfigError(
            f"{name}'s pretrained weights need model.width={backbone.width}. Add "
            f"--config.{key}=resnet18 or --config.model.pretrained=False, to train from scratch."
        )
    if "remat" not in backbone.options and name != HOURGLASS:
        config.refuse(("train.remat",), f"{name} does not support it")
    if backbone.blocks:
        if not (frozen := frozen_blocks(config)) <= config["model.blocks"] <= backbone.blocks:
            raise ConfigError(
                f"{name} needs model.frozen_blocks <= model.blocks <= {backbone.blocks}."
            )
        if frozen == config["model.blocks"]:
            config.refuse(("train.remat",), "model.frozen_blocks covers every block")


def matmul_dtype(config: Config, dtype: DTypeLike) -> DTypeLike:
    """`train.matmul_precision`, where full precision is at least that of the activations."""
    chosen = config["train.matmul_precision"] or "float32"
    return jnp.promote_types(dtype, chosen) if chosen == "float32" else chosen


def build(config: Config, dtype: DTypeLike, width: int | None, **options: Any) -> nn.Module:
    """The backbone, with those of the config's options and of `options` that it has."""
    backbone = find(config)
    usual = {"remat": config.train.remat, "blocks": config.model.blocks}
    usual["frozen_blocks"] = frozen_blocks(config)
    if config.train.matmul_precision:
        usual["matmul_dtype"] = matmul_dtype(config, dtype)
    own = {k: x for k, x in (usual | options).items() if k in backbone.options and x is not None}
    return backbone.build(width or backbone.width, **own)


class BackboneTuning(FineTuning):
    def __init__(self, config: Config, path: str = "backbone", values_per_class: int = 1) -> None:
        """`path` is the backbone's place in the network."""
        self.config, self.path, self.values_per_class = config, path, values_per_class

    def pretrained(self) -> Mapping[str, np.ndarray]:
        model, backbone = self.config.model, find(self.config)
        if backbone.weights is None:
            return super().pretrained()
        unused = [f"block{number}" for number in range(model.blocks or 0, backbone.blocks)]
        if model.get("stages") == 3:
            unused.append("stage4_*")
        tensors = backbone.weights.load(model.pretrained).items()
        return {f"{self.path}/{n}": x for n, x in tensors if not patterns.matches(n, unused)}

    def _layers(self) -> list[str]:
        """A transformer's layers, from its input on."""
        blocks = [f"block{number}" for number in range(self.config.model.blocks)]
        return [f"{self.path}/{name}" for name in ("embedding", *blocks, "norm")]

    def frozen_patterns(self) -> Sequence[str]:
        if not (frozen := frozen_blocks(self.config)):
            return ()
        layers = self._layers()
        return layers if frozen == self.config.model.blocks else layers[: frozen + 1]

    def layer_rates(self) -> Sequence[tuple[str, float]]:
        if not _has_blocks_to_train(self.config):
            return ()
        rate, decay = self.config.optimizer.backbone_rate, self.config.optimizer.layer_decay
        depths = enumerate(reversed(self._layers()), start=-1)
        return [(layer, rate * decay ** max(depth, 0)) for depth, layer in depths]
