"""What a launcher's environment says about a run's hosts. JAX might ask a metadata server."""

import os
import zlib
from typing import Any

from trainers.errors import ConfigError


def started_several() -> bool:
    """Whether Slurm, Open MPI or a TPU pod's manager started this as one of several processes."""
    counts = ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")
    tpu_lists = ("TPU_WORKER_HOSTNAMES", "TPU_PROCESS_ADDRESSES")
    several_tasks = any(os.environ.get(name, "1") not in ("", "1") for name in counts)
    return several_tasks or any("," in os.environ.get(name, "") for name in tpu_lists)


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
