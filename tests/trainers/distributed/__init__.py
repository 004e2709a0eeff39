"""Several devices and hosts, on CPUs. Nothing here shows an accelerator's speed or compiler.

These are real: several CPU devices, `jax.distributed` on loopback, Orbax, JAX's lowering for CUDA
and TPU, its cuDNN wrapper with the partitioner, and its compile cache.

These are stand-ins: cuDNN's version and kernels (plain JAX, which leaves NaN in the padding), the
platform's name, a pod's metadata server, Slurm's and Open MPI's variables, a busy hub, a bucket
that refuses access, and Colab's installation.

The suite compiles every method for two devices, and two of them for four. For all on four, set
`JAX_PLATFORMS=cpu` and `XLA_FLAGS=--xla_force_host_platform_device_count=4`, and run
`python -m tests.trainers.distributed.on_gpus methods`.
"""
