"""The declaration of a config key. Checks, parsing, resuming and the reference derive from it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from trainers.config.rules import Rule

#: The default of a key that a config must set.
REQUIRED: Any = object()
#: The commands that open a run, and those of them that run its test-time processing.
INFERENCE, NOT_EXPORT = ("eval", "predict", "export"), ("eval", "predict")


class Condition(NamedTuple):
    """Something about a config that a key depends on."""

    text: str  # Such as "the backbone is a transformer".
    holds: Callable[[Any], Any]  # Takes the config.
    keys: tuple[str, ...]  # Those that decide it.
    remedy: str = ""  # A `KEY=VALUE` that makes it hold.


def when(key: str, *values: str) -> tuple[Condition, ...]:
    """That `key` has one of `values`, or with no `values` that it is set and true."""
    if not values:
        return (Condition(f"{key} is set", lambda config: config[key], (key,)),)
    text = f"{key} is {' or '.join(values)}"
    return (Condition(text, lambda config: config[key] in values, (key,), f"{key}={values[0]}"),)


def unless(key: str, *values: str) -> tuple[Condition, ...]:
    [opposite] = when(key, *values)
    text = f"{key} is not {' or '.join(values) or 'set'}"
    return (Condition(text, lambda config: not opposite.holds(config), (key,)),)


@dataclasses.dataclass(frozen=True)
class Key:
    """A config key. Its default is a value, or a function of the config and the `TrainingSet`."""

    name: str
    default: Any
    rule: Rule
    help: str
    _: dataclasses.KW_ONLY
    #: The key has an effect only if all of these hold.
    applies: tuple[Condition, ...] = ()
    #: A recipe's value holds only under these, and otherwise the default does.
    recipe_needs: tuple[Condition, ...] = ()
    #: The keys that its value is computed from, unless the user sets it.
    follows: tuple[str, ...] = ()
    #: A flag's value is the user's own words, even if it looks like a number or a list.
    text: bool = False
    #: The value names files, and is saved as absolute paths.
    path: bool = False
    #: Replaces a given value before the run starts, such as a file's name by its content.
    load: Callable[[Any], Any] | None = None
    #: Whether a run resumes over a change of it; or a function of the saved and the new values.
    resume: bool | Callable[[Mapping[str, Any], Mapping[str, Any]], bool] = False
    #: Which of `eval`, `predict`, `export` and `pack` take it.
    commands: tuple[str, ...] = ()
    #: `model.init_from` brings the value along, because the weights depend on it.
    inherit: bool = False

    @property
    def takes_none(self) -> bool:
        """Whether None is a value of this key, which means off."""
        return self.default is None or self.rule.accepts(None)

    def unmet(self, config: Any) -> Condition | None:
        """The first condition in `applies` that does not hold."""
        return next((x for x in self.applies if not x.holds(config)), None)
