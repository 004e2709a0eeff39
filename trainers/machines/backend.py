"""Process-wide settings that must be made before JAX first computes anything."""

import contextlib
import importlib.metadata
import logging
import os
import platform
import threading
import zlib
from typing import Any

import cv2
import jax
from jax.experimental.compilation_cache import compilation_cache

from input_pipelines.allocator import keep_freed_memory
from input_pipelines.disk import cache
from trainers.config.values import Values
from trainers.errors import ConfigError

_PREPARED = threading.Event()


def prepare(values: Values, guest: bool = False) -> None:
    """Applies a config's `train.deterministic`, `train.all_reduce_mb` and `train.compile_cache`.

    A `guest` in a user's program leaves its allocator and its threads alone.
    """
    flags = []
    if values["train.deterministic"]:
        flags += ["--xla_gpu_deterministic_ops=true", "--xla_gpu_autotune_level=0"]
    if megabytes := values["train.all_reduce_mb"]:
        flags.append(f"--xla_gpu_all_reduce_combine_threshold_bytes={int(megabytes * 2**20)}")
    present = os.environ.get("XLA_FLAGS", "").split()
    if missing := [flag for flag in flags if flag not in present]:
        if _PREPARED.is_set() and _has_accelerator_plugin():
            raise ConfigError(
                "train.deterministic and train.all_reduce_mb work only in the first call of a "
                "process, before JAX starts. Restart Python."
            )
        os.environ["XLA_FLAGS"] = " ".join(present + missing)
    _use_compile_cache(values["train.compile_cache"])
    _PREPARED.set()
    # Orbax logs every save through absl.
    logging.getLogger("absl").setLevel(logging.ERROR)
    logging.getLogger("asyncio").addFilter(_is_not_a_failed_write)
    if guest:
        return
    if not _has_accelerator_plugin():
        keep_freed_memory()
    cv2.setNumThreads(0)  # Its idle threads spin, on cores that the network needs.


def compiler_options(runs_once: bool = False) -> dict[str, Any]:
    """On CPU, LLVM's higher levels add a third to compiling a step, and nothing to its speed."""
    key = "xla_backend_optimization_level"
    if jax.default_backend() != "cpu" or key in os.environ.get("XLA_FLAGS", ""):
        return {}
    return {key: 0 if runs_once else 1}


def _is_not_a_failed_write(record: logging.LogRecord) -> bool:
    """A failed save is reported once. asyncio would repeat it for each of its arrays."""
    return "in OCDBT database" not in record.getMessage()


def _has_accelerator_plugin() -> bool:
    """Asking JAX would start its threads, and the allocator must be set before them."""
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


def _processor_tag() -> str:
    """Nodes that share a home folder may differ in their instruction sets."""
    features = platform.machine()
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        features += next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return f"{zlib.crc32(features.encode()):08x}"
