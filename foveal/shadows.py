"""Lets Foveal run beside a user's own packages named `models`, `configs` and so on.

If one of those hides ours, all of ours are loaded as `foveal._packages.models` and so on, and the
import statements in our modules are sent there. The user's imports are left alone.
"""

import builtins
import functools
import importlib.util
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

PACKAGES = ("configs", "evaluators", "input_pipelines", "models", "trainers")
_HOME = Path(__file__).resolve().parents[1]
_PRIVATE = "foveal._packages"


@functools.cache
def _any_hidden() -> bool:
    modules = ((name, sys.modules.get(name)) for name in PACKAGES)
    specs = {name: x.__spec__ if x else importlib.util.find_spec(name) for name, x in modules}
    return any(
        not (spec and spec.origin and Path(spec.origin).resolve().parent == _HOME / name)
        for name, spec in specs.items()
    )


def _import(
    name: str, scope: Any = None, local: Any = None, names: Any = (), level: int = 0
) -> Any:
    ours = not level and name.partition(".")[0] in PACKAGES
    return builtins.__import__(f"{_PRIVATE}.{name}" if ours else name, scope, local, names, level)


class _RedirectingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
        super().exec_module(module)


class Finder:
    """For `sys.meta_path`. It stands aside unless one of our packages is hidden."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name == _PRIVATE:
            package = ModuleSpec(name, None, is_package=True)
            package.submodule_search_locations = [str(_HOME)]
            return package
        if not (name.startswith(("foveal.", "configs.")) and _any_hidden()):
            return None
        if name.startswith("configs."):  # A user's config finds ours, unless they have their own.
            path = [*path, str(_HOME / "configs")]
        spec = PathFinder.find_spec(name, path)
        place = Path(spec.origin or "").resolve() if spec else Path()
        if not (spec and any(place.is_relative_to(_HOME / x) for x in ("foveal", *PACKAGES))):
            return None
        spec.loader = _RedirectingLoader(name, str(place))
        return spec
