"""The device mesh of a run, and how batches and the state are sharded over it."""

import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from trainers.distributed import backend
from trainers.distributed.hardware import Hardware
from trainers.errors import ConfigError

_AXIS = "data"
# Sharding a smaller tensor costs more in messages than it saves in memory.
_MIN_SHARDED_SIZE = 2**10


class DeviceMesh:
    """A one-dimensional mesh over which batches, and on request the state, are split."""

    def __init__(self, devices: Sequence[jax.Device], shard_state: bool = False) -> None:
        self._mesh = Mesh(np.array(devices), (_AXIS,))
        self.size, self.local_devices = self._mesh.size, self._mesh.local_devices
        self.replicated = NamedSharding(self._mesh, PartitionSpec())
        self.batches = NamedSharding(self._mesh, PartitionSpec(_AXIS))
        self._shard_state = shard_state

    @classmethod
    def choose(
        cls, wanted: int | tuple[int, ...] | None, shard_state: bool = False
    ) -> "DeviceMesh":
        """From `train.devices`, which applies to each host."""
        present = jax.local_device_count()
        indices = range(wanted or present) if not isinstance(wanted, tuple) else wanted
        if max(indices) >= present or len(set(indices)) < len(indices):
            raise ConfigError(
                f"train.devices={wanted} does not fit this host's {present} "
                f"{jax.default_backend()} device(s), which are numbered from 0."
            )
        hosts = range(jax.process_count())
        return cls([jax.local_devices(host)[i] for host in hosts for i in indices], shard_state)

    def local(self) -> "DeviceMesh":
        """This host's devices alone."""
        return DeviceMesh(self.local_devices)

    def hardware(self) -> Hardware:
        device = self.local_devices[0]
        if device.platform == "cpu":  # The step needs every core itself.
            return Hardware("cpu", self.size, matmul_precision=backend.cpu_matmul_precision())
        # GPUs before Ampere, such as Colab's T4, are only fast in float16.
        capability = str(getattr(device, "compute_capability", "8.0")).partition(".")[0]
        precision = "float16" if capability.isdigit() and int(capability) < 8 else "bfloat16"
        affinity = getattr(os, "sched_getaffinity", None)
        cores = len(affinity(0)) if affinity else os.cpu_count() or 1
        workers = min(cores - 1, 8 * len(self.local_devices))
        return Hardware(device.platform, self.size, precision, workers, precision)

    def state_shardings(self, state: Any) -> Any:
        """A sharding for each array of a tree."""

        def sharding(x: Any) -> NamedSharding:
            axes = [axis for axis, length in enumerate(x.shape) if length % self.size == 0]
            if not (self._shard_state and axes and x.size >= _MIN_SHARDED_SIZE):
                return self.replicated
            return NamedSharding(self._mesh, PartitionSpec(*[None] * axes[-1], _AXIS))

        return jax.tree.map(sharding, state)

    def put_state(self, state: Any) -> Any:
        """A tree that every host holds in full, onto the devices."""

        def put(x: np.ndarray, sharding: NamedSharding) -> jax.Array:
            return jax.make_array_from_callback(x.shape, sharding, lambda part: np.array(x[part]))

        return jax.tree.map(put, state, self.state_shardings(state))

    def put_batch(self, batch: Any) -> Any:
        """This host's slice of a batch, as its part of the global one."""
        return jax.make_array_from_process_local_data(self.batches, batch)

    def fetch(self, tree: Any) -> Any:
        """A full copy of each array on every host. All hosts must call this together."""
        if not all(x.is_fully_replicated or x.is_fully_addressable for x in jax.tree.leaves(tree)):
            tree = jax.jit(_identity, out_shardings=self.replicated)(tree)
        # On CPU `device_get` returns views of buffers that the next step will overwrite.
        return jax.tree.map(np.array, jax.device_get(tree))


def _identity(tree: Any) -> Any:
    return tree
