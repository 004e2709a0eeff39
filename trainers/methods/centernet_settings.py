"""CenterNet's config keys, and their defaults for each kind of box head."""

import math
from collections.abc import Sequence

import numpy as np

from input_pipelines.example import Example
from input_pipelines.transforms.detection import fit_scale
from models.backbones import registry
from models.backbones.dla import DLAS
from models.centernet.network import STRIDE
from trainers.config import rules
from trainers.config.keys import INFERENCE, Key, unless, when
from trainers.config.settings import Settings
from trainers.config.shared_keys import shared
from trainers.distributed.mesh import Hardware
from trainers.methods import backbones, defaults

HOURGLASS = "hourglass104"
_NAMES = rules.either(rules.one_of(HOURGLASS), backbones.with_strides(4, 8, 16, 32))
_SIZES, _DISTANCES = when("model.boxes", "sizes"), when("model.boxes", "distances")
_DECONV, _NOT_ORIGINAL = _SIZES + unless("model.name", HOURGLASS, *DLAS), unless("augment.original")
#: The paper's head has these. Setting one selects it, and with it a ResNet.
_SIZE_KEYS = (
    Key("model.neck", None, rules.row("three widths", *[rules.whole()] * 3),
        "Channels of the neck's three upsampling stages.", applies=_DECONV),
    Key("model.skips", None, rules.FLAG, "Feed the finer maps into the neck.", applies=_DECONV),
    Key("model.deformable", None, rules.FLAG, "Use deformable convolutions in the neck.",
        applies=_SIZES + unless("model.name", HOURGLASS)),
    Key("model.mindspore_wiring", False, rules.FLAG, "Wire the hourglass as MindSpore does.",
        applies=when("model.name", HOURGLASS)),
    Key("model.size_prior", None, rules.number(), "An untrained box's side, in cells of 4 pixels."),
    Key("loss.size_weight", 0.1, rules.number(), "The weight of the L1 on sizes.", applies=_SIZES),
    Key("loss.offset_weight", 1.0, rules.number(), "The weight of the L1 on offsets.",
        applies=_SIZES),
    Key("loss.round_radius_up", False, rules.FLAG, "Round the Gaussian's radius as MindSpore does.",
        applies=_SIZES),
    Key("loss.l1_per_object", False, rules.FLAG, "Average L1 per object, and not per coordinate.",
        applies=_SIZES),
)  # fmt: skip
KEYS = (
    shared("model.name", rule=_NAMES, legacy="resnet18",
           help="The backbone; by default dinov2_small, or resnet18 for generated scenes."),
    Key("model.boxes", None, rules.one_of("distances", "sizes"),
        "The box head: side distances with GIoU, or the paper's sizes with L1.", legacy="sizes"),
    *backbones.KEYS,
    Key("model.widths", None, rules.many(rules.whole(), least=1),
        "The neck's channels, from its finest stride up to 16.", applies=_DISTANCES),
    Key("model.head_width", None, rules.whole(), "Channels of each head."),
    *_SIZE_KEYS,
    Key("augment.zoom", None, rules.RANGE, "The zoom, where 1 shows the whole image.",
        applies=_NOT_ORIGINAL, legacy=(0.8, 1.25)),
    Key("augment.aspect", None, rules.number(1), "The largest factor on width over height.",
        applies=_NOT_ORIGINAL, legacy=1.0),
    Key("augment.mosaic", None, rules.FRACTION, "The chance of a mosaic of four images.",
        applies=_NOT_ORIGINAL, legacy=0.0),
    Key("loss.giou_weight", 5.0, rules.number(), "The weight of the GIoU loss.",
        applies=_DISTANCES),
    Key("test.flip", None, rules.FLAG, "Average with the mirror image; by default for DINOv2.",
        commands=INFERENCE, legacy=False),
)  # fmt: skip
#: How often a view is trained on, when its frozen features are kept.
VIEW_REPEATS = 7
_OBJECT_SIDE = 24  # Pixels that the smallest class should span in the input.
_TOKENS_ON_CPU, _TOKENS_ON_ACCELERATOR = (384, 1024), (1024, 2560)
_CPU_RUN_TOKENS = 2_400_000  # Over all the images that a default run on a CPU trains on.


def choose_network(settings: Settings) -> None:
    """Fills `model.boxes` and `model.name`. Whatever was meant for the paper's head selects it."""
    name = settings["model.name"]
    keys = (*(key.name for key in _SIZE_KEYS), "augment.original")
    if name is None:
        paper = backbones.has_resnet_settings(settings, *keys)
    else:
        paper = name == HOURGLASS or not registry.find(name).blocks
    boxes = settings.suggest("model.boxes", "sizes" if paper else "distances")
    transformer = boxes == "distances" and backbones.wants_transformer(settings)
    settings.suggest("model.name", "dinov2_small" if transformer else "resnet18")


def suggest_sizes(settings: Settings, hardware: Hardware, images: int) -> None:
    """The paper's head, for a training set of so many `images`."""
    name, accelerated = settings["model.name"], hardware.accelerated
    if name == HOURGLASS:
        settings.suggest(
            "model.head_width", settings.suggest("model.width", 256 if accelerated else 32)
        )
    else:
        settings.suggest("model.deformable", name in DLAS and accelerated)
        settings.suggest("model.head_width", (256 if name in DLAS else 64) if accelerated else 32)
    if name not in (*DLAS, HOURGLASS):
        width = 64 if registry.find(name).blocks else settings["model.width"]
        settings.suggest("model.neck", (2 * width, max(width, 32), max(width, 32)))
        settings.suggest("model.skips", True)
    for key in ("augment.zoom", "augment.aspect", "augment.mosaic", "test.flip"):
        settings.suggest(key, settings.keys[key].legacy)
    generated, on_cpu = defaults.Budget(8, 14_400, 5e-3), defaults.Budget(4, 3600, 1e-3)
    budget = defaults.image_budget(settings, hardware, images, generated, on_cpu)
    defaults.suggest_budget(settings, hardware, images, budget)


def suggest_distances(
    settings: Settings, hardware: Hardware, examples: Sequence[Example], images: int
) -> None:
    """The head of side distances, for a training set of so many `images` like the `examples`."""
    size, accelerated = settings["data.image_size"], hardware.accelerated
    widths = (48, 96, 192) if accelerated else (32, 48, 64)
    small = _smallest_side(examples, size) < 0.75 * _OBJECT_SIDE
    settings.suggest("model.widths", widths if small else widths[1:])
    settings.suggest("model.head_width", 96 if accelerated else 48)
    real = settings["data.path"] is not None
    settings.suggest("augment.zoom", (0.75, 1.33) if real else (0.8, 1.25))
    settings.suggest("augment.aspect", 1.25 if real else 1.0)
    settings.suggest("augment.mosaic", 0.5 if real else 0.0)
    settings.suggest("test.flip", bool(settings["model.blocks"]))
    budget = defaults.Budget(8, 14_400, 5e-3)
    if real:
        budget = defaults.token_budget(
            settings, hardware, images, _CPU_RUN_TOKENS, batch=4, rate=2e-3
        )
    defaults.suggest_budget(settings, hardware, images, budget)


def input_size(examples: Sequence[Example], hardware: Hardware) -> tuple[int, int]:
    """A (height, width) of the typical image's shape, as large as the smallest class needs."""
    least, most = _TOKENS_ON_ACCELERATOR if hardware.accelerated else _TOKENS_ON_CPU
    base = defaults.size_for_tokens(examples, least)
    gain = _OBJECT_SIDE / _smallest_side(examples, base)
    return defaults.size_for_tokens(examples, min(max(least * gain**2, least), most))


def size_prior(examples: Sequence[Example], size: tuple[int, int]) -> float:
    """The median side of a box, in cells of 4 input pixels."""
    sides = defaults.box_sides(examples, lambda example: fit_scale(example, size))
    return round(float(np.median(sides)) / STRIDE, 1) if sides.size else 0


def _smallest_side(examples: Sequence[Example], size: tuple[int, int]) -> float:
    """The least of the classes' median roots of a box's area, in pixels at the input's `size`."""
    sides = np.sqrt(defaults.box_sides(examples, lambda x: fit_scale(x, size)).prod(-1))
    labels = np.concatenate([x.objects.labels[~x.objects.crowd] for x in examples])
    medians = (float(np.median(sides[labels == label])) for label in np.unique(labels))
    return max(1, min(medians, default=math.inf))
