"""Config values by their dotted keys, such as `{"train.steps": 100}`, to and from nested JSON."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

Values = dict[str, Any]
# Keys whose value is a dictionary, and no section of further keys. It is kept as pairs.
DICTIONARIES = ("data.rename", "optimizer.options")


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
        if prefix + key in DICTIONARIES and isinstance(value, Mapping | ConfigDict):
            values[prefix + key] = tuple(value.items())
        elif isinstance(value, Mapping | ConfigDict):
            values |= flatten(value, f"{prefix}{key}.")
        else:
            values[prefix + key] = canonical(value)
    return values


def nest(values: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *parents, leaf = key.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = value
    return tree


def as_pair(size: Any) -> tuple[int, int]:
    """A size that is N or (height, width), as the latter."""
    return (size, size) if isinstance(size, int) else size


def data_paths(values: Mapping[str, Any]) -> tuple[str, ...]:
    """`data.path` as a tuple, whether it holds no path, one or several."""
    paths = values.get("data.path")
    return () if paths is None else (paths,) if isinstance(paths, str) else tuple(paths)
