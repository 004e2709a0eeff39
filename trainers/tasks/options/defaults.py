"""Pieces of default recipes that several tasks share."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from input_pipelines import readers
from input_pipelines.dataset import Dataset
from input_pipelines.example import Example, Record
from models.backbones import imagenet, registry
from trainers.config import derive, rules
from trainers.config.settings import Settings
from trainers.errors import ConfigError
from trainers.machines.devices import Hardware

_MAX_SIDE = 8192
NORMALISATION_RULES = {
    "model.mean": rules.row("three numbers from 0 to 1", *[rules.FRACTION] * 3),
    "model.std": rules.row("three numbers above 0", *[rules.POSITIVE] * 3),
}


def backbones(*names: str) -> rules.Rule:
    """One of these, or one that a user has registered."""
    own = rules.Rule("a backbone of your own, after --import", lambda x: bool(registry.find(x)))
    return rules.either(rules.one_of(*names), own)


def suggest_own_backbone(settings: Settings, name: str) -> None:
    if settings.suggest("model.pretrained", False) or settings["train.remat"]:
        raise ConfigError(f"{name} has neither model.pretrained nor train.remat.")
    settings.suggest("model.width", 32)


def recognise(settings: Settings, known: Mapping[str, readers.Reader]) -> Dataset:
    """`known` has a reader for each value of `data.format`, in the order in which to try them."""
    return readers.recognise(settings["data.path"], known, settings["data.format"])


def a_few(records: Sequence[Record], count: int = 32) -> list[Example]:
    """Examples from all over a split, to judge it by."""
    return [records[i].load() for i in range(0, len(records), math.ceil(len(records) / count))]


def size_like(examples: Sequence[Example], pixels: int, multiple: int = 32) -> tuple[int, int]:
    """A (height, width) of the typical image's shape, with about `pixels` but not enlarging it."""
    height, width = np.median([example.image.shape[:2] for example in examples], axis=0)
    scale = min(1, math.sqrt(pixels / (height * width)))
    rows, columns = (max(2, round(side * scale / multiple)) for side in (height, width))
    return rows * multiple, columns * multiple


def require_size(size: tuple[int, int], multiple: int, least: int) -> None:
    if any(side % multiple or not least <= side <= _MAX_SIDE for side in size):
        raise ConfigError(
            f"data.image_size={size} is impossible for this network: each side must be a "
            f"multiple of {multiple}, from {least} to {_MAX_SIDE}."
        )


#: A pretrained ResNet's first layers suit any images, and freezing them saves their gradients.
EARLY_LAYERS = ("backbone/stem", "backbone/stage1_*")


class Budget(NamedTuple):
    batch: int
    images: int  # To train on, in all.
    rate: float


def accelerator_budget(hardware: Hardware, examples: int) -> Budget:
    """For fine-tuning."""
    batch = min(16 * hardware.devices, 16 + examples // 400)
    return Budget(batch, max(30_000, min(100 * examples, 1_000_000), 30 * examples), 5e-4)


def image_budget(
    settings: Settings, hardware: Hardware, examples: int, scenes: Budget, on_cpu: Budget
) -> Budget:
    """`on_cpu` is for a small set. A larger one gets eight passes, within reason."""
    if settings["data.path"] is None:
        return scenes
    if hardware.accelerated:
        return accelerator_budget(hardware, examples)
    return on_cpu._replace(images=max(on_cpu.images, min(8 * examples, 40_000)))


def suggest_budget(settings: Settings, hardware: Hardware, examples: int, budget: Budget) -> None:
    """The next batch size that the devices can share, and the steps to two significant digits."""
    shared = math.ceil(budget.batch / hardware.devices) * hardware.devices
    steps = budget.images / settings.suggest("train.batch_size", shared)
    derive.suggest_steps(settings, max(1, int(float(f"{steps:.2g}"))), examples)
    settings.suggest("optimizer.learning_rate", budget.rate)


def suggest_imagenet(settings: Settings, scratch_width: int) -> None:
    """ImageNet weights for real data, and a narrow network from scratch for generated scenes."""
    real = settings["data.path"] is not None
    fits = settings["model.width"] in (None, 64)
    whole_start = settings["model.init_from"] and not settings["model.init_only"]
    pretrained = settings.suggest("model.pretrained", real and fits and not whole_start)
    width = settings.suggest("model.width", 64 if real or pretrained else scratch_width)
    if pretrained and width != 64:
        raise ConfigError("ImageNet weights need model.width=64. Or set model.pretrained=False.")


def imagenet_weights(config: ConfigDict, variant: str) -> Mapping[str, np.ndarray]:
    source = config.model.pretrained
    return imagenet.load(imagenet.default_hub_name(variant) if source is True else source)
