"""Foveal: one JAX trainer for vision tasks. docs/python.md describes what is here.

Everything is imported at its first use, so that `--help` answers at once.
"""

import importlib.util
import sys
from typing import TYPE_CHECKING, Any

from foveal import shadows

__version__ = "0.1.0"
sys.meta_path.insert(0, shadows.Finder())

if TYPE_CHECKING:
    from foveal.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name == "extend":
        return importlib.import_module(f"{__name__}.extend")
    if name in ("eval", "predict", "load"):  # These need no JAX for an ONNX file.
        return getattr(importlib.import_module(f"{__name__}.model_api"), name)
    if not name.startswith("_") or name == "__all__":
        from_here = importlib.util.find_spec(f"{__name__}.{name}")
        if from_here is None:
            return getattr(importlib.import_module(f"{__name__}.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return ["__version__", *__getattr__("__all__")]
