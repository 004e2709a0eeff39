"""The declaration of a config key. Checks, parsing, resuming and the reference derive from it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from trainers.config.rules import Rule
from trainers.config.spelling import did_you_mean
from trainers.config.values import Values
from trainers.errors import ConfigError

#: The default of a key that a config must set.
REQUIRED: Any = object()
#: The commands that open a run, and those of them that run its test-time processing.
INFERENCE, NOT_EXPORT = ("eval", "predict", "export"), ("eval", "predict")


class Condition(NamedTuple):
    """That `key` has one of `values`, or with no `values` that it is set and true."""

    key: str
    values: tuple[Any, ...]
    negated: bool

    def violation(self, config: Values) -> str | None:
        """Why the condition does not hold for a config, or None if it does."""
        value = config[self.key]
        if (value in self.values if self.values else bool(value)) != self.negated:
            return None
        wanted = f", not {' or '.join(self.values)}" if self.values and not self.negated else ""
        return f"{self.key} is {'not set' if value is None else value}{wanted}"


def when(key: str, *values: str) -> tuple[Condition, ...]:
    return (Condition(key, values, negated=False),)


def unless(key: str, *values: str) -> tuple[Condition, ...]:
    return (Condition(key, values, negated=True),)


@dataclasses.dataclass(frozen=True)
class Key:
    """A config key. A default of None is off, or is derived from the data and the hardware."""

    name: str
    default: Any
    rule: Rule
    help: str
    _: dataclasses.KW_ONLY
    #: The key has an effect only if all of these hold.
    applies: tuple[Condition, ...] = ()
    #: A flag's value is the user's own words, even if it looks like a number or a list.
    text: bool = False
    #: The value names files, and is saved as absolute paths.
    path: bool = False
    #: Replaces a given value before the run starts, such as a file's name by its content.
    load: Callable[[Any], Any] | None = None
    #: Whether a run resumes over a change of it; or a function of the saved and the new values.
    resume: bool | Callable[[Values, Values], bool] = False
    #: Which of `eval`, `predict`, `export` and `pack` take it.
    commands: tuple[str, ...] = ()
    #: `model.init_from` brings the value along, because the weights depend on it.
    inherit: bool = False
    #: The value for a run or a config file that predates the key or its present default.
    legacy: Any = REQUIRED

    def __post_init__(self) -> None:
        if self.legacy is REQUIRED:
            object.__setattr__(self, "legacy", self.default)


def check(values: Values, keys: Mapping[str, Key]) -> None:
    """Refuses a missing key, a key that nothing reads, and a value that breaks its rule."""
    for name in values.keys() - keys.keys():
        raise ConfigError(f"Nothing reads the config key {name}.{did_you_mean(name, keys)}")
    for name, key in keys.items():
        if name not in values:
            raise ConfigError(f"The config lacks {name}. Start yours from a packaged config.")
        if not (values[name] is key.default is None or key.rule.accepts(values[name])):
            raise ConfigError(f"{name} must be {key.rule.wants}, not {values[name]!r}.")
