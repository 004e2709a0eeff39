"""CenterNet: objects as peaks in a heatmap of their centres."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import numpy as np

from input_pipelines.transforms.detection import fit_scale
from models.backbones.dla import DLAS
from models.centernet.network import STRIDE
from trainers.config import rules
from trainers.config.config import Config
from trainers.config.keys import INFERENCE, Key, unless, when
from trainers.config.measurement import Measured, TrainingSet
from trainers.config.shared_keys import shared
from trainers.errors import ConfigError
from trainers.methods import backbones, measurements
from trainers.methods.backbones import HOURGLASS
from trainers.methods.centernet_heads import DistanceHead, SizeHead
from trainers.methods.detector import Detector
from trainers.task import Batch


def _median_side(config: Config, data: TrainingSet) -> float:
    """Of a box, in cells of 4 input pixels."""
    examples, size = measurements.examples_of(config, data), config["data.image_size"]
    sides = measurements.box_sides(examples, lambda example: fit_scale(example, size))
    return round(float(np.median(sides)) / STRIDE, 1) if sides.size else 0


_NAMES = rules.either(rules.one_of(HOURGLASS), backbones.with_strides(4, 8, 16, 32))
_SIZES, _DISTANCES = when("model.boxes", "sizes"), when("model.boxes", "distances")
_DECONV = _SIZES + unless("model.name", HOURGLASS, *DLAS)
#: The head of side distances has these, also under a mask head.
HEAD_KEYS = (
    Key("model.widths", (48, 64), rules.many(rules.whole(), least=1),
        "The neck's channels, from its finest stride up to 16.", applies=_DISTANCES),
    Key("model.dilations", (1, 2, 4, 8), rules.many(rules.whole()),
        "Of the neck's blocks at stride 16, which gather context.", applies=_DISTANCES),
    Key("model.extent_attention", True, rules.FLAG,
        "Tell each cell how far the cells like it extend.", applies=_DISTANCES),
    dataclasses.replace(backbones.STAGES, applies=_DISTANCES + backbones.RESNET),
    Key("model.head_width", 48, rules.whole(), "Channels of each head."),
    Key("model.size_prior", Measured(_median_side), rules.number(),
        "An untrained box's side, in cells of 4 pixels; by default the data's median.",
        follows=("data.image_size",)),
)  # fmt: skip


class CenterNet(Detector, name="centernet"):
    averages_flips = True
    config_keys: ClassVar[Sequence[Key]] = (
        shared("model.name", rule=_NAMES, help="The backbone."),
        Key("model.boxes", "distances", rules.one_of("distances", "sizes"),
            "The box head: side distances with GIoU, or the paper's sizes with L1."),
        *backbones.KEYS,
        *HEAD_KEYS,
        Key("model.neck", (128, 64, 64), rules.row("three widths", *[rules.whole()] * 3),
            "Channels of the neck's three upsampling stages.", applies=_DECONV),
        Key("model.skips", True, rules.FLAG, "Feed the finer maps into the neck.", applies=_DECONV),
        Key("model.deformable", False, rules.FLAG, "Use deformable convolutions in the neck.",
            applies=_SIZES + unless("model.name", HOURGLASS)),
        Key("model.mindspore_wiring", False, rules.FLAG, "Wire the hourglass as MindSpore does.",
            applies=when("model.name", HOURGLASS)),
        Key("loss.size_weight", 0.1, rules.number(), "The weight of the L1 on sizes.",
            applies=_SIZES),
        Key("loss.offset_weight", 1.0, rules.number(), "The weight of the L1 on offsets.",
            applies=_SIZES),
        Key("loss.round_radius_up", False, rules.FLAG,
            "Round the Gaussian's radius as MindSpore does.", applies=_SIZES),
        Key("loss.l1_per_object", False, rules.FLAG,
            "Average L1 per object, and not per coordinate.", applies=_SIZES),
        Key("loss.giou_weight", 5.0, rules.number(), "The weight of the GIoU loss.",
            applies=_DISTANCES),
        Key("test.flip", False, rules.FLAG, "Average with the mirror image.", commands=INFERENCE),
    )  # fmt: skip

    @classmethod
    def check(cls, config: Config) -> None:
        backbones.check(config, multiple=STRIDE)
        if config["model.name"] == HOURGLASS and config.get("model.boxes") != "sizes":
            raise ConfigError(f"{HOURGLASS} needs model.boxes=sizes.")
        if len(config["model.widths"]) > 4:
            raise ConfigError("model.widths takes up to four widths, for strides 2, 4, 8 and 16.")

    @functools.cached_property
    def head(self) -> DistanceHead | SizeHead:
        if self.config.model.boxes == "sizes":
            return SizeHead(self.config)
        return DistanceHead(self.config)

    @functools.cached_property
    def model(self) -> nn.Module:
        return self.head.network(len(self.classes), self.dtype)

    @property
    def fine_tuning(self) -> backbones.BackboneTuning:
        return backbones.BackboneTuning(self.config)

    def inputs(self, batch: Batch) -> tuple[Any, ...]:
        return tuple(batch[name] for name in self.head.training_inputs)

    def losses(self, outputs: Any, batch: Batch, key: jax.Array) -> dict[str, jax.Array]:
        return self.head.losses(outputs, batch)

    def infer(self, network: Callable[..., Any], batch: Batch) -> Any:
        return self.head.infer(network, batch["image"])

    def decode(self, outputs: Any) -> tuple[jax.Array, ...]:
        return self.head.decode(outputs)

    def export_usage(self, decoded: bool) -> str:
        return super().export_usage(decoded) + ("" if decoded else self.head.raw_outputs)
