"""Recording what ran, so that a result can be traced and repeated."""

import contextlib
import importlib.metadata
import inspect
import platform
import subprocess
import sys
from pathlib import Path
from typing import Any

from trainers.runs import storage
from trainers.runs.folder import RunFolder

_ROOT = Path(__file__).parents[2]
_PACKAGES = ("configs", "evaluators", "foveal", "input_pipelines", "models", "trainers")
_LIBRARIES = (
    *("foveal", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "clu"),
    *("numpy", "opencv-python-headless", "pillow", "pycocotools", "faster-coco-eval"),
)


def environment() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[library] = importlib.metadata.version(library)
    return {"versions": versions, "git_revision": _git_revision(), "command": sys.argv}


def _git_revision() -> str | None:
    if not (_ROOT / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        output = subprocess.check_output(command, cwd=_ROOT, text=True, stderr=subprocess.DEVNULL)
        return output.strip()
    return None


def copy_source(folder: RunFolder, step: int, config_file: Path | None, *classes: type) -> None:
    """Copies Foveal, the config and the files that define `classes` to `source/`.

    If a run resumes with changed code, the new copy goes to `source_from_step_<step>/`.
    """
    sources = (file for package in _PACKAGES for file in (_ROOT / package).rglob("*.py"))
    files = {file.relative_to(_ROOT).as_posix(): file for file in sources}
    extras = [_ROOT / "main.py", config_file]
    for kind in classes:
        with contextlib.suppress(TypeError, OSError):  # A notebook's classes have no file.
            extras.append(Path(inspect.getfile(kind)))
    for extra in extras:
        if extra and extra.is_file() and not any(map(extra.samefile, files.values())):
            files[extra.name] = extra
    contents = {name: file.read_bytes() for name, file in files.items()}
    later = folder.path.glob("source_from_step_*")
    last = max(later, key=lambda path: int(path.name.rpartition("_")[2]), default=folder.source)
    if all((last / k).exists() and (last / k).read_bytes() == x for k, x in contents.items()):
        return
    target = folder.path / f"source_from_step_{step}" if step and last.exists() else folder.source
    with storage.writing(target):
        for name, content in contents.items():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes(content)
