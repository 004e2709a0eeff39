"""The keys of a grasping config: their rules, their defaults, the data and the network."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from input_pipelines import readers
from input_pipelines.dataset import Dataset
from input_pipelines.grasping import camera, rectangles, samples, scenes
from input_pipelines.readers import packed
from input_pipelines.readers.grasps import folds, layouts
from models.backbones.dla import DLA, DLAS
from models.ggcnn.bodies import GGCNN, GGCNN2, GGCNN3, GRConvNet
from models.ggcnn.loss import LOSSES
from models.ggcnn.network import GraspNetwork
from trainers.config import rules
from trainers.config.settings import Settings
from trainers.errors import ConfigError
from trainers.machines.devices import Hardware
from trainers.tasks.options import defaults

_PLAIN: dict[str, Any] = {"ggcnn": GGCNN, "ggcnn2": GGCNN2, "grconvnet": GRConvNet}
_FOLD_KEYS = ("data.split", "data.ds_rotate", "data.split_by")
GRASPNET_KEYS = ("data.camera", "data.best_grasps")
_INTRINSICS = rules.row("(fx, fy, cx, cy)", *[rules.POSITIVE] * 2, *[rules.number(-np.inf)] * 2)
RULES = {
    "data.channels": rules.one_of(*samples.CHANNELS),
    "data.short_side": rules.optional(rules.whole(16)),
    "data.scale": rules.optional(rules.number(0.1, 100)),
    "data.split": rules.number(0.01, 0.999),
    "data.ds_rotate": rules.DECAY,
    "data.split_by": rules.optional(rules.one_of("image", "object")),
    "data.camera": rules.one_of("realsense", "kinect"),
    "data.best_grasps": rules.SHARE,
    "model.name": rules.one_of(*_PLAIN, "ggcnn3"),
    "model.backbone": rules.optional(rules.one_of(*DLAS)),
    "model.width": rules.optional(rules.whole(4)),
    "model.max_opening": rules.optional(rules.POSITIVE),
    "model.remove_table": rules.FLAG,
    "model.depth_gain": rules.POSITIVE,
    "augment.rotate": rules.one_of("any", "quarter", "off"),
    "augment.zoom": rules.RANGE,
    "augment.shift": rules.FRACTION,
    "augment.flip": rules.FRACTION,
    "augment.depth_noise": rules.number(0, 0.1),
    "loss.name": rules.one_of(*LOSSES),
    "test.grasps": rules.whole(1, 64),
    "test.min_quality": rules.FRACTION,
    "test.blur": rules.optional(rules.number(0, 20)),
    "test.peak_distance": rules.optional(rules.whole()),
    "test.border": rules.whole(0),
    "test.paper_crop": rules.optional(rules.whole(16, 4096)),
    "test.intrinsics": rules.optional(rules.either(_INTRINSICS, rules.TEXT)),
}


def open_data(settings: Settings) -> Dataset:
    if settings["data.path"] is None:
        dataset = scenes.dataset(max(32, settings["data.short_side"] or scenes.SIDE))
    else:
        inputs = samples.CHANNELS[settings["data.channels"]]
        which, share = (settings[key] for key in GRASPNET_KEYS)
        known: dict[str, readers.Reader] = {
            "packed": lambda path: packed.read(path, ("grasps", *inputs)),
            "graspnet": lambda path: layouts.graspnet(path, inputs, which, share),
            "jacquard": lambda path: layouts.jacquard(path, inputs),
            "cornell": lambda path: layouts.cornell(path, inputs),
        }
        dataset = defaults.recognise(settings, known)
    if dataset.format != layouts.GRASPNET:
        settings.refuse(GRASPNET_KEYS, "the data are not in GraspNet's layout")
    if dataset.held_out() or settings["data.val_split"] or not settings["eval.enabled"]:
        settings.refuse(_FOLD_KEYS, "no part of the training images is set aside")
    share, rotate, by = (settings[key] for key in _FOLD_KEYS)
    hold_out = functools.partial(folds.hold_out, share=share, rotate=rotate, by=by)
    return dataclasses.replace(dataset, hold_out=hold_out)


def framing(data: ConfigDict) -> samples.Framing:
    return samples.Framing(data.channels, data.image_size, data.scale, data.short_side)


def suggest(settings: Settings, dataset: Dataset, hardware: Hardware) -> None:
    train, name = dataset.splits["train"], settings["model.name"]
    examples = defaults.a_few(train)
    side = int(np.median([min(example.image.shape[:2]) for example in examples]))
    if settings["data.scale"] is None:
        settings.suggest("data.short_side", min(side, 480 if hardware.accelerated else 320))
    keys = ("data.channels", "data.image_size", "data.scale", "data.short_side")
    gain = samples.Framing(*(settings[key] for key in keys)).gain
    openings = np.concatenate(
        [rectangles.parameters(samples.labels(e))[:, 3] * gain(e) for e in examples]
    )
    if not openings.any():
        raise ConfigError(f"The training images in {dataset.source} have no labelled grasps.")
    widest = settings.suggest(
        "model.max_opening", round(1.25 * np.quantile(openings, 0.98), 1).item()
    )
    # The published blur and distance are for openings of up to 150 pixels.
    settings.suggest("test.blur", round(min(max(widest / 75, 1), 20), 1))
    settings.suggest("test.peak_distance", max(round(widest / 7.5), 5))
    crop = 12 * round(widest * (3 if hardware.accelerated else 1.6) / 12)
    settings.suggest_size((min(max(crop, 60), max(round(side * gain(examples[0])), 16)),) * 2)

    if name == "ggcnn3":
        settings.suggest("model.backbone", "dla60")
    settings.suggest("model.width", _PLAIN.get(name, DLA).width)
    if hardware.accelerated and settings["data.path"]:
        budget = defaults.accelerator_budget(hardware, len(train))._replace(rate=2e-3)
    else:
        images = (
            10_000 if settings["data.path"] is None else max(6000, min(20 * len(train), 60_000))
        )
        budget = defaults.Budget(8, images, 3e-3)
    defaults.suggest_budget(settings, hardware, len(train), budget)


def check(settings: Settings) -> None:
    defaults.require_size(settings["data.image_size"], multiple=1, least=16)
    if settings["model.name"] != "ggcnn3":
        settings.refuse(("model.backbone",), "model.name is not ggcnn3", "model.name")
        if settings["train.remat"]:
            raise ConfigError("train.remat would have no effect, because model.name is not ggcnn3.")
    if settings["data.scale"]:
        settings.refuse(("data.short_side",), "data.scale is set")
    if settings["data.channels"] == "rgb":
        keys = ("model.remove_table", "model.depth_gain", "augment.depth_noise", "test.intrinsics")
        settings.refuse(keys, "data.channels=rgb has no depth")
    if isinstance(file := settings["test.intrinsics"], str):
        settings.values["test.intrinsics"] = camera.read_intrinsics(Path(file).expanduser())


def build(model: ConfigDict, remat: bool, dtype: DTypeLike) -> nn.Module:
    if model.name in _PLAIN:
        body = _PLAIN[model.name](model.width)
    else:
        body = GGCNN3(DLA(model.backbone, model.width, remat))
    return GraspNetwork(body, model.remove_table, model.depth_gain, dtype)
