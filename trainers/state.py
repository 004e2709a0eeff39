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
        """Of host arrays, in the order of their names."""
        digest = hashlib.sha256()
        for name, tensor in sorted((self.params | self.batch_stats).items()):
            digest.update(name.encode() + np.asarray(tensor).tobytes())
        return digest.hexdigest()


class TrainState(NamedTuple):
    """The names of these fields are part of the checkpoint format."""

    step: jax.Array  # Finished steps, skipped ones included.
    weights: Weights
    optimizer: Any  # Frozen tensors have no entry in it.
    average: Weights | None
    loss_scale: LossScale

    @property
    def for_inference(self) -> Weights:
        return self.average or self.weights


def nested(tensors: Tensors) -> dict[str, Any]:
    return traverse_util.unflatten_dict(tensors, sep="/")


def by_name(state: TrainState) -> Tensors:
    """Each array under its path, such as `weights/params/heads/size/bias`."""
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): x for path, x in leaves}


def inference_weights(saved: Tensors) -> Weights:
    """The averaged weights among a checkpoint's arrays, or the plain ones if it has none."""
    source = "average" if any(name.startswith("average/") for name in saved) else "weights"

    def under(prefix: str) -> Tensors:
        return {
            name.removeprefix(prefix): x for name, x in saved.items() if name.startswith(prefix)
        }

    return Weights(*(under(f"{source}/{field}/") for field in Weights._fields))
