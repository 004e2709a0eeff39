"""From a config file and flags to a `Config` that is checked key by key."""

import ast
import os
from collections.abc import Collection, Mapping
from typing import Any

from trainers import methods
from trainers.config.config import Config
from trainers.config.files import ConfigFile, recipes_of
from trainers.config.keys import REQUIRED, Key
from trainers.config.spelling import did_you_mean
from trainers.config.values import FlagValue, Values, canonical, data_paths
from trainers.errors import ConfigError
from trainers.task import declared_keys

_WORDS = {"true": True, "false": False, "none": None, "null": None}
# Several ways to say one thing: giving one clears the others where they came before it.
_ALTERNATIVES = (
    ("train.steps", "train.epochs", "train.minutes"),
    ("schedule.warmup_steps", "schedule.warmup_epochs"),
    ("eval.at_steps", "eval.at_epochs"),
)


def read_config(
    file: ConfigFile, flags: Values, command: str | None = None, also: Collection[str] = ()
) -> Config:
    """The file's config with the `flags` over it. It touches neither data nor devices.

    With a `command` such as `eval`, the flags may set only the keys that it takes, and `also`.
    """
    task = flags.get("task", file.assigned["task"])
    if not isinstance(task, str):
        raise ConfigError("The config names no task. Start yours from a packaged config.")
    declared, recipes = declared_keys(methods.find_task(task)), file.recipes or recipes_of(task)
    flags = {name: canonical(_parsed(x, declared.get(name))) for name, x in flags.items()}
    for values in (file.assigned, flags, *recipes.by_name.values()):
        _check(values, declared)
    taken = [name for name, key in declared.items() if command is None or command in key.commands]
    taken += also
    if idle := [name for name in flags if name not in taken]:
        raise ConfigError(f"{idle[0]} has no effect on {command}. These do: {', '.join(taken)}.")

    given = _with_alternatives_cleared(file.assigned) | _with_alternatives_cleared(flags)
    if (name := given.get("recipe")) and name not in recipes.by_name:
        raise ConfigError(f"recipe must be one of {', '.join(recipes.by_name)}, not {name!r}.")
    recipe = recipes.by_name[name] if name else recipes.before_picking(declared)
    # None leaves a key open. Only where the config file shows a value does it set that aside.
    unset = {name for name, value in given.items() if value is None}
    shown = {name: recipe.get(name, declared[name].default) for name in unset}
    cleared = {name for name, value in shown.items() if value is not None and not callable(value)}
    given = {
        name: _loaded(value, declared[name])
        for name, value in given.items()
        if name not in unset or (name in cleared and declared[name].takes_none)
    }
    config = Config(declared, recipes, recipe, given, cleared)
    config.in_file, config.flags = file.assigned, flags
    if missing := [name for name in declared if config[name] is REQUIRED]:
        raise ConfigError(f"The config lacks {missing[0]}, which its task needs.")
    return config


def _check(values: Values, declared: Mapping[str, Key]) -> None:
    for name, value in values.items():
        if name not in declared:
            raise ConfigError(f"The config has no key {name}.{did_you_mean(name, declared)}")
        rule = declared[name].rule
        if not (value is None or callable(value) or rule.accepts(canonical(value))):
            raise ConfigError(f"{name} must be {rule.wants}, not {value!r}.")


def _with_alternatives_cleared(values: Values) -> Values:
    cleared: Values = {}
    for names in _ALTERNATIVES:
        present = [name for name in names if values.get(name) is not None]
        if len(present) > 1:
            raise ConfigError(f"Set {present[0]} or {present[1]}, not both.")
        if present:
            cleared |= dict.fromkeys(names)
    return cleared | values


def _loaded(value: Any, key: Key) -> Any:
    if key.name == "data.path" and value is not None:
        return _data_path(data_paths({key.name: value}))
    load = _absolute if key.path else key.load
    return load(value) if load and value else value


def _data_path(paths: tuple[str, ...]) -> str | tuple[str, ...]:
    if "" in paths:
        raise ConfigError("data.path is empty. Leave it out to train on generated scenes.")
    if len(set(paths := _absolute(paths))) < len(paths):
        raise ConfigError("data.path lists a folder twice.")
    return paths if len(paths) > 1 else paths[0]


def _parsed(value: Any, key: Key | None) -> Any:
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
