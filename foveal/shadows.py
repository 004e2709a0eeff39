"""Foveal's packages have common names, which a user's own can hide."""

import importlib.util
import sys
from pathlib import Path

PACKAGES = ("configs", "evaluators", "input_pipelines", "models", "trainers")


def refuse() -> None:
    """Raises ImportError if one of them is not Foveal's."""
    home = Path(__file__).resolve().parents[1]
    for name in PACKAGES:
        module = sys.modules.get(name)
        spec = module.__spec__ if module else importlib.util.find_spec(name)
        place = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
        if place and Path(place).resolve() != home / name / "__init__.py":
            raise ImportError(
                f"{place} hides Foveal's own package `{name}`. Rename yours, or start Python in "
                "another folder. The `foveal` command is not affected by the current folder."
            )
