"""The tasks, and how a config's `task` finds its class."""

import importlib
import importlib.metadata

from trainers.config.values import did_you_mean
from trainers.errors import ConfigError
from trainers.tasks.base import REGISTERED, Task

#: Modules of this package, each of which defines the task of its name.
BUILT_IN = ("centernet", "segmentation", "fcis", "ggcnn", "see")
_ENTRY_POINTS = "foveal.tasks"


def find_task(name: str) -> type[Task]:
    """A built-in task, one that has been imported, or one that an installed package offers."""
    if name in BUILT_IN:
        importlib.import_module(f"{__name__}.{name}")
    elif name not in REGISTERED:
        for entry_point in importlib.metadata.entry_points(group=_ENTRY_POINTS, name=name):
            entry_point.load()
    if name not in REGISTERED:
        raise ConfigError(
            f"There is no task {name!r}.{did_you_mean(name, [*BUILT_IN, *REGISTERED])} "
            "For a task of your own, pass --import=MODULE."
        )
    return REGISTERED[name]
