"""What the trainer asks of a task."""

import abc
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from evaluators import Evaluator
from input_pipelines.dataset import Category, Dataset
from input_pipelines.disk import files, images
from input_pipelines.example import Example, Record, Sample
from input_pipelines.loader import Transform
from trainers.config.rules import Rule
from trainers.config.settings import Settings
from trainers.errors import ConfigError
from trainers.machines.devices import Hardware
from trainers.tasks.results import Prediction, Result

#: Stacked samples on the devices.
Batch = dict[str, jax.Array]
REGISTERED: dict[str, type["Task"]] = {}


class View(NamedTuple):
    """One pass of the network over an example at test time."""

    sample: Sample  # With its targets, for the validation loss. Each new shape compiles anew.
    context: Any = None  # Whatever `merge` needs to undo the view.


class Task(abc.ABC):
    """Joins one method's data, network, loss, score and pictures.

    `class Mine(Task, name="mine")` registers a task for configs whose `task` is `mine`. An instance
    needs only the resolved config and the classes, so that a run can predict without its data.
    """

    #: The evaluator's key that picks the best checkpoint. Higher is better.
    score: ClassVar[str]
    #: A rule for each config key that the task adds or narrows.
    rules: ClassVar[Mapping[str, Rule]] = {}
    #: Keys besides `test.*` that `eval` and `predict` may override.
    adjustable: ClassVar[tuple[str, ...]] = ()
    #: Those among them that mean nothing to `predict`.
    scoring_only: ClassVar[tuple[str, ...]] = ()
    #: Those among them that act outside what `export` writes.
    not_exported: ClassVar[tuple[str, ...]] = ()
    #: Keys that name files, and are saved as absolute paths.
    paths: ClassVar[tuple[str, ...]] = ()
    #: Keys besides `data.path` that change what is read, and so what `pack` writes.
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
    @abc.abstractmethod
    def open_data(cls, settings: Settings) -> Dataset:
        """The set at `data.path`, or a generated one if there is no path."""

    @classmethod
    def levels(cls, settings: Settings, levels: list[Dataset]) -> list[Dataset]:
        """Gives curriculum levels the same classes. Each has `train`, and perhaps `val`."""
        return [level.with_classes(levels[-1].classes) for level in levels]

    @classmethod
    def with_filler(cls, settings: Settings, levels: list[Dataset]) -> list[Dataset]:
        """A chance to begin on data that the task makes up."""
        return levels

    def at_level(self, seen: Dataset) -> "Task":
        """The task that samples and validates while `seen` is all the data, on one network."""
        return self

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

    def pretrained(self) -> Mapping[str, np.ndarray]:
        """The tensors that `model.pretrained` stands for, by name."""
        raise ConfigError(
            f"{self.config.task} has no pretrained weights: set model.pretrained=False."
        )

    @abc.abstractmethod
    def augment(self) -> Transform:
        """Makes a training sample. It is pickled for the loader's workers, and must not use JAX."""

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
        return Example(name, images.read(path))

    def input_from(self, name: str, pixels: Any) -> Example:
        """From a Pillow image, or a grey, RGB or RGBA array of uint8 or of floats from 0 to 1."""
        return Example(name, images.from_memory(pixels, name))

    def result(self, prediction: Any, threshold: float | None) -> Result:
        """What a predictor returns."""
        return Prediction(prediction)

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
