"""CenterNet: objects as peaks in a heatmap of their centres."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from input_pipelines.dataset import Dataset, sample_examples
from models.backbones import registry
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
from trainers.config.settings import Settings
from trainers.distributed.mesh import Hardware
from trainers.errors import ConfigError
from trainers.methods import backbones, centernet_settings, defaults
from trainers.methods.centernet_settings import HOURGLASS
from trainers.methods.detector import Detector
from trainers.task import Batch


class CenterNetMethod(Detector, backbones.BackboneMethod, name="centernet"):
    """Its outputs are `DistanceOutputs`, or with `model.boxes=sizes` a list of `CenterMaps`."""

    averages_flips, backbone_key = True, "model.name"
    config_keys = centernet_settings.KEYS

    @classmethod
    def suggest(cls, settings: Settings, dataset: Dataset, hardware: Hardware) -> None:
        centernet_settings.choose_network(settings)
        train, name = dataset.splits["train"], settings["model.name"]
        examples, by_distances = sample_examples(train), settings["model.boxes"] == "distances"
        if by_distances:
            settings.suggest_size(centernet_settings.input_size(examples, hardware))
        super().suggest(settings, dataset, hardware)
        prior = centernet_settings.size_prior(examples, settings["data.image_size"])
        settings.suggest("model.size_prior", prior)
        if name != HOURGLASS:
            cls.suggest_backbone(settings, hardware, centernet_settings.VIEW_REPEATS)
            # Fine-tuning on a CPU gains more from further images than from these layers' gradients.
            if not hardware.accelerated:
                settings.suggest("optimizer.freeze", backbones.early_layers(settings, name))
        if by_distances:
            centernet_settings.suggest_distances(settings, hardware, examples, len(train))
        else:
            centernet_settings.suggest_sizes(settings, hardware, len(train))

    @classmethod
    def check(cls, settings: Settings) -> None:
        name = None if settings["model.name"] == HOURGLASS else settings["model.name"]
        cls.check_backbone(settings, name)
        if name is None and (settings["model.pretrained"] or settings["model.boxes"] != "sizes"):
            raise ConfigError(f"{HOURGLASS} has no ImageNet weights, and needs model.boxes=sizes.")
        if len(settings["model.widths"] or ()) > 4:
            raise ConfigError("model.widths takes up to four widths, for strides 2, 4, 8 and 16.")
        multiple = max(STRIDE, registry.find(name).size_multiple if name else 1)
        defaults.require_size(settings["data.image_size"], multiple, least=32)

    @property
    def _by_distances(self) -> bool:
        return self.config.model.boxes == "distances"

    @property
    def _stride(self) -> int:
        return 32 >> len(self.config.model.widths)

    @functools.cached_property
    def model(self) -> nn.Module:
        model, test, classes = self.config.model, self.config.test, len(self.classes)
        inputs = model.mean, model.std, self.dtype
        if self._by_distances:
            context = ContextNeck(
                registry.find(model.name).strides, model.widths[::-1], extents=True
            )
            head = BoxHead(classes, self._stride, model.head_width, STRIDE * model.size_prior)
            parts = self.build_backbone(model.width, tokens=True), context, head
            return distance_network.DistanceCenterNet(
                *parts, test.max_detections, test.flip, *inputs
            )
        heads = Heads(classes, model.head_width, size_prior=model.size_prior)
        if model.name == HOURGLASS:
            remat = self.config.train.remat
            return HourglassCenterNet(heads, model.width, model.mindspore_wiring, remat, *inputs)
        neck: nn.Module = AggregationNeck(model.deformable)
        if model.name not in DLAS:
            neck = DeconvNeck(model.neck, model.skips, model.deformable)
        return CenterNet(self.build_backbone(model.width), neck, heads, *inputs)

    def inputs(self, batch: Batch) -> tuple[Any, ...]:
        names = ("image", "boxes", "crowd") if self._by_distances else ("image",)
        return tuple(batch[name] for name in names)

    def losses(self, outputs: Any, batch: Batch, key: jax.Array) -> dict[str, jax.Array]:
        if self._by_distances:
            labels = batch["boxes"], batch["labels"], batch["crowd"]
            terms, giou = (
                distance_network.losses(outputs, *labels, self._stride),
                self.config.loss.giou_weight,
            )
            return {name: x * (giou if name.endswith("giou") else 1) for name, x in terms.items()}
        loss, shape = self.config.loss, outputs[0].heatmap.shape[1:]
        targets = make_targets(
            batch["boxes"], batch["labels"], shape, loss.round_radius_up, batch["crowd"]
        )
        weights = {"heatmap": 1, "size": loss.size_weight, "offset": loss.offset_weight}
        stacks = [losses(maps, targets, loss.l1_per_object) for maps in outputs]
        return {
            name: w * jnp.stack([terms[name] for terms in stacks]).mean()
            for name, w in weights.items()
        }

    def infer(self, network: Callable[..., Any], batch: Batch) -> Any:
        outputs = network(batch["image"])
        if self._by_distances or not self.config.test.flip:  # That network flips by itself.
            return outputs
        return list(map(with_mirror, outputs, network(batch["image"][:, :, ::-1])))

    def decode(self, outputs: Any) -> tuple[jax.Array, ...]:
        if self._by_distances:
            return outputs.peaks
        return decode(outputs[-1], self.config.test.max_detections)

    def export_usage(self, decoded: bool) -> str:
        maps = "The maps have a stride of 4: class logits, (width, height) and (x, y) offsets."
        return super().export_usage(decoded) + ("" if decoded or self._by_distances else maps)
