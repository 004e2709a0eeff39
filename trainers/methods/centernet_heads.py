"""CenterNet's two ways to predict a box. They share no loss and no decoder."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from models.backbones.context_neck import ContextNeck
from models.backbones.dla import DLAS
from models.centernet import distance_network
from models.centernet.decode import decode, with_mirror
from models.centernet.distances import BoxHead
from models.centernet.hourglass import HourglassCenterNet
from models.centernet.loss import losses
from models.centernet.necks import AggregationNeck, DeconvNeck
from models.centernet.network import STRIDE, CenterNet, Heads
from models.centernet.targets import make_targets
from trainers.config.config import Config
from trainers.methods import backbones
from trainers.task import Batch


class DistanceHead:
    """Distances to a box's four sides, under a GIoU loss. The outputs are `DistanceOutputs`."""

    #: In training, the second pass refines the labelled boxes.
    training_inputs = ("image", "boxes", "crowd")
    raw_outputs = ""

    def __init__(self, config: Config) -> None:
        self._config, self.stride = config, 32 >> len(config.model.widths)

    def body(self, dtype: DTypeLike) -> tuple[nn.Module, ContextNeck]:
        """The backbone and the neck."""
        model = self._config.model
        strides, widths = backbones.find(self._config).strides, model.widths[::-1]
        return (
            backbones.build(self._config, dtype, model.width, tokens=True, stages=model.stages),
            ContextNeck(strides, widths, model.dilations, extents=model.extent_attention),
        )

    def network(self, classes: int, dtype: DTypeLike) -> distance_network.DistanceCenterNet:
        model, test = self._config.model, self._config.test
        return distance_network.DistanceCenterNet(
            *self.body(dtype),
            BoxHead(classes, self.stride, model.head_width, STRIDE * model.size_prior),
            test.max_detections,
            test.flip,
            model.mean,
            model.std,
            dtype,
        )

    def losses(self, outputs: Any, batch: Batch) -> dict[str, jax.Array]:
        labels, giou = (
            (batch["boxes"], batch["labels"], batch["crowd"]),
            self._config.loss.giou_weight,
        )
        terms = distance_network.losses(outputs, *labels, self.stride)
        return {name: giou * x if name.endswith("giou") else x for name, x in terms.items()}

    def infer(self, network: Callable[..., Any], images: jax.Array) -> Any:
        return network(images)  # It does the flip test itself.

    def decode(self, outputs: Any) -> tuple[jax.Array, ...]:
        return outputs.peaks


class SizeHead:
    """The paper's size and offset at each centre, under L1. Each stack outputs `CenterMaps`."""

    training_inputs = ("image",)
    raw_outputs = "The maps have a stride of 4: class logits, (width, height) and (x, y) offsets."

    def __init__(self, config: Config) -> None:
        self._config = config

    def network(self, classes: int, dtype: DTypeLike) -> nn.Module:
        config, model = self._config, self._config.model
        heads = Heads(classes, model.head_width, size_prior=model.size_prior)
        inputs = model.mean, model.std, dtype
        if model.name == backbones.HOURGLASS:
            options = model.width, model.mindspore_wiring, config.train.remat
            return HourglassCenterNet(heads, *options, *inputs)
        neck: nn.Module = AggregationNeck(model.deformable)
        if model.name not in DLAS:
            neck = DeconvNeck(model.neck, model.skips, model.deformable)
        return CenterNet(backbones.build(config, dtype, model.width), neck, heads, *inputs)

    def losses(self, outputs: Any, batch: Batch) -> dict[str, jax.Array]:
        loss, shape = self._config.loss, outputs[0].heatmap.shape[1:]
        targets = make_targets(
            batch["boxes"], batch["labels"], shape, loss.round_radius_up, batch["crowd"]
        )
        weights = {"heatmap": 1, "size": loss.size_weight, "offset": loss.offset_weight}
        stacks = [losses(maps, targets, loss.l1_per_object) for maps in outputs]
        return {
            name: weight * jnp.stack([terms[name] for terms in stacks]).mean()
            for name, weight in weights.items()
        }

    def infer(self, network: Callable[..., Any], images: jax.Array) -> Any:
        if not self._config.test.flip:
            return network(images)
        return list(map(with_mirror, network(images), network(images[:, :, ::-1])))

    def decode(self, outputs: Any) -> tuple[jax.Array, ...]:
        return decode(outputs[-1], self._config.test.max_detections)
