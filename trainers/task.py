"""What the trainer asks of a task."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from evaluators import Evaluator
from evaluators.review.findings import Review
from input_pipelines import statistics
from input_pipelines.dataset import Category, Dataset
from input_pipelines.disk import bands, files, images
from input_pipelines.disk.scan import ExampleStats
from input_pipelines.errors import DataIssue
from input_pipelines.example import Example, Record, Sample
from input_pipelines.loader import Transform
from input_pipelines.predictions import Prediction, Result
from trainers.config.keys import INFERENCE, NOT_EXPORT, REQUIRED, Key
from trainers.config.rules import Rule
from trainers.config.settings import Settings
from trainers.config.shared_keys import SHARED_KEYS
from trainers.distributed.mesh import Hardware
from trainers.errors import ConfigError
from trainers.optim import patterns

#: Stacked samples on the devices.
Batch = dict[str, jax.Array]
REGISTERED: dict[str, type["Task"]] = {}


class View(NamedTuple):
    """One pass of the network over an example at test time."""

    sample: Sample  # With its targets, for the validation loss. Each new shape compiles anew.
    context: Any = None  # Whatever `merge` needs to undo the view.


class Found(NamedTuple):
    """What `predict` sums up of one prediction."""

    names: Sequence[str]  # The class of each thing that passed the threshold.
    best_score: float = 0.0  # Whether it passed or not.
    at_limit: bool = False  # Whether `test.max_detections` may have cut off more.


class Task(abc.ABC):
    """What the trainer needs: data, a network, losses, a metric and pictures.

    A built-in task has two halves. A class in `problems` implements what concerns the labels, and
    its subclass in `methods` what concerns the network.

    `class Mine(Task, name="mine")` registers a task for configs whose `task` is `mine`. An instance
    needs only the resolved config and the classes, so that a run can predict without its data.
    """

    #: The evaluator's main key, which by default picks the best checkpoint. Higher is better.
    score: ClassVar[str]
    #: The name of the problem that it solves, as `--problem` takes it.
    problem: ClassVar[str | None] = None
    #: The config keys that this class adds to those of its bases, or declares anew.
    config_keys: ClassVar[Sequence[Key]] = ()
    #: How many adjacent outputs of a class head belong to each class.
    values_per_class: ClassVar[int] = 1
    #: The confidence of the best validation F1 for the weights in use, where that is known.
    tuned_threshold: float | None = None

    # Instead of `config_keys`, a task may give a rule for each key, and leave the defaults to its
    # config. It then lists the keys besides `test.*` that `eval` and `predict` take, those among
    # them that only `eval` takes, those that `export` does not, the paths, and those for `pack`.
    rules: ClassVar[Mapping[str, Rule]] = {}
    adjustable: ClassVar[tuple[str, ...]] = ()
    scoring_only: ClassVar[tuple[str, ...]] = ()
    not_exported: ClassVar[tuple[str, ...]] = ()
    paths: ClassVar[tuple[str, ...]] = ()
    reading: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name is not None:
            REGISTERED[name] = cls

    def __init__(self, config: ConfigDict, classes: Sequence[Category]) -> None:
        self.config = config
        self.classes = tuple(classes)
        self.class_names = [category.name for category in classes]
        self.dtype = jnp.dtype(config.train.precision)

    @classmethod
    def declared_keys(cls) -> dict[str, Key]:
        """Every config key of the task, by name."""
        own = (key for base in reversed(cls.__mro__) for key in vars(base).get("config_keys", ()))
        keys = SHARED_KEYS | {key.name: key for key in own}
        for name, rule in cls.rules.items():
            key = keys.get(name) or Key(name, REQUIRED, rule, "")
            keys[name] = dataclasses.replace(key, rule=rule, default=REQUIRED)
        at_test_time = [*cls.adjustable, *(name for name in cls.rules if name.startswith("test."))]
        for name, key in keys.items():
            commands = (*key.commands, *["pack"] * (name in cls.reading))
            if patterns.matches(name, at_test_time):
                taken = NOT_EXPORT if name in cls.not_exported else INFERENCE
                commands += ("eval",) if name in cls.scoring_only else taken
            keys[name] = dataclasses.replace(
                key, commands=commands, path=key.path or name in cls.paths
            )
        return keys

    @classmethod
    @abc.abstractmethod
    def open_data(cls, settings: Settings) -> Dataset:
        """The set at `data.path`, or a generated one if there is no path."""

    @classmethod
    def label_stats(cls, example: Example) -> statistics.LabelStats:
        """What `check` counts of an example's labels."""
        return statistics.of_any_labels(example)

    @classmethod
    def levels(cls, settings: Settings, levels: list[Dataset]) -> list[Dataset]:
        """Gives curriculum levels the same classes. Each has `train`, and perhaps `val`."""
        return [level.with_classes(levels[-1].classes) for level in levels]

    @classmethod
    def with_filler(cls, settings: Settings, levels: list[Dataset]) -> list[Dataset]:
        """The curriculum levels, after any level of synthetic data that the task puts first."""
        return levels

    def at_level(self, seen: Dataset) -> "Task":
        """The task that samples and validates while `seen` is all the data, on one network."""
        return self

    @classmethod
    def as_trained_on(cls, settings: Settings, dataset: Dataset, hardware: Hardware) -> Dataset:
        """The data that `suggest` goes by, for a problem that trains on parts of the images."""
        return dataset

    @classmethod
    @abc.abstractmethod
    def suggest(cls, settings: Settings, dataset: Dataset, hardware: Hardware) -> None:
        """Fills open settings to suit the data and the hardware."""

    @classmethod
    def check(cls, settings: Settings) -> None:
        """Refuses complete settings that cannot work together."""

    @property
    @abc.abstractmethod
    def model(self) -> nn.Module:
        """The network. In training its `batch_stats` are mutable and it has a `dropout` key."""

    def frozen_patterns(self) -> Sequence[str]:
        """The tensors that the network keeps frozen, besides those in `optimizer.freeze`."""
        return ()

    def layer_rates(self) -> Sequence[tuple[str, float]]:
        """(pattern, factor) pairs for the learning rate, after `optimizer.rate_multipliers`."""
        return ()

    @classmethod
    def published(cls, settings: Settings) -> Sequence[Category]:
        """Fills open settings for a published model used as it is, and returns its classes."""
        raise ConfigError(f"{settings['task']} must be trained first. Pass a run's --workdir.")

    def pretrained(self) -> Mapping[str, np.ndarray]:
        """The tensors that `model.pretrained` stands for, by name."""
        raise ConfigError(
            f"{self.config.task} has no pretrained weights: set model.pretrained=False."
        )

    @abc.abstractmethod
    def augment(self) -> Transform:
        """Makes a training sample. It is pickled for the loader's workers, and must not use JAX."""

    def training_transform(self) -> Transform:
        """`augment`, after whatever the problem does to an image first."""
        return self.augment()

    def data_issues(self, source: str, stats: Sequence[ExampleStats]) -> list[DataIssue]:
        """What `check` should say of the training images, given the settings."""
        return []

    def limits_for(self, records: Sequence[Record]) -> dict[str, int]:
        """The least values of test-time limits with which these records can be scored in full."""
        return {}

    def bucket(self, record: Record) -> int:
        """A batch holds records of one bucket, whose samples all have the same shapes."""
        return 0

    @property
    def input_names(self) -> tuple[str, ...]:
        """The keys of a sample whose values the network reads. An exported model takes these."""
        return ("image",)

    def inputs(self, batch: Batch) -> tuple[Any, ...]:
        """The network's arguments."""
        return tuple(batch[name] for name in self.input_names)

    @abc.abstractmethod
    def losses(self, outputs: Any, batch: Batch, key: jax.Array) -> dict[str, jax.Array]:
        """Named scalar terms over the whole batch, already weighted. Their sum is minimised."""

    @abc.abstractmethod
    def views(self, example: Example) -> list[View]:
        """What the network sees of an example at test time."""

    def infer(self, network: Callable[..., Any], batch: Batch) -> Any:
        """The outputs at test time, for a task that runs the network more than once on a view."""
        return network(*self.inputs(batch))

    @abc.abstractmethod
    def decode(self, outputs: Any) -> Any:
        """The part of prediction that runs on the device. Every array keeps the batch axis."""

    @abc.abstractmethod
    def merge(self, example: Example, views: Sequence[View], decoded: Sequence[Any]) -> Any:
        """The prediction, in the example's own pixels, from what was decoded of each view."""

    @abc.abstractmethod
    def evaluator(self) -> Evaluator: ...

    @abc.abstractmethod
    def truth(self, example: Example) -> Any:
        """What the evaluator compares a prediction with."""

    def results(
        self, example: Example, prediction: Any, ids: Mapping[int, int]
    ) -> list[dict[str, Any]]:
        """Rows of a COCO results file. `ids` has the scored set's category id for each label."""
        raise ConfigError(f"--results: {self.config.task} has no COCO results format.")

    def find_inputs(self, folder: Path) -> list[Path]:
        """The files under a folder that `predict` takes."""
        return files.find_files(folder, files.IMAGE_SUFFIXES)

    def read_input(self, name: str, path: Path) -> Example:
        with self.scaling():
            return Example(name, images.read(path))

    def input_from(self, name: str, pixels: Any) -> Example:
        """From a Pillow image, or a grey, RGB or RGBA array of uint8 or of floats from 0 to 1."""
        with self.scaling():
            return Example(name, images.from_memory(pixels, name))

    def scaling(self) -> AbstractContextManager[None]:
        """In this block, images of over 8 bits are scaled as those of the training set were."""
        data = self.config.data
        return bands.scaled_from(bands.ranges_of(data.value_range, data.value_ranges))

    def result(self, prediction: Any, threshold: float | None) -> Result:
        """What a predictor returns."""
        return Prediction(prediction)

    @property
    def default_threshold(self) -> float | None:
        """The least score of what is drawn or written, for a task that filters by default."""
        return None

    def found(self, prediction: Any, threshold: float | None) -> Found | None:
        """What `predict` counts of a prediction, if anything."""
        return None

    def prelabels(self, format: str, folder: Path) -> Any:
        """The writer for `predict --labels`, which has `add` and `finish` as `PreLabels` does."""
        raise ConfigError(f"--labels is for boxes and masks, which {self.config.task} has not.")

    def review(self) -> Review:
        """Gathers what `review` shows."""
        raise ConfigError(f"review is for boxes, masks, classes and texts, not {self.config.task}.")

    def exported(self, outputs: Any) -> Any:
        """What an exported model returns. The fields or keys of its arrays become their names."""
        return self.decode(outputs)

    def export_usage(self, decoded: bool) -> str:
        """How to feed an exported model, and to read it. Not `decoded`, it is the bare network."""
        return "`image` is uint8 RGB, prepared as in validation."

    def draw_input(self, example: Example) -> np.ndarray:
        return example.image

    @abc.abstractmethod
    def draw_truth(self, example: Example) -> np.ndarray:
        """The example with its labels, as uint8 RGB of any size."""

    def draw_sample(self, sample: Sample) -> np.ndarray:
        """A training sample with its targets, for `check`."""
        return sample["image"]

    @abc.abstractmethod
    def draw(self, example: Example, prediction: Any, threshold: float | None) -> np.ndarray:
        """The example with a prediction. Without a `threshold` the task uses its own."""

    @abc.abstractmethod
    def describe(
        self, prediction: Any, threshold: float | None, folder: Path, stem: str
    ) -> dict[str, Any]:
        """The prediction's fields in `predictions.json`. Further files go to `folder / stem...`."""
