"""Everything on the devices that a step reads and updates."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import traverse_util

from trainers.optim.loss_scale import LossScale

#: Arrays by their full names, such as `backbone/stem/conv/kernel`.
Tensors = dict[str, Any]


class Weights(NamedTuple):
    params: Tensors
    batch_stats: Tensors

    @classmethod
    def of(cls, variables: Mapping[str, Any]) -> "Weights":
        """From Flax's nested collections."""
        return cls(
            *(traverse_util.flatten_dict(variables.get(f, {}), sep="/") for f in cls._fields)
        )

    def variables(self) -> dict[str, Any]:
        """As Flax's nested collections."""
        return {name: nested(tensors) for name, tensors in self._asdict().items()}

    def sha256(self) -> str:
        """A checksum of the tensors, which must be NumPy arrays, in the order of their names."""
        digest = hashlib.sha256()
        for name, tensor in sorted((self.params | self.batch_stats).items()):
            digest.update(name.encode() + np.asarray(tensor).tobytes())
        return digest.hexdigest()


class TrainState(NamedTuple):
    """The names of these fields are part of the checkpoint format."""

    step: jax.Array  # Finished steps, skipped ones included.
    weights: Weights
    optimizer: Any  # Frozen tensors have no entry in it.
    average: Weights | None  # The EMA of the tensors that are not frozen.
    loss_scale: LossScale

    @property
    def for_inference(self) -> Weights:
        """The weights, with their EMA in place of those that have one."""
        pairs = zip(self.weights, self.average or ({}, {}), strict=True)
        return Weights(*(plain | averaged for plain, averaged in pairs))


def nested(tensors: Tensors) -> dict[str, Any]:
    return traverse_util.unflatten_dict(tensors, sep="/")


def by_name(state: TrainState) -> Tensors:
    """Each array under its path, such as `weights/params/heads/size/bias`."""
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}


def inference_weights(saved: Tensors) -> Weights:
    """The weights among a checkpoint's arrays, with their EMA in place of those that have one."""

    def under(prefix: str) -> Tensors:
        return {n.removeprefix(prefix): x for n, x in saved.items() if n.startswith(prefix)}

    return Weights(*(under(f"weights/{x}/") | under(f"average/{x}/") for x in Weights._fields))
