"""Settings of the process and of XLA: the allocator, the compile cache and compiler options."""

import contextlib
import functools
import importlib.metadata
import logging
import os
import platform
import sys
import timeit
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import cv2
import jax
import jax.numpy as jnp
from jax.experimental.compilation_cache import compilation_cache

from input_pipelines.allocator import keep_freed_memory
from input_pipelines.disk import cache

_HAS_OLDER_EMITTERS = jax.__version_info__ < (0, 11)


def prepare(values: Mapping[str, Any], tune_process: bool = True) -> None:
    """Applies a config's `train.compile_cache`, and tunes the process for training.

    Inside a user's program, `tune_process=False` leaves malloc, OpenCV's threads and the cache's
    keys alone.
    """
    _use_compile_cache(values["train.compile_cache"])
    # Orbax logs every save through absl.
    logging.getLogger("absl").setLevel(logging.ERROR)
    for name in ("absl", "asyncio"):
        logging.getLogger(name).addFilter(_is_not_a_failed_write)
    if not tune_process:
        return
    # On several GPUs, cuDNN's attention puts a memory address into the program, and so into its
    # key. Dropping that also drops the kernel's options, which here follow from the shapes.
    jax.config.update("jax_remove_custom_partitioning_ptr_from_cache_key", True)
    if getattr(sys.unraisablehook, "func", None) is not _unless_a_failed_write:
        sys.unraisablehook = functools.partial(_unless_a_failed_write, sys.unraisablehook)
    if not _has_accelerator_plugin():
        keep_freed_memory(large_buffers=not _saves_memory(values))
    cv2.setNumThreads(0)  # Its idle threads spin, on cores that the network needs.


def compiler_options(train: Any, runs_once: bool = False, is_head: bool = False) -> dict[str, Any]:
    """XLA's options for a config's `train` section. Unlike flags, they work after JAX starts.

    `is_head` says that the program has few layers, and so few equal kernels.
    """
    options: dict[str, Any] = {}
    if train.deterministic:
        options |= {"xla_gpu_deterministic_ops": True, "xla_gpu_autotune_level": 0}
    if train.all_reduce_mb:
        options["xla_gpu_all_reduce_combine_threshold_bytes"] = int(train.all_reduce_mb * 2**20)
    if jax.process_count() > 1 and jax.default_backend() == "gpu":
        # Only the first host writes the compile cache. Finding a program there, it would never
        # send its share of the autotuning, for which the others wait.
        options["xla_gpu_shard_autotuning"] = False
    # On CPU, LLVM's higher levels add a third to compiling a step, and nothing to its speed.
    key = "xla_backend_optimization_level"
    if jax.default_backend() == "cpu" and key not in os.environ.get("XLA_FLAGS", ""):
        options[key] = 0 if runs_once else 1
    # The older emitters compile a kernel in half the time, but compile equal kernels anew, and
    # are slow at a transformer's GELU.
    if jax.default_backend() == "cpu" and _HAS_OLDER_EMITTERS and (runs_once or is_head):
        options["xla_cpu_use_fusion_emitters"] = False
    if jax.default_backend() == "cpu" and (train.remat or train.accumulate > 1):
        # Without their barriers, XLA's scheduler holds all that these two are meant to free.
        options["xla_disable_hlo_passes"] = "cse_barrier_expander"
    return options


def _saves_memory(values: Mapping[str, Any]) -> bool:
    return bool(values.get("train.remat")) or (values.get("train.accumulate") or 1) > 1


def _is_not_a_failed_write(record: logging.LogRecord) -> bool:
    """A log filter: Foveal reports a failed save once, where Orbax would for every file."""
    failed_on_disk = record.exc_info and isinstance(record.exc_info[1], OSError)
    return not failed_on_disk and "in OCDBT database" not in record.getMessage()


def _unless_a_failed_write(report: Callable[[Any], object], unraisable: Any) -> None:
    """After a save has failed, its remaining writes report to an event loop that Orbax closed."""
    if repr(unraisable.exc_value) != "RuntimeError('Event loop is closed')":
        report(unraisable)


def _has_accelerator_plugin() -> bool:
    """Detects an accelerator without JAX, whose threads must not start before malloc is tuned."""
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return False
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return bool(importlib.metadata.version("libtpu"))
    return bool(importlib.metadata.entry_points(group="jax_plugins"))


def _use_compile_cache(setting: bool | str) -> None:
    compilation_cache.reset_cache()  # Or a second run in one process would get the first's setting.
    jax.config.update("jax_enable_compilation_cache", bool(setting))
    if isinstance(setting, str):
        jax.config.update("jax_compilation_cache_dir", os.path.expanduser(setting))
    elif setting and not jax.config.values["jax_compilation_cache_dir"]:
        folder = cache.folder() / f"compiled-{_processor_tag()}"
        # A read-only home folder is no reason to stop, nor to warn at every compilation.
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))


def cpu_matmul_precision() -> str:
    """bfloat16 on a processor with instructions for it, and else float32."""
    return "bfloat16" if {"avx512_bf16", "amx_bf16"} & set(_cpu_flags().split()) else "float32"


@functools.cache
def matmul_rate() -> float:
    """This CPU's FLOP per second on a transformer's float32 matmul, at best."""
    a, b = jnp.ones((1024, 384)), jnp.ones((384, 1536))
    seconds = timeit.repeat(lambda: (a @ b).block_until_ready(), number=1, repeat=20)
    return 2 * a.size * b.shape[1] / min(seconds)


def _processor_tag() -> str:
    """A hash of the CPU's instruction sets, which may differ among nodes that share a cache."""
    return f"{zlib.crc32((platform.machine() + _cpu_flags()).encode()):08x}"


def _cpu_flags() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return ""
