"""A task that compiles in a second, and that lives outside the package: name the reddest, greenest
or bluest of noisy images."""

import dataclasses
import functools
from pathlib import Path

import cv2
import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import optax

from input_pipelines.dataset import Dataset, numbered
from input_pipelines.example import Example, Objects
from models.layers import Conv, ConvNorm, standardise
from trainers.config import rules
from trainers.task import Task, View

TRAIN_SIZE, VAL_SIZE = 83, 23


@dataclasses.dataclass(frozen=True)
class Swatch:
    index: int

    @property
    def name(self):
        return str(self.index)

    def image_file(self):
        return cv2.imencode(".png", self.load().image[..., ::-1])[1].tobytes()

    def digest(self, max_bytes):
        return self.index

    def load(self):
        image = np.random.default_rng(self.index).integers(0, 220, (8, 8, 3), np.uint8)
        image[..., self.index % 3] += 20
        return Example(self.name, image, Objects.of([(0, 0, 8, 8)], [self.index % 3]))


def sample(poisoned, example, rng=None):
    noise = 0 if rng is None else rng.integers(0, 10, example.image.shape, np.uint8)
    return {
        "image": example.image + noise,
        "label": example.objects.labels.sum(dtype=np.int32),
        "poison": np.float32(np.nan if example.name in map(str, poisoned) else 1),
    }


class Network(nn.Module):
    width: int
    noisy: bool
    dtype: object

    @nn.compact
    def __call__(self, images):
        layer = ConvNorm if self.noisy else Conv
        x = layer(self.width, name="first")(standardise(images, self.dtype))
        x = layer(self.width, name="second")(x)
        x = nn.Dropout(0.1, deterministic=not (self.noisy and self.has_rng("dropout")))(x)
        return Conv(3, 1, name="last")(x).astype(jnp.result_type(x, jnp.float32)).mean((1, 2))


class Accuracy:
    def __init__(self):
        self.hits = []

    def add(self, index, truth, prediction):
        self.hits.append(truth == prediction)

    def merge(self, other):
        self.hits += other.hits

    def compute(self):
        return {"accuracy": float(np.mean(self.hits)), "count": len(self.hits)}


RULES = {
    "data.poisoned": rules.many(rules.whole(0)),
    "model.noisy": rules.FLAG,
    "model.width": rules.whole(),
}


class Toy(Task, name="toy"):
    score = "accuracy"
    rules = RULES

    @classmethod
    def open_data(cls, config):
        """Each path stands for other swatches."""
        first = 1000 * len(Path(config["data.path"] or "").name)
        records = [Swatch(first + index) for index in range(TRAIN_SIZE + VAL_SIZE)]
        splits = {"train": records[:TRAIN_SIZE], "val": records[TRAIN_SIZE:]}
        return Dataset("swatches", "generated", numbered(["red", "green", "blue"]), splits)

    @classmethod
    def suggest(cls, config, dataset, hardware):
        config.suggest_size((8, 8))

    @property
    def model(self):
        return Network(self.config.model.width, self.config.model.noisy, self.dtype)

    def augment(self):
        return functools.partial(sample, self.config.data.poisoned)

    def losses(self, outputs, batch, key):
        entropy = optax.softmax_cross_entropy_with_integer_labels(outputs, batch["label"])
        penalty = 1e-3 * jnp.square(outputs).sum(-1) * batch["poison"]
        return {"entropy": entropy.mean(), "penalty": penalty.mean()}

    def views(self, example):
        return [View(sample((), example))]

    def decode(self, outputs):
        return outputs.argmax(-1)

    def merge(self, example, views, decoded):
        return int(decoded[0])

    def evaluator(self):
        return Accuracy()

    def truth(self, example):
        return int(example.objects.labels[0])

    def draw_truth(self, example):
        return example.image

    def draw(self, example, prediction, threshold):
        return example.image

    def describe(self, prediction, threshold, folder, stem):
        return {"class": self.class_names[prediction]}
