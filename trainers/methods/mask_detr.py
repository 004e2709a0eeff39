"""Instance masks from a head on a detector's boxes."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import jax
import numpy as np

from input_pipelines.example import Example
from input_pipelines.loader import Transform
from input_pipelines.predictions import Instances
from input_pipelines.transforms import padded
from input_pipelines.transforms.instances import InstanceAugmentation
from models.mask_head.loss import mask_losses
from models.mask_head.network import MaskedDetector, MaskHead, MaskOutputs, decode
from trainers.config.config import Config
from trainers.config.keys import NOT_EXPORT, Key, when
from trainers.config.rules import POSITIVE, SHARE, number, one_of, whole
from trainers.inference import mask_pasting
from trainers.inference.framing import Framing
from trainers.methods import backbones, centernet, common_keys, detr, detr_keys
from trainers.methods.detector import Detector
from trainers.problems.instances import InstanceProblem
from trainers.task import Batch, FineTuning, View, declared_keys

_DETECTORS: dict[str, type[Detector]] = {"detr": detr.DETR, "centernet": centernet.CenterNet}
# The mask method does the flip test, and reads its maps from the head of side distances.
_UNDER_MASKS = {"test.flip": False, "model.boxes": "distances"}
_ON_DETR, _ON_CENTERNET = when("model.detector", "detr"), when("model.detector", "centernet")


def _with_maps(network: Any, *inputs: Any) -> tuple[Any, Any]:
    """A detector's outputs, and the feature maps that masks are read from."""
    if hasattr(network, "with_maps"):
        return network.with_maps(*inputs)
    outputs = network(*inputs)
    return outputs, outputs.pyramid


class MaskTuning(FineTuning):
    def __init__(self, detector: FineTuning, head_rate: float) -> None:
        self._detector, self._head_rate = detector, head_rate

    def pretrained(self) -> Mapping[str, np.ndarray]:
        return self._detector.pretrained()

    def frozen_patterns(self) -> Sequence[str]:
        return self._detector.frozen_patterns()

    def layer_rates(self) -> Sequence[tuple[str, float]]:
        return (*self._detector.layer_rates(), ("mask_head", self._head_rate))


class MaskDETR(InstanceProblem, name="mask_detr"):
    config_keys: ClassVar[Sequence[Key]] = (
        Key("model.detector", "detr", one_of(*_DETECTORS), "The detector under the mask head.",
            inherit=True),
        *detr_keys.BACKBONE_KEYS,
        *(dataclasses.replace(key, applies=_ON_DETR + key.applies) for key in detr_keys.KEYS),
        *(dataclasses.replace(key, applies=_ON_CENTERNET) for key in centernet.HEAD_KEYS),
        Key("data.mask_size", 112, whole(8, 1024),
            "The side of the grid that holds a label's mask."),
        Key("model.mask_size", 56, common_keys.BY_FOUR,
            "The side of the grid of a predicted mask.", inherit=True),
        Key("model.mask_width", 64, common_keys.BY_FOUR,
            "Channels of the mask head's coarsest stage."),
        Key("optimizer.mask_head_rate", 1.0, POSITIVE,
            "The factor on the learning rate of the mask head.", recipe_needs=detr_keys.FINE_TUNED),
        common_keys.ZOOM, common_keys.FLIP, common_keys.COLOUR,
        Key("loss.regions", 4, whole(), "RoIs per image that train the mask head."),
        Key("loss.mask_weight", 1.0, number(), "The weight of the masks' cross-entropy and Dice."),
        Key("test.mask_threshold", 0.5, SHARE, "The probability from which a pixel is in a mask.",
            commands=NOT_EXPORT),
        Key("test.nms_overlap", 0.5, SHARE, "The IoU of boxes from which NMS drops an instance.",
            commands=NOT_EXPORT),
    )  # fmt: skip

    @classmethod
    def check(cls, config: Config) -> None:
        _DETECTORS[config["model.detector"]].check(config)

    @functools.cached_property
    def detector(self) -> Detector:
        method = _DETECTORS[self.config.model.detector]
        return method(self.config.replace(_UNDER_MASKS, declared_keys(method)), self.classes)

    @functools.cached_property
    def model(self) -> MaskedDetector:
        detector, model, regions = self.detector, self.config.model, self.config.loss.regions
        matmul_dtype = backbones.matmul_dtype(self.config, self.dtype)
        head = MaskHead(model.mask_size, model.mask_width, self.dtype, matmul_dtype)
        return MaskedDetector(detector.model, _with_maps, detector.decode, head, regions)

    @property
    def fine_tuning(self) -> MaskTuning:
        return MaskTuning(self.detector.fine_tuning, self.config.optimizer.mask_head_rate)

    @property
    def preprocessor(self) -> padded.PaddedInstancePreprocessor:
        data = self.config.data
        return padded.PaddedInstancePreprocessor(
            data.image_size, data.by_orientation, data.max_objects, data.mask_size, data.whole_cells
        )

    def augment(self) -> Transform:
        return InstanceAugmentation(self.preprocessor, **self.config.augment)

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.detector.input_names

    def inputs(self, batch: Batch) -> tuple[Any, ...]:
        return self.detector.inputs(batch), batch["boxes"], batch["crowd"]

    def infer(self, network: Callable[..., MaskOutputs], batch: Batch) -> MaskOutputs:
        return network(super().inputs(batch))

    def losses(self, outputs: MaskOutputs, batch: Batch, key: jax.Array) -> dict[str, jax.Array]:
        terms = mask_losses(outputs, *(batch[x] for x in ("boxes", "crowd", "frames", "masks")))
        weighted = {name: self.config.loss.mask_weight * x for name, x in terms.items()}
        return self.detector.losses(outputs.detector, batch, key) | weighted

    def view(self, example: Example, scale: float) -> View:
        height, width = (round(side * scale) for side in self.config.data.image_size)
        sample = dataclasses.replace(self.preprocessor, size=(height, width)).sample(example)
        return View(padded.trimmed(sample) if self.config.data.by_orientation else sample)

    def decode(self, outputs: MaskOutputs) -> dict[str, jax.Array]:
        return decode(outputs)

    def objects_in(self, example: Example, view: View, decoded: Any) -> Instances:
        size, threshold = example.image.shape[:2], self.config.test.mask_threshold
        regions = decoded["regions"] * np.tile(size[::-1] / view.sample["extent"], 2)
        scores, labels, masks = (decoded[name] for name in ("scores", "labels", "masks"))
        return mask_pasting.paste(regions, scores, labels, masks, size, threshold)

    def framing(self) -> Framing:
        return detr.padded_framing(self.config)

    def export_usage(self, decoded: bool) -> str:
        return detr.canvas_usage(self.config) + (
            "Each of `masks` holds probabilities over one of `regions`, which are (x0, y0, x1, y1) "
            "in the image's pixels; `labels` index `classes`."
            if decoded
            else "Each of `masks` holds logits over one of `boxes`, widened by 1.2."
        )
