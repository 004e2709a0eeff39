"""A config on its way from what the user asked for to what the run uses."""

from typing import Any

from trainers.config import values as config_values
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

    def __init__(self, recipe: Values, overrides: Values) -> None:
        self.recipe = recipe
        self.overrides = overrides
        self.values = config_values.overridden(recipe, overrides)
        #: What Foveal chose, to print.
        self.derived: Values = {}
        self._saved: Values = {}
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

    def resume(self, saved: Values) -> None:
        """From now on, an open value takes what it had when the run was saved."""
        self._saved = saved

    def suggest(self, key: str, value: Any) -> Any:
        """Sets `key` if it is still open, and returns the value that it has now."""
        if self.values[key] is None:
            saved = self._saved.get(key)
            chosen = config_values.canonical(value if saved is None else saved)
            self.values[key] = self.derived[key] = chosen
        return self.values[key]

    def suggest_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """`suggest` for `data.image_size`, which always comes back as (height, width)."""
        chosen = self.suggest("data.image_size", size)
        self.values["data.image_size"] = (chosen, chosen) if isinstance(chosen, int) else chosen
        return self.values["data.image_size"]

    def refuse(self, keys: tuple[str, ...], reason: str, cause: str | None = None) -> None:
        """Objects to overrides of keys that would have no effect.

        Name the key that is the `cause` if these are unset by default. Then a config file that sets
        them is refused too, unless the command line is what changed the cause.
        """
        in_file = cause is not None and cause not in self.overrides
        for key in keys:
            if self.overrides.get(key) is not None or (
                in_file and self.values[key] and self.recipe[key]
            ):
                raise ConfigError(f"{key} would have no effect, because {reason}.")
