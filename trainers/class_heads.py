"""Carrying the class-specific rows of a network over to other classes, matched by name."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from input_pipelines.dataset import Category
from trainers.experiment import Experiment
from trainers.state import Tensors


def by_name(experiment: Experiment, tensors: Tensors, names: Sequence[str]) -> Tensors:
    """Those of `tensors` that have rows for the classes `names`, in the experiment's order.

    Rows of classes that `names` lacks are NaN. A tensor has such rows if it grows with the number
    of classes; rows for no class, such as the background's, are taken to come first.
    """
    task = experiment.task
    wider = type(task)(task.config, (*task.classes, Category("", -1)))
    wide = jax.eval_shape(
        dataclasses.replace(experiment, task=wider).random_weights, jax.random.key(0)
    )
    shapes, grown = (x.params | x.batch_stats for x in (experiment.state_shapes.weights, wide))
    rows, heads = {name: row for row, name in enumerate(names)}, {}
    for name in tensors.keys() & shapes.keys():
        growth = np.subtract(grown[name].shape, shapes[name].shape)
        fits = np.equal(
            tensors[name].shape, shapes[name].shape + growth * (len(names) - len(task.classes))
        )
        if np.count_nonzero(growth) != 1 or not fits.all():
            continue
        axis, inner = int(growth.argmax()), task.fine_tuning.values_per_class
        extra = shapes[name].shape[axis] // growth[axis] - len(task.classes)
        order = np.array(
            [*range(extra), *(rows.get(x, -1 - extra) + extra for x in task.class_names)]
        )
        source = np.moveaxis(tensors[name], axis, -1)
        grouped = source.reshape(*source.shape[:-1], -1, extra + len(names), inner)
        picked = np.where(order[:, None] < 0, np.nan, grouped[..., order, :])
        heads[name] = np.moveaxis(picked.reshape(*source.shape[:-1], -1), -1, axis)
    return heads
