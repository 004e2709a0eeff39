"""What a launcher's environment, or a TPU VM's metadata server, says about a run's hosts."""

import os
import zlib
from typing import Any

import jax
from jax._src import cloud_tpu_init
from jax._src.clusters import GceTpuCluster

from trainers.errors import ConfigError

_TPU_HOST_LISTS = ("TPU_WORKER_HOSTNAMES", "TPU_PROCESS_ADDRESSES")
_NAME_LOOKUP_TIMEOUT_S = 300


def started_several() -> bool:
    """Whether Slurm, Open MPI or a TPU pod's manager started this as one of several processes."""
    counts = ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "MEGASCALE_NUM_SLICES")
    several_tasks = any(os.environ.get(name, "1") not in ("", "1") for name in counts)
    return several_tasks or any("," in os.environ.get(name, "") for name in _TPU_HOST_LISTS)


def tpu_pod() -> dict[str, Any] | None:
    """Arguments for `jax.distributed.initialize` on a pod of TPU VMs that no launcher describes.

    Only the VM's metadata server knows the other hosts. It is never asked on other machines.
    """
    if not _may_be_in_tpu_pod():
        return None
    try:
        if not GceTpuCluster.is_env_present() or (size := GceTpuCluster.get_process_count()) == 1:
            return None
    except OSError:  # Some containers have a TPU and no way to the server.
        return None
    port = os.environ.get("JAX_COORDINATOR_PORT")
    return {
        "coordinator_address": os.environ.get("JAX_COORDINATOR_ADDRESS")
        or GceTpuCluster.get_coordinator_address(_NAME_LOOKUP_TIMEOUT_S, port),
        "num_processes": size,
        "process_id": GceTpuCluster.get_process_id(),
    }


def _may_be_in_tpu_pod() -> bool:
    uses_tpu = "tpu" in (jax.config.values["jax_platforms"] or "tpu")
    hosts_are_listed = any(name in os.environ for name in _TPU_HOST_LISTS)
    bounds = os.environ.get("TPU_PROCESS_BOUNDS") or os.environ.get("TPU_HOST_BOUNDS")
    is_settled = hosts_are_listed or bounds == "1,1,1"
    return cloud_tpu_init.running_in_cloud_tpu_vm and uses_tpu and not is_settled


def open_mpi_5(coordinator: str | None) -> dict[str, Any] | None:
    """Arguments for `jax.distributed.initialize` under Open MPI 5, which JAX does not detect."""
    if "OMPI_COMM_WORLD_SIZE" not in os.environ or "OMPI_MCA_orte_hnp_uri" in os.environ:
        return None
    size, rank, local_size, local_rank = (
        int(os.environ.get(f"OMPI_COMM_WORLD_{name}", default))
        for name, default in (("SIZE", 1), ("RANK", 0), ("LOCAL_SIZE", 1), ("LOCAL_RANK", 0))
    )
    coordinator = coordinator or os.environ.get("JAX_COORDINATOR_ADDRESS")
    if coordinator is None and local_size == size:
        job = os.environ.get("PMIX_NAMESPACE", "")  # So that two jobs on a node differ.
        coordinator = f"127.0.0.1:{61440 + zlib.crc32(job.encode()) % 4096}"
    if coordinator is None:
        raise ConfigError(
            "Open MPI 5 does not say which node is the first. Add --coordinator=HOST:PORT, with "
            "the node of rank 0 and any free port."
        )
    return {
        "coordinator_address": coordinator,
        "num_processes": size,
        "process_id": rank,
        "local_device_ids": [local_rank] if local_size > 1 else None,
    }
