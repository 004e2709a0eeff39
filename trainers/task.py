"""What the trainer asks of a task.

Anything further is optional, and is a `Protocol` beside the code that calls it.
"""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import ml_dtypes  # noqa: F401  # Gives NumPy the name bfloat16.
import numpy as np

from evaluators import Evaluator
from input_pipelines.dataset import Category, Dataset
from input_pipelines.example import Example, Sample
from input_pipelines.loader import Transform
from trainers.config.config import Config
from trainers.config.keys import INFERENCE, REQUIRED, Key
from trainers.config.rules import Rule
from trainers.config.shared_keys import SHARED_KEYS
from trainers.distributed.hardware import Hardware
from trainers.errors import ConfigError

if TYPE_CHECKING:  # An ONNX file's task runs without JAX.
    import flax.linen as nn
    import jax

#: Stacked samples on the devices.
Batch = dict[str, "jax.Array"]
REGISTERED: dict[str, type[Task]] = {}


class View(NamedTuple):
    """One pass of the network over an example at test time."""

    sample: Sample  # With its targets, for the validation loss. Each new shape compiles anew.
    context: Any = None  # Whatever `merge` needs to undo the view.


class FineTuning:
    """A network's pretrained weights, and how training treats them. This base has none."""

    #: How many adjacent outputs of a class head belong to each class.
    values_per_class = 1

    def pretrained(self) -> Mapping[str, np.ndarray]:
        """The tensors that `model.pretrained` stands for, by name."""
        raise ConfigError("This network has no pretrained weights: set model.pretrained=False.")

    def frozen_patterns(self) -> Sequence[str]:
        return ()

    def layer_rates(self) -> Sequence[tuple[str, float]]:
        """(pattern, factor) pairs for the learning rate, after `optimizer.rate_multipliers`."""
        return ()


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
    #: The short form of that: a rule for each key, whose value the config file must give.
    rules: ClassVar[Mapping[str, Rule]] = {}

    def __init_subclass__(cls, name: str | None = None) -> None:
        if name is not None:
            REGISTERED[name] = cls

    def __init__(self, config: Config, classes: Sequence[Category]) -> None:
        self.config = config
        self.classes = tuple(classes)
        self.class_names = [category.name for category in classes]
        self.dtype = np.dtype(config.train.precision)
        #: The confidence of the best validation F1 for the weights in use, where that is known.
        self.tuned_threshold: float | None = None

    @classmethod
    @abc.abstractmethod
    def open_data(cls, config: Config) -> Dataset:
        """The set at `data.path`, or a generated one if there is no path."""

    @classmethod
    def suggest(cls, config: Config, dataset: Dataset, hardware: Hardware) -> None:
        """Sets keys that are still None from the data, with `config.suggest`."""

    @classmethod
    def check(cls, config: Config) -> None:
        """Refuses a complete config whose keys cannot work together."""

    @property
    @abc.abstractmethod
    def model(self) -> nn.Module:
        """The network. In training its `batch_stats` are mutable and it has a `dropout` key."""

    @property
    def fine_tuning(self) -> FineTuning:
        return FineTuning()

    def frozen_patterns(self) -> Sequence[str]:
        """The tensors that the network keeps frozen, besides those in `optimizer.freeze`."""
        return self.fine_tuning.frozen_patterns()

    @abc.abstractmethod
    def augment(self) -> Transform:
        """Makes a training sample. It is pickled for the loader's workers, and must not use JAX."""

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

    @abc.abstractmethod
    def draw_truth(self, example: Example) -> np.ndarray:
        """The example with its labels, as uint8 RGB of any size."""

    @abc.abstractmethod
    def draw(self, example: Example, prediction: Any, threshold: float | None) -> np.ndarray:
        """The example with a prediction. Without a `threshold` the task uses its own."""

    @abc.abstractmethod
    def describe(
        self, prediction: Any, threshold: float | None, folder: Path, stem: str
    ) -> dict[str, Any]:
        """The prediction's fields in `predictions.json`. Further files go to `folder / stem...`."""


def declared_keys(task: type[Task]) -> dict[str, Key]:
    """Every config key of a task, by name."""
    own = (key for base in reversed(task.__mro__) for key in vars(base).get("config_keys", ()))
    keys = SHARED_KEYS | {key.name: key for key in own}
    for name, rule in task.rules.items():
        commands = INFERENCE if name.startswith("test.") else ()
        key = keys.get(name) or Key(name, REQUIRED, rule, "", commands=commands)
        keys[name] = dataclasses.replace(key, rule=rule)
    return keys
