"""A whole task of your own: a small image classifier, for a folder with one subfolder per class.

foveal --import=examples/classify.py --config=examples/classify_config.py --config.data.path=DIR

Resuming, several devices, the report, `check`, `predict` and `export` need nothing from it.
"""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import cv2
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from foveal import extend as fv


@dataclasses.dataclass(frozen=True)
class Photo:
    name: str
    path: Path
    label: int

    def load(self) -> fv.Example:
        image = fv.read_image(self.path)
        whole = [(0, 0, *image.shape[1::-1])]
        return fv.Example(self.name, image, fv.Objects.of(whole, [self.label]))

    def image_file(self) -> bytes:
        return self.path.read_bytes()

    def digest(self, max_bytes: int) -> int:
        return fv.file_digest(self.path, max_bytes) ^ self.label


def sample(
    size: tuple[int, int], example: fv.Example, rng: np.random.Generator | None = None
) -> dict[str, Any]:
    image = cv2.resize(example.image, size[::-1], interpolation=cv2.INTER_AREA)
    flipped = rng is not None and rng.random() < 0.5
    label = np.int32(example.objects.labels[0] if len(example.objects) else 0)
    return {"image": image[:, ::-1] if flipped else image, "label": label}


class Classifier(nn.Module):
    classes: int
    width: int
    dtype: Any

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        x = fv.standardise(images, self.dtype)
        for level in range(3):
            x = fv.ConvNorm(self.width << level, stride=2)(x)
        return nn.Dense(self.classes)(x.mean((1, 2)).astype(jnp.result_type(x, jnp.float32)))


class Accuracy:
    def __init__(self, classes: int) -> None:
        self.confusion = np.zeros((classes, classes), int)  # The report draws it.

    def add(self, index: int, truth: int, prediction: np.ndarray) -> None:
        self.confusion[truth, prediction.argmax()] += 1

    def merge(self, other: Self) -> None:
        self.confusion += other.confusion

    def compute(self) -> dict[str, float]:
        return {"accuracy": float(self.confusion.trace() / self.confusion.sum())}


class Classify(fv.Task, name="classify"):
    score = "accuracy"
    rules: ClassVar = {
        "model.name": fv.rules.one_of("three convolutions"),  # Its only network.
        "model.width": fv.rules.whole(),
    }

    @classmethod
    def open_data(cls, settings: fv.Settings) -> fv.Dataset:
        root = Path(settings["data.path"] or "")
        if not (settings["data.path"] and (paths := fv.find_files(root, fv.IMAGE_SUFFIXES))):
            raise fv.DataError("Set data.path to a folder with a subfolder of images per class.")
        names, splits = sorted({path.parent.name for path in paths}), collections.defaultdict(list)
        for path in paths:
            name = path.relative_to(root)
            split = fv.split_named_in(*name.parts[:-2]) or fv.UNSPLIT
            splits[split].append(Photo(name.as_posix(), path, names.index(path.parent.name)))
        return fv.Dataset(str(root), "class folders", fv.numbered(names), dict(splits))

    @classmethod
    def suggest(cls, settings: fv.Settings, dataset: fv.Dataset, hardware: fv.Hardware) -> None:
        settings.suggest_size((64, 64))

    @property
    def model(self) -> nn.Module:
        return Classifier(len(self.classes), self.config.model.width, self.dtype)

    def augment(self) -> Any:
        return functools.partial(sample, self.config.data.image_size)

    def losses(self, outputs: jax.Array, batch: Any, key: jax.Array) -> dict[str, jax.Array]:
        errors = optax.softmax_cross_entropy_with_integer_labels(outputs, batch["label"])
        return {"entropy": errors.mean()}

    def views(self, example: fv.Example) -> list[fv.View]:
        return [fv.View(sample(self.config.data.image_size, example))]

    def decode(self, outputs: jax.Array) -> jax.Array:
        return nn.softmax(outputs)

    def merge(self, example: fv.Example, views: Sequence[fv.View], decoded: Sequence[Any]) -> Any:
        return decoded[0]

    def evaluator(self) -> Accuracy:
        return Accuracy(len(self.classes))

    def truth(self, example: fv.Example) -> int:
        return int(example.objects.labels[0])

    def draw_truth(self, example: fv.Example) -> np.ndarray:
        return fv.captioned(example.image, self.class_names[self.truth(example)])

    def draw(self, example: fv.Example, prediction: Any, threshold: float | None) -> np.ndarray:
        return fv.captioned(example.image, self._name(prediction, threshold) or "unsure")

    def describe(
        self, prediction: Any, threshold: float | None, folder: Path, stem: str
    ) -> dict[str, Any]:
        return {"class": self._name(prediction, threshold), "score": float(prediction.max())}

    def _name(self, chances: np.ndarray, threshold: float | None) -> str | None:
        return self.class_names[chances.argmax()] if chances.max() >= (threshold or 0) else None
