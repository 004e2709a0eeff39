"""FCIS: instance masks from position-sensitive score maps."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from input_pipelines.dataset import Dataset, sample_examples
from input_pipelines.example import Example, Record, size_of
from input_pipelines.loader import Transform
from input_pipelines.predictions import Instances
from input_pipelines.transforms.instances import InstanceAugmentation, InstancePreprocessor
from models.backbones import registry
from models.fcis.loss import Loss
from models.fcis.network import FCIS, ScoreMaps
from models.fcis.regions import Proposer, Regions, decode
from models.fcis.targets import GroundTruth
from trainers.config.keys import INFERENCE, NOT_EXPORT, Key
from trainers.config.rules import FLAG, FRACTION, POSITIVE, RANGE, SHARE, Rule, many, number, whole
from trainers.config.settings import Settings
from trainers.config.shared_keys import shared
from trainers.distributed.mesh import Hardware
from trainers.errors import ConfigError
from trainers.inference.mask_voting import MaskVoting
from trainers.methods import backbones, defaults
from trainers.problems.instances import InstanceProblem
from trainers.task import Batch, View

_PREPROCESSOR_KEYS = ("image_size", "by_orientation", "max_objects", "mask_size")


class FCISMethod(InstanceProblem, backbones.BackboneMethod, name="fcis"):
    backbone_key = "model.name"
    values_per_class = 2  # Outside and inside.
    config_keys = (
        Key("data.by_orientation", False, FLAG, "Turn `data.image_size` to each image's shape."),
        Key("data.mask_size", 56, whole(8, 1024),
            "The side of the grid that holds a label's mask."),
        shared("model.name", default="resnet18", rule=backbones.with_strides(8, 16, 32),
               help="The backbone."),
        *backbones.KEYS,
        Key("model.caffe", False, FLAG, "Stride and pool as the Caffe ResNets do."),
        Key("model.stride", None, Rule("8 or 16", lambda x: type(x) is int and x in (8, 16)),
            "Pixels per cell; by default 8 for small objects."),
        Key("model.head_width", None, whole(2), "The head's channels; the RPN has half as many."),
        Key("model.anchor_sizes", None, many(POSITIVE, 1), "Anchors' sides, in input pixels."),
        Key("model.anchor_ratios", None, many(POSITIVE, 1), "Anchors' heights over their widths."),
        Key("model.candidates", None, whole(), "Proposals before NMS.", commands=INFERENCE),
        Key("model.proposals", None, whole(), "Proposals after NMS.", commands=INFERENCE),
        Key("model.min_proposal", 2, number(), "A proposal's least side, in the image's pixels."),
        Key("augment.zoom", (0.75, 1.33), RANGE, "The zoom, where 1 shows the whole image."),
        defaults.FLIP, defaults.colour_key(0.25),
        Key("loss.anchors", 256, whole(2), "Anchors sampled per image, at most half on objects."),
        Key("loss.regions", None, whole(2), "RoIs sampled per image."),
        Key("loss.object_share", 0.5, SHARE, "The largest share of those RoIs that are objects."),
        Key("loss.background_from", 0.0, number(0, 0.49), "The least IoU of a background RoI."),
        Key("loss.whole_anchors", False, FLAG, "Sample only anchors wholly inside the image."),
        Key("test.refine", True, FLAG, "Read each RoI's corrected box too.", commands=INFERENCE),
        Key("test.min_side", 2, number(), "An RoI's least side in input pixels.",
            commands=INFERENCE),
        Key("test.min_score", 0.001, FRACTION, "The least score that is kept.",
            commands=NOT_EXPORT),
        Key("test.merge_overlap", 0.5, SHARE,
            "The IoU from which an RoI votes on a kept one's mask.",
            commands=NOT_EXPORT),
        Key("test.mask_threshold", 0.4, SHARE, "The probability from which a pixel is in a mask.",
            commands=NOT_EXPORT),
        Key("test.max_detections", None, whole(),
            "Instances per image; by default 100, or more for crowded data.", commands=NOT_EXPORT),
    )  # fmt: skip

    @classmethod
    def suggest(cls, settings: Settings, dataset: Dataset, hardware: Hardware) -> None:
        train, accelerated = dataset.splits["train"], hardware.accelerated
        examples = sample_examples(train, 64)
        settings.suggest_size(defaults.size_like(examples, 640 * 800 if accelerated else 288 * 352))
        most = cls.suggest_slots(settings, dataset)
        fit = InstancePreprocessor(*(settings[f"data.{key}"] for key in _PREPROCESSOR_KEYS)).fit
        sides = defaults.box_sides(examples, lambda example: fit(example)[0])
        if not len(sides):
            sides = np.array(settings["data.image_size"])[None] / 4
        sizes = np.sqrt(sides.prod(1))
        settings.suggest("model.anchor_sizes", _spread(sizes, least_step=1.4))
        settings.suggest("model.anchor_ratios", _spread(sides[:, 1] / sides[:, 0], least_step=1.3))
        settings.suggest("model.stride", 8 if np.median(sizes) < 48 else 16)
        count = max(300 if accelerated else 64, 2 * min(most, 1000))
        count = settings.suggest("model.proposals", count)
        settings.suggest("model.candidates", (20 if accelerated else 8) * count)
        settings.suggest("loss.regions", 128 if accelerated else 32)
        width = 64 if cls.suggest_backbone(settings, hardware).blocks else settings["model.width"]
        settings.suggest("model.head_width", (16 if accelerated else 4) * width)
        settings.suggest(
            "optimizer.freeze", backbones.early_layers(settings, settings["model.name"])
        )
        generated, on_cpu = defaults.Budget(8, 12_000, 4e-3), defaults.Budget(4, 3200, 6e-4)
        budget = defaults.image_budget(settings, hardware, len(train), generated, on_cpu)
        defaults.suggest_budget(settings, hardware, len(train), budget)

    @classmethod
    def check(cls, settings: Settings) -> None:
        cls.check_backbone(settings, name := settings["model.name"])
        defaults.require_size(settings["data.image_size"], registry.find(name).size_multiple, 32)
        if (shown := settings["test.shown_score"]) is not None and shown < settings[
            "test.min_score"
        ]:
            raise ConfigError("test.shown_score cannot be under test.min_score.")
        if settings["model.caffe"] and name not in ("resnet50", "resnet101", "resnet152"):
            raise ConfigError("model.caffe is for resnet50, resnet101 and resnet152.")
        if settings["model.caffe"] and settings["model.pretrained"] is True:
            raise ConfigError("With model.caffe, model.pretrained must be a file or False.")

    @functools.cached_property
    def model(self) -> nn.Module:
        model, backbone = self.config.model, registry.find(self.config.model.name)
        return FCIS(
            self.build_backbone(model.width, max_stride=model.stride, caffe=model.caffe),
            len(self.classes),
            anchors_per_cell=len(model.anchor_sizes) * len(model.anchor_ratios),
            proposal_width=model.head_width // 2,
            head_width=model.head_width,
            mean=model.mean,
            std=model.std,
            dtype=self.dtype,
            level=-2 if "max_stride" in backbone.options else backbone.strides.index(model.stride),
        )

    @property
    def preprocessor(self) -> InstancePreprocessor:
        return InstancePreprocessor(*(self.config.data[key] for key in _PREPROCESSOR_KEYS))

    @property
    def proposer(self) -> Proposer:
        model = self.config.model
        anchors = (model.stride, model.anchor_sizes, model.anchor_ratios)
        return Proposer(*anchors, model.candidates, model.proposals, model.min_proposal)

    def augment(self) -> Transform:
        return InstanceAugmentation(self.preprocessor, **self.config.augment)

    def bucket(self, record: Record) -> int:
        width, height = size_of(record) if self.config.data.by_orientation else (0, 0)
        return int(height > width)

    @property
    def input_names(self) -> tuple[str, ...]:
        return "image", "extent", "scale"

    def losses(self, outputs: ScoreMaps, batch: Batch, key: jax.Array) -> dict[str, jax.Array]:
        loss = Loss(self.proposer, **self.config.loss)
        truth = GroundTruth(*(batch[field] for field in GroundTruth._fields))
        terms = jax.vmap(loss)(outputs, truth, jax.random.split(key, len(truth.boxes)))
        return jax.tree.map(jnp.mean, terms)

    def view(self, example: Example, scale: float) -> View:
        height, width = (round(side * scale) for side in self.config.data.image_size)
        return View(dataclasses.replace(self.preprocessor, size=(height, width)).sample(example))

    def decode(self, outputs: ScoreMaps) -> Regions:
        proposer, test = self.proposer, self.config.test
        return jax.vmap(lambda maps: decode(maps, proposer, test.refine, test.min_side))(outputs)

    def objects_in(self, example: Example, view: View, decoded: Any) -> Instances:
        boxes, valid, probabilities, masks = decoded
        size = example.image.shape[:2]
        boxes = np.clip(boxes[valid] / view.sample["scale"], 0, size[::-1] * 2)
        voting = MaskVoting(*(self.config.test[key] for key in MaskVoting._fields))
        return voting(boxes, probabilities[valid, 1:], masks[valid], size)

    def export_usage(self, decoded: bool) -> str:
        return (
            "`image` is uint8 RGB, magnified by `scale` to `extent` (width, height), at the top "
            "left of the grey 114. "
        ) + (
            "For each `valid` region: its box as (x0, y0, x1, y1), `probabilities` of the "
            "background and the `classes`, and a mask over the box. Run NMS per class on them."
            if decoded
            else "The outputs are the proposal network's, and the position-sensitive maps."
        )


def _spread(values: np.ndarray, least_step: float) -> tuple[float, ...]:
    """Three numbers in a geometric row, which cover all but the rarest values."""
    low, high = np.quantile(values, (0.05, 0.95))
    step = max((high / low) ** (1 / 3), least_step)
    return tuple(float(f"{np.sqrt(low * high) * step**n:.3g}") for n in (-1, 0, 1))
