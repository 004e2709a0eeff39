"""A config on its way from what the user asked for to what the run uses."""

from collections.abc import Collection, Mapping
from typing import Any

from trainers.config import values as config_values
from trainers.config.keys import REQUIRED, Key
from trainers.config.values import Values
from trainers.errors import ConfigError

# Two ways to say one thing: setting either on the command line clears the recipe's other.
_ALTERNATIVES = (
    ("train.steps", "train.epochs"),
    ("schedule.warmup_steps", "schedule.warmup_epochs"),
    ("eval.at_steps", "eval.at_epochs"),
)


class Settings:
    """The recipe with the overrides applied, whose open values `suggest` fills one by one."""

    def __init__(
        self, recipe: Values, overrides: Values, keys: Mapping[str, Key] | None = None
    ) -> None:
        self.keys = keys or {}
        legacy = {name: key.legacy for name, key in self.keys.items() if key.legacy is not REQUIRED}
        self.recipe, self.overrides = legacy | recipe, overrides
        self.values = config_values.overridden(self.recipe, overrides)
        #: What Foveal chose, to print.
        self.derived: Values = {}
        #: Why each key that the config file sets in vain has no effect.
        self.unused: dict[str, str] = {}
        #: What the saved run has for each key, if there is one.
        self.saved: Values = {}
        #: The settings of the run that `model.init_from` names, if there is one.
        self.source: Values = {}
        self._legacy = legacy
        for pair in _ALTERNATIVES:
            for key, other in (pair, pair[::-1]):
                if overrides.get(key) is not None and other not in overrides:
                    self.values[other] = None
            if all(self.values.get(key) is not None for key in pair):
                raise ConfigError(f"Set {pair[0]} or {pair[1]}, not both.")

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    def with_data(self, path: str) -> "Settings":
        """A copy, for opening another data set."""
        return Settings(self.values | {"data.path": path, "data.format": None}, {})

    def is_given(self, name: str) -> bool:
        """Whether a flag or the config file chose the key's value, and not its declaration."""
        if name in self.overrides:
            return self.overrides[name] is not None
        default = self.keys[name].default if name in self.keys else REQUIRED
        return default is not REQUIRED and self.recipe[name] not in (default, None)

    def resume(self, saved: Values, derived: Collection[str] = ()) -> None:
        """Takes from a saved run what was `derived` for it, and defaults that have changed since.

        From now on, `suggest` also gives an open key its saved value.
        """
        self.saved = self._legacy | saved
        for name, key in self.keys.items():
            former = key.default != key.legacy == self.saved.get(name)
            untouched = name not in self.overrides and self.values[name] == key.default
            if untouched and key.inherit and name in derived:
                self.values[name] = self.derived[name] = self.saved[name]
            elif untouched and former:
                self.values[name] = self.saved[name]

    def inherit(self, source: Values) -> None:
        """Takes the network's settings from the run that `model.init_from` names."""
        self.source = source
        if source["task"] == self["task"]:
            known = self._legacy | source
            self.saved = {name: x for name, x in known.items() if name.startswith("model.")}
            del self.saved["model.pretrained"]
        for name in (name for name, key in self.keys.items() if key.inherit and name in source):
            if not self.is_given(name) and self.values[name] != source[name]:
                self.values[name] = self.derived[name] = source[name]

    def suggest(self, key: str, value: Any) -> Any:
        """Sets `key` if it is still open, and returns the value that it has now."""
        if self.values[key] is None:
            saved = self.saved.get(key)
            chosen = config_values.canonical(value if saved is None else saved)
            self.values[key] = self.derived[key] = chosen
        return self.values[key]

    def suggest_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """`suggest` for `data.image_size`, which always comes back as (height, width)."""
        chosen = self.suggest("data.image_size", size)
        self.values["data.image_size"] = (chosen, chosen) if isinstance(chosen, int) else chosen
        return self.values["data.image_size"]

    def refuse(self, keys: tuple[str, ...], reason: str, cause: str | None = None) -> None:
        """Refuses flags that set keys without effect. In a config file they earn a warning.

        If the key that is the `cause` is named, a config file is refused too, unless a flag is what
        changed the cause.
        """
        for key in keys:
            message = f"{key} would have no effect, because {reason}."
            in_file = cause and cause not in self.overrides and self[key] and self.recipe[key]
            if in_file or self.overrides.get(key) is not None:
                raise ConfigError(message)
            if self.is_given(key) and self.recipe[key] != self.keys[key].legacy:
                self.unused[key] = message

    def refuse_inapplicable(self) -> None:
        """`refuse` for each key whose declared conditions do not hold."""
        for name, key in self.keys.items():
            for condition in key.applies:
                # A flag may switch off what the config file has tuned.
                switched = condition.key in self.overrides and name not in self.overrides
                if not switched and (reason := condition.violation(self.values)):
                    self.refuse((name,), reason)
