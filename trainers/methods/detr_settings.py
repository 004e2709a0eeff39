"""DETR's config keys, their defaults for given data and hardware, and their checks."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from input_pipelines.example import Example
from input_pipelines.transforms.padded import CELL
from models.backbones import registry
from models.detr.transformer import TransformerShape
from trainers.config.keys import INFERENCE, Key, when
from trainers.config.rules import DECAY, FLAG, Rule, number, one_of, whole
from trainers.config.settings import Settings
from trainers.config.shared_keys import shared
from trainers.distributed.mesh import Hardware
from trainers.errors import ConfigError
from trainers.methods import backbones, defaults

#: The modules that each value of `model.frozen` stands for.
FROZEN = {"nothing": (), "backbone": ("backbone",), "encoder": ("backbone", "encoder")}
#: The keys for the fields of `TransformerShape`.
SHAPE_KEYS = ("model.token_width", *(f"model.{name}" for name in TransformerShape._fields[1:]))
CANVAS_KEYS = (
    Key("data.by_orientation", None, FLAG, "Turn `data.image_size` to each image's shape.",
        commands=INFERENCE),
    Key("data.whole_cells", None, FLAG, "Stretch each image's sides to multiples of 32 pixels.",
        inherit=True),
)  # fmt: skip
KEYS = (
    shared("model.name", rule=backbones.with_strides(4, 8, 16, 32), help="The backbone."),
    Key("model.pretrained_part", None, one_of("detector", "backbone"),
        "Whether `model.pretrained` means the whole COCO detector or only a backbone.",
        applies=when("model.pretrained")),
    Key("model.frozen", None, one_of(*FROZEN),
        "The last part that does not train; by default nothing on an accelerator."),
    Key("model.stride", None, Rule("8, 16 or 32", lambda x: type(x) is int and x in (8, 16, 32)),
        "Pixels per token. Under 32, a ResNet dilates its last stages."),
    Key("model.token_width", None, whole(4), "Channels of the transformer."),
    Key("model.heads", None, whole(), "Attention heads."),
    Key("model.feedforward", None, whole(), "Channels inside each feed-forward layer."),
    Key("model.encoder_layers", None, whole(0), "Layers of the encoder."),
    Key("model.decoder_layers", None, whole(), "Layers of the decoder."),
    Key("model.queries", None, whole(),
        "The most objects found in an image; by default 100, or more for crowded data."),
    Key("model.dropout", None, DECAY, "The transformer's dropout rate."),
    Key("loss.class_weight", 1.0, number(), "The weight of the classes, in loss and matching."),
    Key("loss.l1_weight", 5.0, number(), "The weight of the boxes' L1 distance."),
    Key("loss.giou_weight", 2.0, number(), "The weight of the boxes' generalised IoU."),
    Key("loss.no_object_weight", 0.1, number(), "The weight of a query that matches no object."),
    Key("loss.auxiliary", True, FLAG, "Apply the loss after every decoder layer."),
    Key("loss.iou_targets", True, FLAG, "Train a matched query's score towards its box's GIoU."),
)  # fmt: skip
_PUBLISHED = {"model.name": "resnet50", "model.width": 64} | dict(
    zip(SHAPE_KEYS[:-1], TransformerShape(), strict=False)
)
_SMALL = TransformerShape(64, 4, 128, encoder_layers=1, decoder_layers=3, queries=16)
# The pixels of a canvas on a CPU, and the side that three quarters of the objects should reach.
_LEAST_PIXELS, _MOST_PIXELS, _OBJECT_SIDE = 480 * 640, 608 * 800, 48
_VIEW_REPEATS = 6
# The work of a default run on a CPU, and of one training image. The unit is a step of the decoder
# on one image, and the other parts are per megapixel.
_CPU_RUN_WORK, _BACKBONE_WORK, _ENCODER_WORK = 3800, 15.5, 4.5


def starts_trained(values: Settings | ConfigDict) -> bool:
    """Whether the backbone does."""
    return bool(values["model.pretrained"] or values["model.init_from"])


def is_fine_tuning(values: Settings | ConfigDict) -> bool:
    """Whether the transformer starts trained too."""
    whole_run = values["model.init_from"] and not values["model.init_only"]
    return bool(
        whole_run or (values["model.pretrained_part"] == "detector" and starts_trained(values))
    )


def suggest_canvas(settings: Settings, examples: Sequence[Example], hardware: Hardware) -> None:
    """The typical image's shape. It may be enlarged, as a token covers 32 pixels."""
    shapes = np.array([example.image.shape[:2] for example in examples])
    turn = settings.suggest("data.by_orientation", hardware.accelerated)
    settings.suggest("data.whole_cells", True)
    shape, pixels = np.median(np.sort(shapes) if turn else shapes, axis=0), 800.0 * 1088
    if not hardware.accelerated:
        sides = defaults.box_sides(examples, lambda x: min(shape / x.image.shape[:2]))
        small = np.quantile(sides.prod(1), 0.25) if len(sides) else np.inf
        wanted = shape.prod() * _OBJECT_SIDE**2 / max(small, 1)
        pixels = np.clip(wanted, _LEAST_PIXELS, _MOST_PIXELS)
    rows, columns = np.maximum(np.rint(shape * np.sqrt(pixels / shape.prod()) / CELL), 2)
    settings.suggest_size((int(rows) * CELL, int(columns) * CELL))


def suggest_network(
    method: type[backbones.BackboneMethod], settings: Settings, hardware: Hardware
) -> None:
    """The published network, or a small one for generated scenes and for a CPU without weights."""
    given = settings["model.pretrained"]
    affordable = settings["data.path"] is not None and (given is not False or hardware.accelerated)
    large = bool(given or affordable)
    name = settings.suggest("model.name", "resnet50" if large else "resnet18")
    fastest = hardware.matmul_precision if large else hardware.precision
    settings.suggest("train.matmul_precision", settings["train.precision"] or fastest)
    backbone = method.suggest_backbone(settings, hardware)
    shape = TransformerShape() if large else _SMALL
    shape = shape._replace(queries=max(shape.queries, settings["data.max_objects"]))
    for key, value in zip(SHAPE_KEYS, shape, strict=True):
        settings.suggest(key, value)
    settings.suggest("model.stride", 32 if large or "max_stride" not in backbone.options else 16)
    if settings["model.pretrained"]:
        fits = all(settings[key] == value for key, value in _PUBLISHED.items())
        settings.suggest("model.pretrained_part", "detector" if fits else "backbone")
    frozen = "nothing"
    if starts_trained(settings) and not (hardware.accelerated or backbone.blocks):
        frozen = "backbone"  # A frozen encoder hides the objects that COCO calls background.
    if settings.suggest("model.frozen", frozen) != "nothing":
        settings.suggest("train.view_repeats", _VIEW_REPEATS)
    elif starts_trained(settings) and not backbone.blocks:
        # As published: a few large images per device would give poor batch statistics.
        norms = ("backbone/*/norm",) * (name in registry.BUILT_IN)
        settings.suggest("optimizer.freeze", (*backbones.early_layers(settings, name), *norms))
    settings.suggest("model.dropout", 0.1 if hardware.accelerated else 0.0)


def suggest_training(settings: Settings, hardware: Hardware, examples: int) -> None:
    """For a set of so many `examples`. On a CPU, a small one gets a fixed amount of work."""
    rate = 7e-5 if is_fine_tuning(settings) else 1e-4 if starts_trained(settings) else 3e-4
    if settings["data.path"] is None:
        budget = defaults.Budget(16, 32_000, rate if starts_trained(settings) else 1e-3)
    elif hardware.accelerated:
        budget = defaults.accelerator_budget(hardware, examples)._replace(rate=rate)
    else:
        frozen, repeats = FROZEN[settings["model.frozen"]], settings["train.view_repeats"] or 1
        backbone = _BACKBONE_WORK * (1 / repeats if frozen else 3)
        encoder = 0 if "encoder" in frozen else _ENCODER_WORK
        work = 1 + (backbone + encoder) * math.prod(settings["data.image_size"]) / 1e6
        images = max(int(_CPU_RUN_WORK / work), min(8 * examples, 40_000))
        budget = defaults.Budget(4, images, rate)
    settings.suggest("optimizer.clip_norm", 0.1)
    defaults.suggest_budget(settings, hardware, examples, budget)


def check(method: type[backbones.BackboneMethod], settings: Settings) -> None:
    backbone = registry.find(name := settings["model.name"])
    if backbone.blocks:
        method.check_backbone(settings, name)
        if settings["model.frozen"] != "nothing":
            raise ConfigError(f"For {name}, use model.frozen_blocks and not model.frozen.")
    else:
        backbones.check(settings, name)
        unread = tuple(key.name for key in backbones.BackboneMethod.config_keys)
        settings.refuse(unread, "the backbone is no transformer")
    if settings["model.frozen"] != "nothing":
        settings.refuse(("train.remat",), "the backbone is frozen")
    if settings["model.stride"] != 32 and "max_stride" not in backbone.options:
        raise ConfigError(f"{name} cannot dilate, so it needs model.stride=32.")
    width, heads = settings["model.token_width"], settings["model.heads"]
    if width % 4 or width % heads:
        raise ConfigError(f"model.token_width={width} must divide by 4 and by model.heads={heads}.")
    if (slots := settings["data.max_objects"]) > (queries := settings["model.queries"]):
        raise ConfigError(
            f"An image may hold data.max_objects={slots} objects, and model.queries={queries} "
            f"could not find them all. Set model.queries={slots}, or lower data.max_objects."
        )
    if settings["model.pretrained"] and settings["model.pretrained_part"] == "detector":
        for key, value in _PUBLISHED.items():
            if settings[key] != value:
                raise ConfigError(
                    f"The COCO detector needs {key}={value}. Or set model.pretrained_part=backbone."
                )


def matmul_dtype(config: ConfigDict, dtype: DTypeLike) -> DTypeLike:
    """`train.matmul_precision`, where full precision is at least that of the activations."""
    chosen = config.train.matmul_precision or "float32"
    return jnp.promote_types(dtype, chosen) if chosen == "float32" else chosen


def canvas_usage(config: ConfigDict) -> str:
    """How an exported model's `image` is made."""
    sides = ", with each side rounded to a multiple of 32" * config.data.whole_cells
    return (
        f"`image` is uint8 RGB, scaled to an `extent` (width, height){sides}, at the top left "
        "of the grey 114. "
    )
