"""Selecting parameters by shell-style patterns on their names."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from trainers.config.spelling import did_you_mean
from trainers.errors import ConfigError


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a shell-style pattern fits the name, or one of the modules that hold it."""
    return any(fnmatchcase(name, x) or fnmatchcase(name, f"{x}/*") for x in patterns)


def require_matches(key: str, patterns: Iterable[str], names: Collection[str]) -> None:
    """Raises if a pattern matches no name, which is nearly always a typo."""
    for pattern in patterns:
        if not any(matches(name, [pattern]) for name in names):
            modules = {name[:end] for name in names for end, c in enumerate(f"{name}/") if c == "/"}
            advice = f"{did_you_mean(pattern, sorted(modules))} The `describe` command lists them."
            raise ConfigError(f"{key}: {pattern!r} matches no tensor.{advice}")
