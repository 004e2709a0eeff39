"""CenterNet with a rotated box at each centre."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax

from input_pipelines.example import Example, Record
from input_pipelines.loader import Transform
from input_pipelines.predictions import RotatedBoxes
from input_pipelines.transforms.turning import (
    TurningAugmentation,
    TurningPreprocessor,
    rotated_targets,
)
from models.centernet import rotated_network
from models.centernet.distance_network import DistanceOutputs
from models.centernet.network import STRIDE
from models.centernet.rotated import RotatedHead
from trainers.config import rules
from trainers.config.config import Config
from trainers.config.keys import INFERENCE, Key
from trainers.inference.framing import Framing
from trainers.methods import backbones, common_keys, turning
from trainers.methods.centernet_heads import DistanceHead
from trainers.problems.rotated import RotatedProblem
from trainers.task import Batch, View


class RotatedCenterNet(RotatedProblem, name="rotated"):
    averages_flips = True
    config_keys: ClassVar[Sequence[Key]] = (
        *turning.KEYS,
        common_keys.FLIP,
        Key("loss.overlap_weight", 1.0, rules.number(), "The weight of the loss on rotated IoU."),
        Key("loss.code_weight", 1.0, rules.number(), "The weight of the L1 on a box's code."),
        Key("test.flip", False, rules.FLAG, "Average with the mirror image.", commands=INFERENCE),
    )  # fmt: skip

    @classmethod
    def check(cls, config: Config) -> None:
        turning.check(config)

    @functools.cached_property
    def model(self) -> rotated_network.RotatedCenterNet:
        upright, model, test = DistanceHead(self.config), self.config.model, self.config.test
        return rotated_network.RotatedCenterNet(
            *upright.body(self.dtype),
            RotatedHead(
                len(self.classes), upright.stride, model.head_width, STRIDE * model.size_prior
            ),
            test.max_detections,
            test.flip,
            model.mean,
            model.std,
            self.dtype,
        )

    @property
    def fine_tuning(self) -> backbones.BackboneTuning:
        return backbones.BackboneTuning(self.config)

    @property
    def preprocessor(self) -> TurningPreprocessor:
        return turning.preprocessor(self.config, rotated_targets)

    def augment(self) -> Transform:
        return TurningAugmentation(self.preprocessor, **self.config.augment)

    def bucket(self, record: Record) -> int:
        return 0  # Training has one canvas for both orientations.

    def inputs(self, batch: Batch) -> tuple[Any, ...]:
        return batch["image"], batch["rectangles"], batch["crowd"]

    def losses(
        self, outputs: DistanceOutputs, batch: Batch, key: jax.Array
    ) -> dict[str, jax.Array]:
        labels, loss = (batch["rectangles"], batch["labels"], batch["crowd"]), self.config.loss
        terms = rotated_network.losses(outputs, *labels, self.model.head.stride)
        weights = {"overlap": loss.overlap_weight, "code": loss.code_weight}
        return {
            name: weights.get(name.removeprefix("refined_"), 1) * x for name, x in terms.items()
        }

    def view(self, example: Example, scale: float) -> View:
        return turning.view(self.preprocessor, example, scale)

    def infer(self, network: Callable[..., DistanceOutputs], batch: Batch) -> DistanceOutputs:
        return network(batch["image"])

    def decode(self, outputs: DistanceOutputs) -> dict[str, jax.Array]:
        return rotated_network.decode(outputs)

    def objects_in(self, example: Example, view: View, decoded: Any) -> RotatedBoxes:
        return RotatedBoxes(**turning.in_the_images_pixels(example, view, decoded, "corners"))

    def framing(self) -> Framing:
        return turning.framing(self.config)

    def export_usage(self, decoded: bool) -> str:
        return turning.USAGE + (
            "`corners` are (x, y) in its pixels; `labels` index `classes`." if decoded else ""
        )
