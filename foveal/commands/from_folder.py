"""`train DIR` and `check DIR`: from a folder alone to a config."""

import os
import re
from pathlib import Path

from trainers.config.files import ConfigFile, load_file
from trainers.config.values import Values, data_paths
from trainers.distributed import backend, hosts
from trainers.errors import ConfigError
from trainers.methods import BUILT_IN, find_task, selection
from trainers.reporting import console
from trainers.runs.folder import RunFolder, RunRecord
from trainers.runs.weights_file import locate_model
from trainers.task import REGISTERED

_LABEL_FILES = (".json", ".yaml", ".yml", ".csv", ".tsv", ".xml", ".txt")


def is_data(config: object) -> bool:
    """Whether what was given in place of a config is a folder or a file of labels, or several."""
    if isinstance(config, tuple):
        return bool(config) and all(isinstance(path, str) for path in config)
    if not isinstance(config, str) or config in (*BUILT_IN, *REGISTERED):
        return False
    path = Path(config).expanduser()
    return path.is_dir() or path.suffix.lower() in _LABEL_FILES or config.startswith("tfds://")


def default_workdir(overrides: Values) -> str:
    paths = data_paths(overrides)
    name = "-".join(x.partition("://")[2] or Path(os.path.abspath(x)).name for x in paths)
    return "runs/" + re.sub(r"[^\w.-]+", "_", name)


def with_data(data: str | tuple[str, ...], overrides: Values) -> Values:
    if "data.path" in overrides:
        raise ConfigError(f"Name the data once: as {data}, or as data.path with a --config.")
    return overrides | {"data.path": data}


def earlier_run(workdir: str, restart: bool, *sources: str | None) -> RunRecord | None:
    """The run that is resumed or started from, whose method must then be kept."""
    folder = RunFolder(workdir)
    if not restart and (record := folder.record()) and folder.has_results():
        return record
    source = next(filter(None, sources), None)
    return locate_model(source)[1] if source else None


def file_for(
    problem: str | None,
    overrides: Values,
    earlier: RunRecord | None = None,
    cluster: hosts.Cluster | None = None,
) -> ConfigFile:
    """Chooses the config, or takes the `earlier` run's, and says why."""
    if earlier and problem in (None, find_task(earlier.values["task"]).problem):
        task = earlier.values["task"]
        console.say(f"Method:   {task}, as in the earlier run.")
        chosen = {key: x for key, x in earlier.values.items() if key == "model.detector"}
        return load_file(task).with_values(chosen)
    backend.prepare({"train.compile_cache": False})
    (cluster or hosts.Cluster()).join()
    choice = hosts.on_primary(lambda: selection.choose(problem, overrides))
    console.say(choice.reason)
    return choice.file
