"""Image classification by a head on any backbone."""

import functools
from collections.abc import Sequence
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from input_pipelines.example import Example
from input_pipelines.loader import Transform
from input_pipelines.transforms.classification import ClassificationAugmentation, stretched
from models.classifier import Classifier
from trainers.config import rules
from trainers.config.config import Config
from trainers.config.keys import Key
from trainers.config.shared_keys import shared
from trainers.errors import ConfigError
from trainers.inference.framing import Framing
from trainers.methods import backbones, common_keys
from trainers.problems.classification import ClassificationProblem
from trainers.task import Batch, View


class ImageClassifier(ClassificationProblem, name="classification"):
    config_keys: ClassVar[Sequence[Key]] = (
        shared("model.name", rule=backbones.with_strides(16), help="The backbone."),
        *backbones.KEYS,
        Key("model.head_width", 0, rules.whole(0), "The head's hidden channels; 0 has none."),
        Key("model.dropout", 0.0, rules.DECAY, "The head's dropout rate."),
        common_keys.ZOOM, common_keys.FLIP, common_keys.FLIP_VERTICAL, common_keys.COLOUR,
        Key("loss.label_smoothing", 0.0, rules.DECAY,
            "The share of a label spread over all classes."),
    )  # fmt: skip

    @classmethod
    def check(cls, config: Config) -> None:
        backbones.check(config)
        batch = config["train.batch_size"] // config["train.accumulate"]
        if min(batch, config["train.group_size"] or batch) < 2:
            raise ConfigError(
                "The classifier normalises over the batch, so a pass needs two images."
            )

    @functools.cached_property
    def model(self) -> nn.Module:
        model = self.config.model
        frozen = bool(model.blocks) and model.frozen_blocks == model.blocks
        # If the pooled values are cached, the tokens need not be.
        cached_blocks = 0 if frozen else model.frozen_blocks
        backbone = backbones.build(
            self.config, self.dtype, model.width, tokens=True, frozen_blocks=cached_blocks
        )
        head = len(self.classes), model.head_width, model.dropout
        return Classifier(backbone, *head, frozen, model.mean, model.std, self.dtype)

    @property
    def fine_tuning(self) -> backbones.BackboneTuning:
        return backbones.BackboneTuning(self.config)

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

    def framing(self) -> Framing:
        return Framing(self.config.data.image_size, self.config.data.image_size, stretch=True)

    def exported(self, outputs: jax.Array) -> dict[str, jax.Array]:
        return {"probabilities": self.decode(outputs)}

    def export_usage(self, decoded: bool) -> str:
        return "`image` is uint8 RGB, stretched to this shape. The outputs follow `classes`."
