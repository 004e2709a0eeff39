"""Foveal's command on a host of a TPU pod, whose metadata server is a dictionary.

Usage: python -m tests.trainers.distributed.pod WORKER ARGUMENTS...
"""

import os
import sys


def metadata(worker, hosts):
    """A stand-in for JAX's `get_metadata`. Every host is on loopback."""
    values = {
        "agent-worker-number": str(worker),
        "worker-network-endpoints": ",".join(f"pod:{n}:127.0.0.1" for n in range(hosts)),
        "tpu-env": "ACCELERATOR_TYPE: 'v4-16'\n",
    }
    return lambda key: (values[key], 200)


if __name__ == "__main__":
    # JAX then takes this for a TPU VM. Lacking libtpu, it computes on the CPU.
    os.environ |= {"JAX_FORCE_TPU_INIT": "1", "JAX_PLATFORMS": ""}
    from jax._src.clusters import cloud_tpu_cluster

    from foveal import cli

    cloud_tpu_cluster.get_metadata = metadata(int(sys.argv[1]), hosts=2)
    del os.environ["TPU_SKIP_MDS_QUERY"]  # JAX sets it where it finds no chips.
    sys.exit(cli.main(sys.argv[2:]))
