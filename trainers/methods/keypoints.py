"""Keypoints from a head on CenterNet's boxes."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax

from input_pipelines.example import Example, Record
from input_pipelines.loader import Transform
from input_pipelines.predictions import Keypoints
from input_pipelines.transforms.turning import (
    KeypointTargets,
    TurningAugmentation,
    TurningPreprocessor,
)
from models.centernet.boxes import mirror_boxes
from models.keypoint_head import heatmaps, network
from models.keypoint_head.network import KeypointOutputs
from trainers.config import rules
from trainers.config.config import Config
from trainers.config.keys import INFERENCE, Condition, Key
from trainers.inference.framing import Framing
from trainers.methods import backbones, common_keys, turning
from trainers.methods.centernet_heads import DistanceHead
from trainers.problems.keypoints import KeypointProblem
from trainers.task import Batch, View

_MIRRORS = (
    Condition("data.flip_idx says which points a mirror image swaps",
              lambda config: config["data.flip_idx"] != (), ("data.flip_idx",)),
)  # fmt: skip


class KeypointCenterNet(KeypointProblem, name="keypoints"):
    averages_flips = True
    config_keys: ClassVar[Sequence[Key]] = (
        *turning.KEYS,
        dataclasses.replace(common_keys.FLIP, default=0.0, applies=_MIRRORS),
        Key("model.heatmap_size", 48, common_keys.BY_FOUR, "The side of a point's heatmap.",
            inherit=True),
        Key("model.keypoint_width", 96, common_keys.BY_FOUR,
            "Channels of the keypoint head's coarsest stage."),
        Key("loss.giou_weight", 5.0, rules.number(), "The weight of the boxes' GIoU loss."),
        Key("loss.keypoint_weight", 1.0, rules.number(), "The weight of the heatmaps' loss."),
        Key("loss.regions", 4, rules.whole(), "RoIs per image that train the keypoint head."),
        Key("test.flip", False, rules.FLAG, "Average the points with the mirror image's.",
            applies=_MIRRORS, commands=INFERENCE),
    )  # fmt: skip

    @classmethod
    def check(cls, config: Config) -> None:
        super().check(config)
        turning.check(config)

    @functools.cached_property
    def model(self) -> network.KeypointCenterNet:
        model, points = self.config.model, len(self.config.data.keypoints)
        detector = (
            DistanceHead(self.config).network(len(self.classes), self.dtype).clone(flip=False)
        )
        head = network.KeypointHead(points, model.heatmap_size, model.keypoint_width, self.dtype)
        return network.KeypointCenterNet(detector, head, self.config.loss.regions)

    @property
    def fine_tuning(self) -> backbones.BackboneTuning:
        return backbones.BackboneTuning(self.config)

    @property
    def preprocessor(self) -> TurningPreprocessor:
        data = self.config.data
        return turning.preprocessor(
            self.config, KeypointTargets(len(data.keypoints), data.flip_idx)
        )

    def augment(self) -> Transform:
        return TurningAugmentation(self.preprocessor, **self.config.augment)

    def bucket(self, record: Record) -> int:
        return 0  # Training has one canvas for both orientations.

    def inputs(self, batch: Batch) -> tuple[Any, ...]:
        return batch["image"], batch["boxes"], batch["crowd"]

    def losses(
        self, outputs: KeypointOutputs, batch: Batch, key: jax.Array
    ) -> dict[str, jax.Array]:
        terms = heatmaps.losses(outputs, batch["boxes"], batch["crowd"], batch["keypoints"])
        terms["keypoints"] *= self.config.loss.keypoint_weight
        return DistanceHead(self.config).losses(outputs.detector, batch) | terms

    def view(self, example: Example, scale: float) -> View:
        return turning.view(self.preprocessor, example, scale)

    def infer(self, network: Callable[..., KeypointOutputs], batch: Batch) -> KeypointOutputs:
        outputs = network(images := batch["image"])
        if not self.config.test.flip:
            return outputs
        mirrored = network(images[:, :, ::-1], mirror_boxes(outputs.boxes, images.shape[2]))
        return heatmaps.with_mirror(outputs, mirrored, self.config.data.flip_idx)

    def decode(self, outputs: KeypointOutputs) -> dict[str, jax.Array]:
        return heatmaps.decode(outputs)

    def objects_in(self, example: Example, view: View, decoded: Any) -> Keypoints:
        return Keypoints(**turning.in_the_images_pixels(example, view, decoded, "keypoints"))

    def framing(self) -> Framing:
        return turning.framing(self.config)

    def export_usage(self, decoded: bool) -> str:
        points = "`keypoints` are (x, y, confidence) in its pixels; `labels` index `classes`."
        return turning.USAGE + (points if decoded else "")
