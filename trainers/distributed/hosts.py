"""Working with the other hosts of a run. With one host, all of this does nothing.

JAX is imported only where it is used: a process without it is the only host.
"""

import dataclasses
import pickle
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from trainers.errors import ConfigError

T = TypeVar("T")
# A host that stays silent this long is taken for dead, and the others exit.
_HEARTBEAT_TIMEOUT_S = 60


@dataclasses.dataclass(frozen=True)
class Cluster:
    """The `--coordinator`, `--num_processes` and `--process_id` flags."""

    coordinator: str | None = None
    num_processes: int | None = None
    process_id: int | None = None

    def join(self) -> None:
        """Connects to the hosts that flags, a launcher or a pod name. Call it before JAX runs."""
        import jax
        from jax._src import xla_bridge

        from trainers.distributed import launchers

        if jax.distributed.is_initialized():
            return
        given = [value is not None for value in dataclasses.astuple(self)]
        if all(given):
            names = ("coordinator_address", "num_processes", "process_id")
            _initialize(dict(zip(names, dataclasses.astuple(self), strict=True)))
        elif any(given) or launchers.started_several():
            arguments = None if any(given[1:]) else launchers.open_mpi_5(self.coordinator)
            if any(given) and not arguments:
                raise ConfigError("--coordinator, --num_processes and --process_id go together.")
            _initialize(arguments)
        elif arguments := launchers.tpu_pod():
            if xla_bridge.backends_are_initialized():
                raise ConfigError(
                    "This host is part of a TPU pod, but JAX started before the hosts were "
                    "connected. Call jax.distributed.initialize() at the start of your program."
                )
            _initialize(arguments)


def _initialize(arguments: dict[str, Any] | None) -> None:
    """Starts `jax.distributed`. Without `arguments`, JAX reads them from the launcher."""
    import jax

    # Foveal handles SIGTERM itself, and JAX's service would take over the signal.
    jax.config.update("jax_enable_preemption_service", False)
    # Hosts whose programs differ in source locations alone can wait for each other for ever.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    if arguments is None:
        jax.distributed.initialize(heartbeat_timeout_seconds=_HEARTBEAT_TIMEOUT_S)
        return
    host, _, port = (address := arguments["coordinator_address"]).rpartition(":")
    if not (host and port.isdigit()):
        raise ConfigError(f"--coordinator must be HOST:PORT, not {address}.")
    if arguments["process_id"] not in range(arguments["num_processes"]):
        raise ConfigError("--process_id must be from 0 to --num_processes less 1.")
    jax.distributed.initialize(
        **arguments,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address if host in ("localhost", "127.0.0.1") else None,
        heartbeat_timeout_seconds=_HEARTBEAT_TIMEOUT_S,
    )


def count() -> int:
    """How many hosts there are."""
    return sys.modules["jax"].process_count() if "jax" in sys.modules else 1


def index() -> int:
    """This host's number, from 0."""
    return sys.modules["jax"].process_index() if "jax" in sys.modules else 0


def have_joined() -> bool:
    """Whether `Cluster.join` has connected this host to others."""
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def is_primary() -> bool:
    """Whether this is the host that prints and writes.

    Asking for the index before the hosts have joined would start the backend, after which they
    cannot. A TPU's backend knows the index even without `jax.distributed`.
    """
    if "jax" not in sys.modules:
        return True
    from jax._src import xla_bridge

    started = have_joined() or xla_bridge.backends_are_initialized()
    return not started or index() == 0


def gather(value: T) -> list[T]:
    """Every host's `value`, in the hosts' order. All hosts must call this together."""
    if count() == 1:
        return [value]
    from jax.experimental import multihost_utils

    data = np.frombuffer(pickle.dumps(value), np.uint8)
    longest = int(multihost_utils.process_allgather(np.int32(len(data))).max())
    # Powers of two keep the number of compiled shapes small; unpickling ignores the padding.
    padded = np.pad(data, (0, 2 ** longest.bit_length() - len(data)))
    return [pickle.loads(row.tobytes()) for row in multihost_utils.process_allgather(padded)]


def on_primary(action: Callable[[], T]) -> T:
    """Runs `action` on the primary host. Every host gets its result, or raises its error."""
    if count() == 1:
        return action()
    result, failure = None, None
    if is_primary():
        try:
            result = action()
        except Exception as error:
            failure = error
    result, failure = gather((result, failure))[0]
    if failure is not None:
        raise failure
    return cast(T, result)
