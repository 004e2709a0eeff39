"""Pieces of default recipes that several methods share: input sizes and training budgets."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from input_pipelines.example import Example
from models.backbones import dinov2
from trainers.config import derive, rules
from trainers.config.keys import Key
from trainers.config.settings import Settings
from trainers.distributed.mesh import Hardware
from trainers.errors import ConfigError

_MAX_SIDE = 8192
FLIP = Key("augment.flip", 0.5, rules.FRACTION, "The chance of a left-right flip.")
FLIP_VERTICAL = Key("augment.flip_vertical", 0.0, rules.FRACTION, "The chance of an up-down flip.")


def colour_key(default: float | None) -> Key:
    text = "The largest change of brightness, contrast and saturation."
    return Key("augment.colour", default, rules.FRACTION, text)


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


class Budget(NamedTuple):
    """A default run's batch size, length and learning rate."""

    batch: int
    images: int  # To train on, in all.
    rate: float


def accelerator_budget(hardware: Hardware, examples: int) -> Budget:
    """The budget for fine-tuning on a training set of `examples` on a GPU or TPU."""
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


def box_sides(examples: Sequence[Example], scale: Callable[[Example], float]) -> np.ndarray:
    """(width, height) `[M, 2]` of all the objects but crowds, in the network's pixels."""
    boxes = np.concatenate([e.objects.boxes[~e.objects.crowd] * scale(e) for e in examples])
    return boxes[:, 2:] - boxes[:, :2]


def size_for_tokens(examples: Sequence[Example], tokens: float) -> tuple[int, int]:
    """A (height, width) of the typical image's shape, which a ViT cuts into about `tokens`."""
    aspect = float(np.median([x.image.shape[1] / x.image.shape[0] for x in examples]))
    rows, columns = (max(2, round(math.sqrt(tokens * x))) for x in (1 / aspect, aspect))
    return rows * dinov2.STRIDE, columns * dinov2.STRIDE


def token_budget(
    settings: Settings, hardware: Hardware, examples: int, tokens: int, batch: int, rate: float
) -> Budget:
    """On a CPU, a small set trains on so many `tokens`, and a large one on 3 views per image."""
    if hardware.accelerated:
        return accelerator_budget(hardware, examples)._replace(rate=rate / 2)
    images = tokens * dinov2.STRIDE**2 // math.prod(settings["data.image_size"])
    repeats = settings["train.view_repeats"] or 1
    if settings["model.frozen_blocks"] != settings["model.blocks"] or repeats == 1:
        images //= 3  # Training the backbone too costs about so much more.
    return Budget(batch, max(min(images, 40_000), repeats * min(3 * examples, 15_000)), rate)
