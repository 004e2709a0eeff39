"""Picking tensors by name."""

import fnmatch
from collections.abc import Collection, Iterable

from trainers.config.values import did_you_mean
from trainers.errors import ConfigError


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a shell-style pattern fits the name, or one of the modules that hold it."""
    return any(
        fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}/*")
        for pattern in patterns
    )


def require_matches(key: str, patterns: Iterable[str], names: Collection[str]) -> None:
    """Refuses a pattern that picks nothing, which is nearly always a slip."""
    for pattern in patterns:
        if not any(matches(name, [pattern]) for name in names):
            modules = {name[:end] for name in names for end, c in enumerate(f"{name}/") if c == "/"}
            raise ConfigError(
                f"{key}: {pattern!r} matches no tensor.{did_you_mean(pattern, sorted(modules))} "
                "The `describe` command lists them."
            )
