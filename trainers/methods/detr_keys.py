"""DETR's config keys, what is measured for them, and their checks."""

import numpy as np

from input_pipelines.transforms.padded import CELL
from models.detr.transformer import TransformerShape
from trainers.config import defaults
from trainers.config.config import Config
from trainers.config.keys import INFERENCE, Condition, Key, when
from trainers.config.measurement import Measured, TrainingSet
from trainers.config.rules import DECAY, FLAG, POSITIVE, Rule, number, one_of, whole
from trainers.config.shared_keys import shared
from trainers.errors import ConfigError
from trainers.methods import backbones, measurements

#: The modules that each value of `model.frozen` stands for.
FROZEN = {"nothing": (), "backbone": ("backbone",), "encoder": ("backbone", "encoder")}
#: The keys for the fields of `TransformerShape`.
SHAPE_KEYS = ("model.token_width", *(f"model.{name}" for name in TransformerShape._fields[1:]))
_PUBLISHED = {"model.name": "resnet50", "model.width": 64} | dict(
    zip(SHAPE_KEYS[:-1], TransformerShape(), strict=False)
)


def canvas_for(
    config: Config, data: TrainingSet, pixels: tuple[int, int], object_side: int
) -> tuple[int, int]:
    """A (height, width) of the typical image's shape, within (least, most) `pixels`.

    Three quarters of the objects should span `object_side` pixels, so it may enlarge the images.
    """
    examples = measurements.examples_of(config, data)
    shapes = np.array([example.image.shape[:2] for example in examples])
    shape = np.median(np.sort(shapes) if config["data.by_orientation"] else shapes, axis=0)
    sides = measurements.box_sides(examples, lambda x: min(shape / x.image.shape[:2]))
    small = np.quantile(sides.prod(1), 0.25) if len(sides) else np.inf
    area = np.clip(shape.prod() * object_side**2 / max(small, 1), *pixels)
    rows, columns = np.maximum(np.rint(shape * np.sqrt(area / shape.prod()) / CELL), 2)
    return int(rows) * CELL, int(columns) * CELL


def queries_for(config: Config, data: TrainingSet, least: int) -> int:
    """More than the `least` if an image holds more objects."""
    return max(least, config["data.max_objects"])


def same_as_activations(config: Config, data: TrainingSet) -> str:
    """For a narrow transformer, whose matmuls gain nothing from a cast."""
    return config["train.precision"]


def _pretrained_part(config: Config, data: TrainingSet) -> str:
    fits = all(config[key] == value for key, value in _PUBLISHED.items())
    return "detector" if fits else "backbone"


def _transformer_starts_trained(config: Config) -> bool:
    has_coco_weights = config["model.pretrained"] and config["model.pretrained_part"] == "detector"
    return has_coco_weights or backbones.starts_from_whole_run(config)


def _has_frozen_layers(config: Config) -> bool:
    if backbones.find(config).blocks:
        return backbones.frozen_blocks(config) > 0
    return config["model.frozen"] != "nothing"


FINE_TUNED = (
    Condition("DETR's transformer starts trained", _transformer_starts_trained,
              ("model.pretrained_part", "model.init_from", "model.init_only")),
)  # fmt: skip
_CACHED = Condition(
    "the backbone is frozen", _has_frozen_layers, ("model.frozen", "model.frozen_blocks")
)
#: These also hold for CenterNet under a mask head.
BACKBONE_KEYS = (
    shared("model.name", rule=backbones.with_strides(4, 8, 16, 32), help="The backbone."),
    *backbones.KEYS,
    shared("train.view_repeats", applies=(_CACHED,), recipe_needs=backbones.TRAINED),
    shared("train.matmul_precision", default=defaults.matmul_precision),
    Key("data.by_orientation", False, FLAG, "Turn `data.image_size` to each image's shape.",
        commands=INFERENCE, follows=("data.crop_size",)),
    Key("data.whole_cells", False, FLAG, "Stretch each image's sides to multiples of 32 pixels.",
        inherit=True),
    Key("loss.giou_weight", 2.0, number(), "The weight of the boxes' generalised IoU."),
)  # fmt: skip
KEYS = (
    Key("model.pretrained_part", _pretrained_part, one_of("detector", "backbone"),
        "Whether `model.pretrained` means the COCO detector, as it does wherever that fits.",
        applies=when("model.pretrained"), follows=tuple(_PUBLISHED)),
    Key("model.frozen", "nothing", one_of(*FROZEN), "The last part that does not train.",
        applies=backbones.CONVOLUTIONAL, recipe_needs=backbones.TRAINED),
    Key("model.stride", 32, Rule("8, 16 or 32", lambda x: type(x) is int and x in (8, 16, 32)),
        "Pixels per token. Under 32, a ResNet dilates its last stages.",
        applies=backbones.has_option("max_stride", "the backbone is a ResNet, which can dilate")),
    Key("model.token_width", 256, whole(4), "Channels of the transformer."),
    Key("model.heads", 8, whole(), "Attention heads."),
    Key("model.feedforward", 2048, whole(), "Channels inside each feed-forward layer."),
    Key("model.encoder_layers", 6, whole(0), "Layers of the encoder."),
    Key("model.decoder_layers", 6, whole(), "Layers of the decoder."),
    Key("model.queries", Measured(queries_for, least=100), whole(),
        "The most objects found in an image.", follows=("data.max_objects",)),
    Key("model.dropout", 0.0, DECAY, "The transformer's dropout rate."),
    Key("model.prototypes", False, FLAG,
        "Lower the score of a box that looks unlike its class in the backbone's features.",
        recipe_needs=FINE_TUNED),
    Key("test.max_deviation", 2.0, POSITIVE,
        "How many deviations from its class's prototype halve a box's score.",
        applies=when("model.prototypes"), commands=INFERENCE),
    Key("optimizer.convolution_rate", 1.0, POSITIVE,
        "The factor on the learning rate of a convolutional backbone.",
        applies=backbones.CONVOLUTIONAL, recipe_needs=backbones.TRAINED),
    Key("optimizer.class_head_rate", 1.0, POSITIVE,
        "The factor on the learning rate of the class head.", recipe_needs=FINE_TUNED),
    Key("loss.class_weight", 1.0, number(), "The weight of the classes, in loss and matching."),
    Key("loss.l1_weight", 5.0, number(), "The weight of the boxes' L1 distance."),
    Key("loss.no_object_weight", 0.1, number(), "The weight of a query that matches no object."),
    Key("loss.auxiliary", True, FLAG, "Apply the loss after every decoder layer."),
    Key("loss.iou_targets", True, FLAG, "Train a matched query's score towards its box's GIoU."),
)  # fmt: skip


def check(config: Config) -> None:
    backbones.check(config, pads=True)
    if config["model.frozen"] != "nothing":
        config.refuse(("train.remat",), "the backbone is frozen")
    width, heads = config["model.token_width"], config["model.heads"]
    if width % 4 or width % heads:
        raise ConfigError(f"model.token_width={width} must divide by 4 and by model.heads={heads}.")
    if (slots := config["data.max_objects"]) > (queries := config["model.queries"]):
        raise ConfigError(
            f"An image may hold data.max_objects={slots} objects, and model.queries={queries} "
            f"could not find them all. Set model.queries={slots}, or lower data.max_objects."
        )
    misfits = [f"{key}={value}" for key, value in _PUBLISHED.items() if config[key] != value]
    if misfits and config["model.pretrained_part"] == "detector":
        raise ConfigError(
            f"The COCO detector needs {misfits[0]}. Or set model.pretrained_part=backbone."
        )
