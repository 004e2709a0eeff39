"""CenterNet: objects as peaks in a heatmap of their centres."""

import functools
from collections.abc import Callable, Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from input_pipelines.dataset import Dataset, sample_examples
from input_pipelines.transforms.detection import fit_scale
from models.backbones import registry
from models.backbones.dla import DLAS
from models.centernet.decode import decode, with_mirror
from models.centernet.hourglass import HourglassCenterNet
from models.centernet.loss import losses
from models.centernet.necks import AggregationNeck, DeconvNeck
from models.centernet.network import STRIDE, CenterMaps, CenterNet, Heads
from models.centernet.targets import make_targets
from trainers.config import rules
from trainers.config.keys import INFERENCE, Key, unless, when
from trainers.config.settings import Settings
from trainers.config.shared_keys import shared
from trainers.distributed.mesh import Hardware
from trainers.errors import ConfigError
from trainers.methods import backbones, defaults
from trainers.methods.detector import Detector
from trainers.task import Batch

_HOURGLASS = "hourglass104"
_NAMES = rules.either(rules.one_of(_HOURGLASS), backbones.with_strides(4, 8, 16, 32))
_DECONV = unless("model.name", _HOURGLASS, *DLAS)


class CenterNetMethod(Detector, name="centernet"):
    averages_flips = True
    config_keys = (
        shared("model.name", default="resnet18", rule=_NAMES,
            help="The backbone, or Hourglass-104."),
        *backbones.KEYS,
        Key("model.neck", None, rules.row("three widths", *[rules.whole()] * 3),
            "Channels of the neck's three upsampling stages.", applies=_DECONV),
        Key("model.skips", None, rules.FLAG, "Feed the finer maps into the neck.", applies=_DECONV),
        Key("model.deformable", None, rules.FLAG, "Use deformable convolutions in the neck.",
            applies=unless("model.name", _HOURGLASS)),
        Key("model.mindspore_wiring", False, rules.FLAG, "Wire the hourglass as MindSpore does.",
            applies=when("model.name", _HOURGLASS)),
        Key("model.head_width", None, rules.whole(), "Channels of each head."),
        Key("model.size_prior", None, rules.number(), "An untrained box's side, in output cells."),
        Key("loss.size_weight", 0.1, rules.number(), "The weight of the L1 loss on sizes."),
        Key("loss.offset_weight", 1.0, rules.number(), "The weight of the L1 loss on offsets."),
        Key("loss.round_radius_up", False, rules.FLAG,
            "Round the Gaussian's radius as MindSpore does."),
        Key("loss.l1_per_object", False, rules.FLAG,
            "Average L1 per object, and not per coordinate."),
        Key("test.flip", False, rules.FLAG, "Average with the mirror image's maps.",
            commands=INFERENCE),
    )  # fmt: skip

    @classmethod
    def suggest(cls, settings: Settings, dataset: Dataset, hardware: Hardware) -> None:
        super().suggest(settings, dataset, hardware)
        train, size = dataset.splits["train"], settings["data.image_size"]
        sides = defaults.box_sides(sample_examples(train), lambda example: fit_scale(example, size))
        prior = round(float(np.median(sides)) / STRIDE, 1) if sides.size else 0
        settings.suggest("model.size_prior", prior)
        _suggest_network(settings, hardware.accelerated)
        generated, on_cpu = defaults.Budget(8, 14_400, 5e-3), defaults.Budget(4, 3600, 1e-3)
        budget = defaults.image_budget(settings, hardware, len(train), generated, on_cpu)
        defaults.suggest_budget(settings, hardware, len(train), budget)

    @classmethod
    def check(cls, settings: Settings) -> None:
        name, multiple = settings["model.name"], STRIDE
        if name != _HOURGLASS:
            backbones.check(settings, name)
            multiple = max(STRIDE, registry.find(name).size_multiple)
        elif settings["model.pretrained"]:
            raise ConfigError(f"There are no ImageNet weights for {name}.")
        defaults.require_size(settings["data.image_size"], multiple, least=32)

    @functools.cached_property
    def model(self) -> nn.Module:
        model, remat = self.config.model, self.config.train.remat
        heads = Heads(len(self.classes), model.head_width, size_prior=model.size_prior)
        inputs = model.mean, model.std, self.dtype
        if model.name == _HOURGLASS:
            return HourglassCenterNet(heads, model.width, model.mindspore_wiring, remat, *inputs)
        neck: nn.Module = AggregationNeck(model.deformable)
        if model.name not in DLAS:
            neck = DeconvNeck(model.neck, model.skips, model.deformable)
        return CenterNet(
            backbones.build(model.name, model.width, remat=remat), neck, heads, *inputs
        )

    def pretrained(self) -> Mapping[str, np.ndarray]:
        return backbones.pretrained(self.config.model.name, self.config.model.pretrained)

    def losses(
        self, outputs: list[CenterMaps], batch: Batch, key: jax.Array
    ) -> dict[str, jax.Array]:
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

    def infer(self, network: Callable[..., list[CenterMaps]], batch: Batch) -> list[CenterMaps]:
        outputs = network(batch["image"])
        if not self.config.test.flip:
            return outputs
        return list(map(with_mirror, outputs, network(batch["image"][:, :, ::-1])))

    def decode(self, outputs: list[CenterMaps]) -> tuple[jax.Array, ...]:
        return decode(outputs[-1], self.config.test.max_detections)

    def export_usage(self, decoded: bool) -> str:
        maps = "The maps have a stride of 4: class logits, (width, height) and (x, y) offsets."
        return super().export_usage(decoded) + ("" if decoded else maps)


def _suggest_network(settings: Settings, accelerated: bool) -> None:
    """An accelerator can afford the published sizes."""
    name, frozen = settings["model.name"], tuple[str, ...]()
    if name == _HOURGLASS:
        width = settings.suggest("model.width", 256 if accelerated else 32)
        settings.suggest("model.head_width", width)
    else:
        backbones.suggest(settings, name)
        settings.suggest("model.deformable", name in DLAS and accelerated)
        settings.suggest("model.head_width", (256 if name in DLAS else 64) if accelerated else 32)
        # Fine-tuning on a CPU gains more from further images than from these layers' gradients.
        frozen = () if accelerated else backbones.early_layers(settings, name)
    if name not in (*DLAS, _HOURGLASS):
        width = settings["model.width"]
        settings.suggest("model.neck", (2 * width, max(width, 32), max(width, 32)))
        settings.suggest("model.skips", True)
    settings.suggest("optimizer.freeze", frozen)
