"""From a config file and overrides to settings that are checked key by key."""

import ast
import dataclasses
import inspect
import os
import runpy
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from trainers import methods
from trainers.config import keys
from trainers.config.settings import Settings
from trainers.config.shared_keys import SHARED_KEYS
from trainers.config.spelling import did_you_mean
from trainers.config.values import FlagValue, Values, data_paths, flatten, nest
from trainers.errors import ConfigError
from trainers.task import REGISTERED

_WORDS = {"true": True, "false": False, "none": None, "null": None}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A config as its author wrote it, before overrides."""

    name: str  # Such as `centernet`, or `centernet-coco_hourglass` for a preset.
    values: Values
    file: Path | None = None


def base_config(task: str) -> ConfigDict:
    """The keys that every task shares, for a task that adds its own."""
    return _config({name: key.legacy for name, key in SHARED_KEYS.items()} | {"task": task})


def default_config(task: str) -> ConfigDict:
    """Every key that a task declares, at its default."""
    defaults = {name: key.default for name, key in methods.find_task(task).declared_keys().items()}
    return _config({n: x for n, x in defaults.items() if x is not keys.REQUIRED} | {"task": task})


def packaged_config(name: str) -> ConfigDict:
    """The config `NAME[:PRESET]`, for a config file of your own to start from."""
    return _config(load_recipe(name).values)


def _config(values: Values) -> ConfigDict:
    return ConfigDict(nest(values), type_safe=False)


def load_recipe(config: str | Path | ConfigDict) -> Recipe:
    """`config` is `FILE[:PRESET]`, `NAME[:PRESET]` of a packaged config or a task, or a config."""
    if isinstance(config, ConfigDict):
        return Recipe(config.task, flatten(config))
    location, _, preset = str(config).partition(":")
    name, scope = location.removeprefix("configs/").removesuffix(".py"), {}
    if not (file := Path(location).expanduser()).is_file():
        if name not in methods.BUILT_IN and config in REGISTERED:
            return Recipe(name, flatten(default_config(name)))
        if name not in methods.BUILT_IN:
            raise ConfigError(
                f"There is no config {location}.{did_you_mean(name, methods.BUILT_IN)} "
                f"The packaged ones are: {', '.join(methods.BUILT_IN)}."
            )
        # With these builtins it imports as this module does, past a user's own `configs`.
        file, scope = methods.CONFIGS / f"{name}.py", {"__builtins__": globals()["__builtins__"]}
    namespace = runpy.run_path(str(file), scope)
    get_config = namespace.get("get_config")
    if get_config is None:
        raise ConfigError(f"{file} is not a config: it defines no get_config().")
    if not preset:
        return Recipe(file.stem, flatten(get_config()), file)
    presets = namespace.get("PRESETS")
    if not inspect.signature(get_config).parameters:
        raise ConfigError(f"{file} has no presets, so :{preset} means nothing to it.")
    if presets is not None and preset not in presets:
        raise ConfigError(f"{file} has no preset {preset}, only {', '.join(presets)}.")
    return Recipe(f"{file.stem}-{preset}", flatten(get_config(preset)), file)


def read_settings(recipe: Recipe, overrides: Values, command: str | None = None) -> Settings:
    """The recipe with the overrides, checked key by key. It touches neither data nor devices.

    With a `command` such as `eval`, only the keys that it takes may be overridden.
    """
    task = overrides.get("task", recipe.values.get("task"))
    if not isinstance(task, str):
        raise ConfigError("The config names no task. Start yours from a packaged config.")
    declared = methods.find_task(task).declared_keys()
    overrides = {name: _parsed(x, declared.get(name)) for name, x in overrides.items()}
    settings = Settings(recipe.values, overrides, declared)
    keys.check(settings.values, declared)
    taken = [name for name, key in declared.items() if command is None or command in key.commands]
    for name in overrides.keys() - taken:
        raise ConfigError(f"{name} has no effect on {command}. These do: {', '.join(taken)}.")
    if "" in (paths := data_paths(settings.values)):
        raise ConfigError("data.path is empty. Leave it out to train on generated scenes.")
    if len(set(map(_absolute, paths))) < len(paths):
        raise ConfigError("data.path lists a folder twice.")
    if len(paths) == 1:
        settings.values["data.path"] = paths[0]
    for name, key in declared.items():
        if (load := _absolute if key.path else key.load) and settings[name]:
            settings.values[name] = load(settings[name])
    return settings


def _parsed(value: Any, key: keys.Key | None) -> Any:
    """A flag's value as a Python literal, or else as the text itself."""
    if not isinstance(value, FlagValue):
        return value
    if key and key.path and key.text and value[:1] in ("[", "(") and not os.path.exists(value):
        return _paths_in(value)
    if key and key.text and value != "None":
        return str(value)
    try:
        return _WORDS[value.lower()] if value.lower() in _WORDS else ast.literal_eval(value)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return str(value)


def _paths_in(text: str) -> Any:
    """`["a", "b"]`, or `[a,b]` as a shell leaves it."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return tuple(path.strip() for path in text[1:-1].split(",")) if text[-1] in "])" else text


def _absolute(path: Any) -> Any:
    if isinstance(path, tuple):
        return tuple(map(_absolute, path))
    return path if "://" in path else os.path.abspath(os.path.expanduser(path))
