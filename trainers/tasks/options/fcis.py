"""The keys of an FCIS config: their rules, their defaults, the data and the network."""

import functools

import flax.linen as nn
import numpy as np
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from input_pipelines import scenes
from input_pipelines.dataset import Dataset
from input_pipelines.instances.samples import Framing
from input_pipelines.readers import packed
from models.backbones.resnet import RESNETS, ResNet
from models.fcis.network import FCIS
from models.fcis.regions import Proposer
from trainers.config import rules
from trainers.config.settings import Settings
from trainers.errors import ConfigError
from trainers.machines.devices import Hardware
from trainers.tasks.options import defaults, objects

_FRAMING_KEYS = ("image_size", "by_orientation", "max_objects", "mask_size")
RULES = {
    **defaults.NORMALISATION_RULES,
    **objects.RULES,
    "data.by_orientation": rules.FLAG,
    "data.mask_size": rules.whole(8, 1024),
    "data.class_name": rules.TEXT,
    "model.name": rules.one_of(*RESNETS),
    "model.width": rules.optional(rules.whole(4)),
    "model.caffe": rules.FLAG,
    "model.stride": rules.optional(
        rules.Rule("8 or 16", lambda x: type(x) is int and x in (8, 16))
    ),
    "model.head_width": rules.optional(rules.whole(2)),
    "model.anchor_sizes": rules.optional(rules.many(rules.POSITIVE, least=1)),
    "model.anchor_ratios": rules.optional(rules.many(rules.POSITIVE, least=1)),
    "model.candidates": rules.optional(rules.whole()),
    "model.proposals": rules.optional(rules.whole()),
    "model.min_proposal": rules.number(),
    "augment.zoom": rules.RANGE,
    "augment.flip": rules.FRACTION,
    "augment.colour": rules.FRACTION,
    "loss.anchors": rules.whole(2),
    "loss.regions": rules.optional(rules.whole(2)),
    "loss.object_share": rules.SHARE,
    "loss.background_from": rules.number(0, 0.49),
    "loss.whole_anchors": rules.FLAG,
    "test.refine": rules.FLAG,
    "test.min_side": rules.number(),
    "test.min_score": rules.FRACTION,
    "test.shown_score": rules.FRACTION,
    "test.nms_overlap": rules.SHARE,
    "test.merge_overlap": rules.SHARE,
    "test.mask_threshold": rules.SHARE,
}


def open_data(settings: Settings) -> Dataset:
    if settings["data.path"] is None:
        size = settings.suggest_size((128, 128))
        check(settings)
        dataset = scenes.dataset(size)
    else:
        packs = functools.partial(packed.read, needs=("instances",))
        known = objects.readers_of(masks=True, class_name=settings["data.class_name"])
        dataset = defaults.recognise(settings, {"packed": packs, **known})
    if dataset.format != "instance maps":
        settings.refuse(("data.class_name",), "these data name their own classes")
    return dataset


def framing(data: ConfigDict) -> Framing:
    return Framing(*(data[key] for key in _FRAMING_KEYS))


def suggest(settings: Settings, dataset: Dataset, hardware: Hardware) -> None:
    train, roomy = dataset.splits["train"], hardware.accelerated
    examples = defaults.a_few(train, 64)
    settings.suggest_size(defaults.size_like(examples, 640 * 800 if roomy else 288 * 352))
    most = objects.suggest_slots(settings, dataset, examples)
    fit = Framing(*(settings[f"data.{key}"] for key in _FRAMING_KEYS)).fit
    sides = objects.box_sides(examples, lambda example: fit(example)[0])
    if not len(sides):
        sides = np.array(settings["data.image_size"])[None] / 4
    sizes = np.sqrt(sides.prod(1))
    settings.suggest("model.anchor_sizes", _spread(sizes, least_step=1.4))
    settings.suggest("model.anchor_ratios", _spread(sides[:, 1] / sides[:, 0], least_step=1.3))
    settings.suggest("model.stride", 8 if np.median(sizes) < 48 else 16)
    count = settings.suggest("model.proposals", max(300 if roomy else 64, 2 * min(most, 1000)))
    settings.suggest("model.candidates", (20 if roomy else 8) * count)
    settings.suggest("loss.regions", 128 if roomy else 32)

    defaults.suggest_imagenet(settings, scratch_width=16)
    settings.suggest("model.head_width", (16 if roomy else 4) * settings["model.width"])
    early = defaults.EARLY_LAYERS
    settings.suggest("optimizer.freeze", early if settings["model.pretrained"] else ())
    generated, on_cpu = defaults.Budget(8, 12_000, 4e-3), defaults.Budget(4, 3200, 6e-4)
    budget = defaults.image_budget(settings, hardware, len(train), generated, on_cpu)
    defaults.suggest_budget(settings, hardware, len(train), budget)


def _spread(values: np.ndarray, least_step: float) -> tuple[float, ...]:
    """Three numbers in a geometric row, which cover all but the rarest values."""
    low, high = np.quantile(values, (0.05, 0.95))
    step = max((high / low) ** (1 / 3), least_step)
    return tuple(float(f"{np.sqrt(low * high) * step**n:.3g}") for n in (-1, 0, 1))


def check(settings: Settings) -> None:
    defaults.require_size(settings["data.image_size"], multiple=1, least=32)
    if settings["test.shown_score"] < settings["test.min_score"]:
        raise ConfigError("test.shown_score cannot be under test.min_score.")
    if settings["model.caffe"] and settings["model.name"] in ("resnet18", "resnet34"):
        raise ConfigError("model.caffe is for resnet50 and resnet101.")
    if settings["model.caffe"] and settings["model.pretrained"] is True:
        raise ConfigError(
            "timm's weights do not suit model.caffe. Give model.pretrained a file, or False."
        )


def proposer(model: ConfigDict) -> Proposer:
    anchors = (model.stride, model.anchor_sizes, model.anchor_ratios)
    return Proposer(*anchors, model.candidates, model.proposals, model.min_proposal)


def build(model: ConfigDict, classes: int, remat: bool, dtype: DTypeLike) -> nn.Module:
    return FCIS(
        ResNet(model.name, model.width, remat, max_stride=model.stride, caffe=model.caffe),
        classes,
        anchors_per_cell=len(model.anchor_sizes) * len(model.anchor_ratios),
        proposal_width=model.head_width // 2,
        head_width=model.head_width,
        mean=model.mean,
        std=model.std,
        dtype=dtype,
    )
