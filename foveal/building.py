"""A method's pure functions, for a training loop of one's own."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from foveal.exporting.export_model import exported
from input_pipelines.example import Sample
from trainers.experiment import Experiment
from trainers.initialization import first_weights
from trainers.state import Tensors, Weights
from trainers.task import Batch


class Method:
    """From `foveal.build`. `loss` and `predict` are pure, so `jax.jit` and `jax.grad` take them.

    `params` are the tensors that train, by name. `state` holds the frozen ones and batch norm's
    statistics.
    """

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        #: The resolved config, and the names of the classes.
        self.config, self.classes = experiment.config, experiment.task.class_names

    def init(self, key: jax.Array | None = None) -> tuple[Tensors, Weights]:
        """`params` and `state`, pretrained where the config says so. By default, a run's own."""
        weights = first_weights(self._experiment, key)
        params = self._experiment.step.trainable(weights.params)
        frozen = {name: x for name, x in weights.params.items() if name not in params}
        return params, Weights(frozen, weights.batch_stats)

    def loss(
        self, params: Tensors, state: Weights, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, tuple[dict[str, jax.Array], Weights]]:
        """The scalar loss, and beside it its named terms and the next `state`."""
        terms, batch_stats = self._experiment.step.losses(params, state, batch, key)
        total = jnp.asarray(sum(terms.values()))
        return total, (terms, state._replace(batch_stats=batch_stats))

    def predict(self, params: Tensors, state: Weights, batch: Batch) -> Any:
        """What an exported model gives for the batch, such as `boxes` in the batch's pixels."""
        task, weights = self._experiment.task, state._replace(params=state.params | params)
        outputs = task.infer(functools.partial(task.model.apply, weights.variables()), batch)
        return exported(task, outputs)

    def batches(self, steps: int | None = None) -> Iterator[Sample]:
        """Augmented training batches as NumPy arrays, for `steps` or by default `train.steps`."""
        return map(self._experiment.stream.batch, range(steps or self.config.train.steps))
