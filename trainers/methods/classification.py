"""Image classification by a head on any backbone."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from input_pipelines.dataset import Dataset, sample_examples
from input_pipelines.example import Example
from input_pipelines.loader import Transform
from input_pipelines.transforms.classification import ClassificationAugmentation, stretched
from models.backbones import registry
from models.classifier import Classifier
from trainers.config import rules
from trainers.config.keys import Key
from trainers.config.settings import Settings
from trainers.config.shared_keys import shared
from trainers.distributed.mesh import Hardware
from trainers.errors import ConfigError
from trainers.methods import backbones, defaults
from trainers.problems.classification import ClassificationProblem
from trainers.task import Batch, View

_VIEW_REPEATS = 8
_CPU_RUN_TOKENS = 2_200_000  # Over all the images that a default run on a CPU trains on.


class ClassifierMethod(ClassificationProblem, backbones.BackboneMethod, name="classification"):
    backbone_key = "model.name"
    config_keys = (
        shared("model.name", rule=backbones.with_strides(16),
               help="The backbone; by default dinov2_small, or resnet18 from scratch."),
        *backbones.KEYS,
        Key("model.head_width", None, rules.whole(0), "The head's hidden channels; 0 has none."),
        Key("model.dropout", 0.3, rules.DECAY, "The head's dropout rate."),
        Key("augment.zoom", (1.0, 1.3), rules.RANGE, "The zoom, where 1 shows the whole image."),
        defaults.FLIP, defaults.FLIP_VERTICAL, defaults.colour_key(0.2),
        Key("loss.label_smoothing", 0.1, rules.DECAY,
            "The share of a label spread over all classes."),
    )  # fmt: skip

    @classmethod
    def suggest(cls, settings: Settings, dataset: Dataset, hardware: Hardware) -> None:
        train = dataset.splits["train"]
        settings.suggest(
            "model.name", "dinov2_small" if backbones.wants_transformer(settings) else "resnet18"
        )
        cls.suggest_backbone(settings, hardware, _VIEW_REPEATS)
        examples, real = sample_examples(train), settings["data.path"] is not None
        size = defaults.size_for_tokens(examples, 400 if hardware.accelerated else 192)
        settings.suggest_size(size if real else examples[0].image.shape[:2])
        settings.suggest("model.head_width", 512 if real else 0)
        budget = defaults.Budget(32, 32_000, 4e-3)
        if real:
            budget = defaults.token_budget(
                settings, hardware, len(train), _CPU_RUN_TOKENS, 32, 1e-3
            )
        defaults.suggest_budget(settings, hardware, len(train), budget)

    @classmethod
    def check(cls, settings: Settings) -> None:
        cls.check_backbone(settings, name := settings["model.name"])
        defaults.require_size(settings["data.image_size"], registry.find(name).size_multiple, 32)
        batch = settings["train.batch_size"] // settings["train.accumulate"]
        if min(batch, settings["train.group_size"] or batch) < 2:
            raise ConfigError(
                "The classifier normalises over the batch, so a pass needs two images."
            )

    @functools.cached_property
    def model(self) -> nn.Module:
        model = self.config.model
        frozen = bool(model.blocks) and model.frozen_blocks == model.blocks
        # If the pooled values are cached, the tokens need not be.
        cached_blocks = 0 if frozen else model.frozen_blocks
        backbone = self.build_backbone(model.width, tokens=True, frozen_blocks=cached_blocks)
        head = len(self.classes), model.head_width, model.dropout
        return Classifier(backbone, *head, frozen, model.mean, model.std, self.dtype)

    def augment(self) -> Transform:
        return ClassificationAugmentation(self.config.data.image_size, **self.config.augment)

    def losses(self, outputs: jax.Array, batch: Batch, key: jax.Array) -> dict[str, jax.Array]:
        targets = jax.nn.one_hot(batch["label"], len(self.classes))
        targets = optax.smooth_labels(targets, self.config.loss.label_smoothing)
        errors = optax.softmax_cross_entropy(outputs, targets)
        return {"cross_entropy": jnp.mean(errors * (batch["label"] >= 0))}

    def view(self, example: Example) -> View:
        return View(stretched(example, self.config.data.image_size))

    def decode(self, outputs: jax.Array) -> jax.Array:
        return nn.softmax(outputs)

    def exported(self, outputs: jax.Array) -> dict[str, jax.Array]:
        return {"probabilities": self.decode(outputs)}

    def export_usage(self, decoded: bool) -> str:
        return "`image` is uint8 RGB, stretched to this shape. The outputs follow `classes`."
