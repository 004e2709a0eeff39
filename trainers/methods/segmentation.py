"""Segmentation by a backbone and a decoder: a context neck, PP-LiteSeg, DeepLabV3+ or U-Net."""

import functools
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from ml_collections import ConfigDict

from input_pipelines.dataset import Category, Dataset, sample_examples
from input_pipelines.example import IGNORE, Example
from input_pipelines.transforms.segmentation import ResizeRule, SegmentationAugmentation
from models.segmentation.edges import edge_mask
from trainers.config import rules
from trainers.config.keys import INFERENCE, Key, unless, when
from trainers.config.settings import Settings
from trainers.config.values import nest
from trainers.distributed.mesh import Hardware
from trainers.errors import ConfigError
from trainers.methods import backbones, defaults, segmentation_losses, segmentation_networks
from trainers.problems.segmentation import SegmentationProblem
from trainers.task import Batch

_VIEW_REPEATS = 4
_CPU_RUN_TOKENS = 2_600_000  # Over all the crops that a default run on a CPU trains on.


class SegmenterMethod(SegmentationProblem, backbones.BackboneMethod, name="segmentation"):
    config_keys = (
        Key("data.long_side", None, rules.RANGE,
            "Scale images so their longer side is in this range.",
            applies=unless("data.stretch"), commands=INFERENCE),
        Key("data.stretch", False, rules.FLAG,
            "Stretch images to `data.image_size`, and do not crop."),
        *segmentation_networks.KEYS,
        Key("augment.scale", None, rules.RANGE, "The range of random scales."),
        Key("augment.scale_step", 0.0, rules.number(), "Draw scales in these steps; 0 draws any."),
        Key("augment.aspect", (1.0, 1.0), rules.RANGE,
            "The range of factors on width over height."),
        Key("augment.rotation", 0.0, rules.number(0, 180), "The largest rotation, in degrees."),
        defaults.FLIP, defaults.FLIP_VERTICAL, defaults.colour_key(0.3),
        Key("augment.hue", 0, rules.whole(0),
            "The largest shift of hue, of 256 around the circle."),
        Key("augment.blur", 0.0, rules.FRACTION, "The chance of a Gaussian blur."),
        Key("loss.outputs", None, segmentation_losses.OUTPUTS_RULE,
            "For each output a loss, or a list of losses to mix."),
        Key("loss.coefficients", None, rules.many(rules.number(), least=1),
            "The weight of each output's loss, or one for all."),
        Key("loss.edge_radius", 2, rules.whole(), "Pixels this near to another class are edges.",
            applies=when("model.edge_head")),
        Key("loss.edges_like_paddleseg", False, rules.FLAG,
            "The frame and ignored regions' outlines are edges too.",
            applies=when("model.edge_head")),
    )  # fmt: skip

    def __init__(self, config: ConfigDict, classes: Sequence[Category]) -> None:
        super().__init__(config, classes)
        outputs, loss = segmentation_networks.output_names(config.model), config.loss
        self._terms = segmentation_losses.build_terms(
            outputs, loss.outputs, loss.coefficients, len(classes)
        )

    @classmethod
    def suggest(cls, settings: Settings, dataset: Dataset, hardware: Hardware) -> None:
        train, accelerated = dataset.splits["train"], hardware.accelerated
        examples = sample_examples(train, 100)
        segmentation_networks.choose(settings)
        if settings["model.backbone"] == "unet" and not accelerated:
            settings.suggest("model.width", 16)
        transformer = cls.suggest_backbone(settings, hardware, _VIEW_REPEATS).blocks > 0
        longest = _suggest_sizes(settings, examples, accelerated, transformer)
        # Generated objects already come in all sizes.
        settings.suggest("augment.scale", (0.75, 1.5) if settings["data.path"] else (1, 1.15))
        segmentation_networks.suggest(settings, accelerated)
        _suggest_losses(settings, examples, len(dataset.classes), transformer)
        generated, on_cpu = defaults.Budget(8, 25_600, 9e-3), defaults.Budget(4, 7200, 1e-3)
        if settings["model.name"] == "context":
            generated = generated._replace(images=40_000)
        budget = defaults.image_budget(settings, hardware, len(train), generated, on_cpu)
        if transformer and settings["data.path"]:
            budget = defaults.token_budget(settings, hardware, len(train), _CPU_RUN_TOKENS, 8, 4e-3)
        defaults.suggest_budget(settings, hardware, len(train), budget)
        batch = settings["train.batch_size"]
        together = min(batch // settings["train.accumulate"], settings["train.group_size"] or batch)
        if together == 1 and settings["model.name"] in ("ppliteseg", "deeplabv3p"):
            raise ConfigError(
                f"{settings['model.name']} normalises a global average over the batch, so a pass "
                "needs two images. Raise train.batch_size, or lower train.accumulate."
            )
        settings.suggest("eval.batch_size", hardware.devices * (2 if longest > 256 else 8))

    @classmethod
    def check(cls, settings: Settings) -> None:
        super().check(settings)
        cls.check_backbone(settings, settings["model.backbone"])
        segmentation_networks.check(settings)

    @functools.cached_property
    def model(self) -> nn.Module:
        model = self.config.model
        options = {"max_stride": model.max_stride, "stages": model.stages}
        backbone = self.build_backbone(model.width, tokens=model.name == "context", **options)
        return segmentation_networks.build(self.config, len(self.classes), backbone, self.dtype)

    @property
    def resize_rule(self) -> ResizeRule:
        data = self.config.data
        return ResizeRule(data.long_side, data.image_size if data.stretch else None)

    def augment(self) -> SegmentationAugmentation:
        config = self.config
        return SegmentationAugmentation(config.data.image_size, self.resize_rule, **config.augment)

    def losses(
        self, outputs: list[jax.Array], batch: Batch, key: jax.Array
    ) -> dict[str, jax.Array]:
        loss, labels = self.config.loss, batch["mask"]
        targets = {"labels": labels}
        if self.config.model.edge_head:
            targets["edges"] = edge_mask(labels, loss.edge_radius, loss.edges_like_paddleseg)
        if outputs[0].shape[1:3] != labels.shape[1:]:
            targets = {name: _one_of_four(x, key) for name, x in targets.items()}
        return {name: term(outputs, targets) for name, term in self._terms.items()}

    def decode(self, outputs: list[jax.Array]) -> jax.Array:
        return outputs[0].transpose(0, 3, 1, 2)

    def exported(self, outputs: list[jax.Array]) -> dict[str, jax.Array]:
        return {"logits": outputs[0]}

    def export_usage(self, decoded: bool) -> str:
        data = self.config.data
        scaled = f"scaled so that its longer side lies within {data.long_side}"
        sized = f"stretched to {data.image_size}" if data.stretch else scaled
        return (
            f"`image` is uint8 RGB, {sized}, and mirrored at the bottom and right to this shape. "
            "Each pixel's largest logit, along the last axis, is its index in `classes`."
        )


def _one_of_four(labels: jax.Array, key: jax.Array) -> jax.Array:
    """`labels [N, H, W]` at half the size: a random one of the pixels in each 2x2 block."""
    (n, height, width), (y, x) = labels.shape, jax.random.randint(key, (2,), 0, 2)
    blocks = labels[:, : height // 2 * 2, : width // 2 * 2].reshape(n, height // 2, 2, -1, 2)
    return blocks[:, :, y][..., x]


def _suggest_sizes(
    settings: Settings, examples: Sequence[Example], accelerated: bool, transformer: bool
) -> int:
    """Fills the images' scale and the crop's size, and returns the longest side of an image."""
    sides, limit = [max(x.image.shape[:2]) for x in examples], 2048 if accelerated else 512
    least, longest = 1, min(max(sides), limit)
    if transformer:  # It shrinks its input by 14 / 16, which would lose thin things.
        least, longest = (min(int(side * 16 / 14), limit) for side in (np.median(sides), longest))
    rule = ResizeRule(settings.suggest("data.long_side", (least, longest)))
    typical = np.median([rule(example.image) for example in examples], axis=0)
    height, width = (
        np.clip(typical // 32 * 32, 64, 512 if accelerated else 256).astype(int).tolist()
    )
    settings.suggest_size((height, width))
    return longest


def _suggest_losses(
    settings: Settings, examples: Sequence[Example], classes: int, transformer: bool
) -> None:
    """Rare classes count as much as common ones in mIoU, so the default loss favours them."""
    pixels = sum(
        np.bincount(e.mask.ravel(), minlength=IGNORE + 1) for e in examples if e.mask is not None
    )
    shares = np.asarray(pixels)[:classes] / max(1, np.asarray(pixels)[:classes].sum())
    floor, power = (1.02, 0.75) if transformer else (1.05, 0.5)
    weights = (np.log(floor + shares) ** -power).round(1).tolist()
    entropy = {"name": "cross_entropy", "class_weights": weights}
    by_output: dict[str, tuple[Any, float]] = {
        "main": ([entropy, {"name": "dice", "whole_batch": True}], 1.0),
        segmentation_losses.EDGE: ({"name": "bce", "target": "edges", "balance": True}, 4.0),
    }
    outputs = segmentation_networks.output_names(nest(settings.values)["model"])
    losses, coefficients = zip(
        *(by_output.get(name, (entropy, 0.4)) for name in outputs), strict=True
    )
    settings.suggest("loss.outputs", losses)
    settings.suggest("loss.coefficients", coefficients)
