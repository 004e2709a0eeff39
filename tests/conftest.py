import fcntl
import importlib.metadata
import os
from pathlib import Path

import numpy as np
import pytest

from tests.support import jobs

# Unoptimised code compiles several times faster, and the models here are tiny.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
if importlib.metadata.version("jaxlib").startswith("0.10."):  # Later ones lack the older emitters.
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
os.environ["XLA_FLAGS"] += " --xla_cpu_parallel_codegen_split_count=1"
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Dozens of processes import the same modules.


@pytest.fixture(scope="session", autouse=True)
def compile_cache(request, tmp_path_factory):
    """Shared by all processes and kept in `.pytest_cache`, so that each program compiles once."""
    import jax

    folder = str(request.config.cache.mkdir("compiled"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.getbasetemp() / "cache")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(scope="session")
def reference():
    folder = Path(os.environ.get("FOVEAL_REFERENCE_DIR", Path(__file__).parent / "reference"))
    return lambda name: dict(np.load(folder / f"{name}.npz"))


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("FOVEAL_TEST_DATA", jobs.ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real data: set FOVEAL_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def toy_run(tmp_path_factory):
    """An unbroken run of the toy task. Copy it before changing it."""
    workdir = tmp_path_factory.mktemp("toy") / "run"
    jobs.train_toy(workdir)
    return workdir


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """An unbroken run of a built-in task, by its name. The workers of a test run share each."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def run_of(task):
        workdir = shared / f"tiny-{task}" / "run"
        with (shared / f"tiny-{task}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (workdir / "summary.json").exists():
                assert jobs.run(*jobs.tiny_flags(task), f"--workdir={workdir}") == 0
        return workdir

    return run_of
