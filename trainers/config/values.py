"""Configs as flat dictionaries such as `{"train.steps": 100}`, which are easy to compare."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from trainers.config.spelling import did_you_mean
from trainers.errors import ConfigError

Values = dict[str, Any]
# Keys whose value is a dictionary, and no section of further keys. It is kept as pairs.
_DICTIONARIES = ("data.rename",)


class FlagValue(str):
    """The text after `--config.KEY=`, which the key's declaration says how to parse."""


def canonical(value: Any) -> Any:
    """Makes lists tuples, so that a value equals itself after a trip through JSON."""
    if isinstance(value, list | tuple):
        return tuple(map(canonical, value))
    if isinstance(value, Mapping | ConfigDict):
        return {key: canonical(item) for key, item in value.items()}
    return value


def flatten(config: Mapping[str, Any] | ConfigDict, prefix: str = "") -> Values:
    values: Values = {}
    for key, value in config.items():
        if prefix + key in _DICTIONARIES and isinstance(value, Mapping | ConfigDict):
            values[prefix + key] = tuple(value.items())
        elif isinstance(value, Mapping | ConfigDict):
            values |= flatten(value, f"{prefix}{key}.")
        else:
            values[prefix + key] = canonical(value)
    return values


def nest(values: Values) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *parents, leaf = key.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = value
    return tree


def to_config(values: Values) -> ConfigDict:
    """For attribute access, as in `config.train.steps`."""
    return ConfigDict(nest(values), type_safe=False).lock()


def overridden(values: Values, overrides: Values) -> Values:
    """Applies overrides, refusing keys that the config lacks."""
    for key in overrides:
        if key not in values:
            raise ConfigError(f"The config has no key {key}.{did_you_mean(key, values)}")
    return values | canonical(overrides)


def data_paths(values: Values) -> tuple[str, ...]:
    """`data.path` as a tuple, whether it holds no path, one or several."""
    paths = values.get("data.path")
    return () if paths is None else (paths,) if isinstance(paths, str) else tuple(paths)
