"""The ways to solve a problem, such as CenterNet for detection, and how a config finds its own."""

import importlib
import importlib.metadata
from pathlib import Path

from trainers.config.spelling import did_you_mean
from trainers.errors import ConfigError
from trainers.task import REGISTERED, Task

CONFIGS = Path(__file__).parents[2] / "configs"
#: Each packaged config has a module of its name in this package, which defines its task.
BUILT_IN = tuple(sorted({file.stem for file in CONFIGS.glob("*.py")} - {"__init__", "base"}))
_ENTRY_POINTS = "foveal.tasks"


def find_task(name: str) -> type[Task]:
    """A task that has been imported, one that an installed package offers, or a built-in one."""
    if name not in REGISTERED:
        for entry_point in importlib.metadata.entry_points(group=_ENTRY_POINTS, name=name):
            entry_point.load()
    if name in BUILT_IN and name not in REGISTERED:  # A user's task may predate ours of its name.
        importlib.import_module(f"{__name__}.{name}")
    if name not in REGISTERED:
        raise ConfigError(
            f"There is no task {name!r}.{did_you_mean(name, [*BUILT_IN, *REGISTERED])} "
            "For a task of your own, pass --import=MODULE."
        )
    return REGISTERED[name]


def built_in_base(name: str) -> str | None:
    """The name of the built-in task that this one is, or is a subclass of."""
    modules = (base.__module__.rpartition(".") for base in find_task(name).__mro__)
    return next((x for package, _, x in modules if package == __name__ and x in BUILT_IN), None)
