"""The one form of a config inside the program: each key's value, and where it came from."""

import copy
import functools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from trainers.config.keys import Key
from trainers.config.measurement import Measured, TrainingSet
from trainers.config.recipes import Recipes
from trainers.config.values import Values, as_pair, canonical
from trainers.errors import ConfigError

#: The sources of a value. Each overrides those before it.
DEFAULT, RECIPE, DATA, USER = "default", "recipe", "data", "user"


class Section(Mapping[str, Any]):
    """The keys under one prefix, such as `config.model`, as items or as attributes."""

    def __init__(self, config: "Config", prefix: str) -> None:
        self._config, self._prefix = config, prefix

    def __getitem__(self, name: str) -> Any:
        return self._config[self._prefix + name]

    def __iter__(self) -> Iterator[str]:
        names = (name for name in self._config.declared if name.startswith(self._prefix))
        return (name.removeprefix(self._prefix) for name in names)

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):  # Copying and pickling probe an empty object for such names.
            if (key := self._prefix + name) in self._config.declared:
                return self[name]
            if section := Section(self._config, f"{key}."):
                return section
        raise AttributeError(f"The config has no key {name}.")


class Config(Section):
    """Read it as `config["train.steps"]` or `config.train.steps`.

    A value that is computed from the data reads as None until `measure` has been called.
    """

    def __init__(
        self,
        declared: Mapping[str, Key],
        recipes: Recipes,
        recipe: Values,
        given: Values,
        cleared: Collection[str] = (),
    ) -> None:
        """`recipe` is as much of one as is known by now, and `given` are the user's values.

        The `cleared` keys take their defaults, whatever the recipe says.
        """
        self._prefix, self._config = "", self
        self.declared, self.recipes, self.given = declared, recipes, given
        #: The user's values as their config file has them, and as their flags do.
        self.in_file: Values = {}
        self.flags: Values = {}
        self.sources = dict.fromkeys(given, USER)
        #: The values of the run that goes on, if there is one, and the keys that keep theirs.
        self.saved: Values = {}
        self.kept: set[str] = set()
        #: The keys whose values were computed, to print.
        self.derived: set[str] = set()
        self._values, self._settled, self._cleared = dict(given), set(given), cleared
        self._data: TrainingSet | None = None
        self.use_recipe(recipe)

    def __getitem__(self, name: str) -> Any:
        if not callable(value := self._values[name]):
            return value
        if self._data is None:
            return None
        # Computed at its first use, so that such values can read one another in any order.
        self._values[name] = canonical(value(self, self._data))
        self.derived.add(name)
        return self._values[name]

    def set_value(self, name: str, value: Any, source: str | None = None) -> None:
        """Settles a key, which no recipe then changes. Without a `source` it keeps its own."""
        self._values[name] = canonical(value)
        self.sources[name] = source or self.sources[name]
        self._settled.add(name)

    def suggest(self, name: str, value: Any) -> Any:
        """Sets a key from the data, unless it has a value. Returns the value that it has now."""
        current = self._values[name]
        if name not in self._settled and (current is None or callable(current)):
            self.set_value(name, value, DATA)
            self.derived.add(name)
        return self[name]

    def suggest_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """`suggest` for `data.image_size`, which always comes back as (height, width)."""
        return self.suggest("data.image_size", as_pair(size))

    def replace(self, changes: Values, declared: Mapping[str, Key] | None = None) -> "Config":
        """A copy with other values, perhaps for another task's keys. None of them is the user's."""
        return Config(declared or self.declared, Recipes(), dict(self) | changes, {})

    def with_measured(self, values: Values) -> "Config":
        """A copy of a config that is not resolved yet, with values that were measured."""
        other = copy.deepcopy(self)
        other.adopt_measured(values)
        return other

    def adopt_measured(self, values: Values) -> None:
        """Settles those of the keys that the user has left open."""
        for name in values.keys() - self.given.keys():
            self.set_value(name, values[name], DATA)
            self.derived.add(name)

    def use_recipe(self, recipe: Values) -> None:
        """Gives each key that is not settled the recipe's value, or else its default."""
        self.recipe_values = recipe
        for name in self.declared.keys() - self._settled:
            if self._is_set_by_recipe(name):
                self._take(name, recipe[name], RECIPE)
            else:
                self._take(name, self.declared[name].default, DEFAULT)

    def _is_set_by_recipe(self, name: str) -> bool:
        return name in self.recipe_values and name not in self._cleared

    def _take(self, name: str, value: Any, source: str) -> None:
        self._values[name] = canonical(value)
        self.sources[name] = DATA if isinstance(value, Measured) else source

    def measure(self, data: TrainingSet | None) -> None:
        """Lets values be computed from `data`. None computes the rest, and lets the data go."""
        if data is None:
            self._values = dict(self)
            vars(self).pop("untouched", None)
        self._data = data

    @functools.cached_property
    def untouched(self) -> "Config":
        """The recipe alone on the same data, for a value that no setting of the user's may move."""
        other = Config(self.declared, self.recipes, self.recipe_values, {})
        if self.get("data.pixels"):  # A recipe's sizes are for that many.
            other.set_value("data.pixels", self["data.pixels"])
        other.measure(self._data)
        return other

    def resume(self, saved: Values, sources: Mapping[str, str]) -> None:
        """Keeps a saved run's values for the keys that the user does not set now."""
        valid = {k: x for k, x in saved.items() if k in self.declared}
        valid = {k: x for k, x in valid.items() if x is not None or self.declared[k].takes_none}
        new = {k: x.default for k, x in self.declared.items() if k not in saved and k != "recipe"}
        self.saved = {k: x for k, x in new.items() if not callable(x)} | valid
        for name in self.saved.keys() - self.given.keys() - {"data.workers"}:
            value, source = self._values[name], sources.get(name, DEFAULT)
            is_open = callable(value) or (value is None and self._is_set_by_recipe(name))
            # Leaving out a flag such as `train.max_minutes` takes it back.
            lapses = not is_open and (source == USER or self.declared[name].resume is True)
            if value == self.saved[name] or not lapses:
                self.set_value(name, self.saved[name], source)
                self.kept.add(name)

    def inherit(self, source: Values) -> None:
        """Takes the network's settings from the run that `model.init_from` names."""
        for name in (source.keys() & self.declared.keys()) - self.given.keys():
            is_open = self[name] is None and name not in ("model.pretrained", "model.init_from")
            is_open |= name == "model.name"  # Also where every recipe names the same network.
            shapes_network = source["task"] == self["task"] and name.startswith("model.")
            if source[name] is not None and (
                self.declared[name].inherit or (shapes_network and is_open)
            ):
                self.set_value(name, source[name], DATA)

    def is_changed(self, name: str) -> bool:
        """Whether the user gave the key a value that it would not have had anyway."""
        if name not in self.given:
            return False
        usual = self.declared[name].default, self.recipe_values.get(name), self.saved.get(name)
        return self.given[name] not in (None, *usual)

    def refuse(self, names: tuple[str, ...], reason: str) -> None:
        """Raises if the user changed one of these keys, which have no effect for the `reason`."""
        if changed := list(filter(self.is_changed, names)):
            raise ConfigError(f"{changed[0]} would have no effect, because {reason}.")

    def drop_inapplicable(self) -> None:
        """Resets each key whose declared conditions fail. Raises if the user changed one."""
        before = None
        while before != self._values:  # One key's reset can decide another's conditions.
            before = dict(self._values)
            for key in self.declared.values():
                self._drop_if_inapplicable(key)

    def _drop_if_inapplicable(self, key: Key) -> None:
        name, is_the_recipes = key.name, key.name not in self._settled
        if condition := key.unmet(self):
            # A flag may switch off what the config file has tuned.
            switched = name not in self.flags and self.flags.keys() & set(condition.keys)
            if self.is_changed(name) and not switched:
                remedy = f" Add --config.{condition.remedy}." if condition.remedy else ""
                raise ConfigError(f"{name} would have no effect unless {condition.text}.{remedy}")
            self._take(name, None if callable(key.default) else key.default, DEFAULT)
            self.derived.discard(name)
        elif is_the_recipes and not all(x.holds(self) for x in key.recipe_needs):
            self._take(name, key.default, DEFAULT)
            self._settled.add(name)
