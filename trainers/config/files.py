"""Config files: the `ConfigDict` that one starts from, and reading what its author assigned."""

import dataclasses
import inspect
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from trainers import methods
from trainers.config.keys import REQUIRED, Key
from trainers.config.recipes import Families, Recipes
from trainers.config.shared_keys import SHARED_KEYS
from trainers.config.spelling import did_you_mean
from trainers.config.values import DICTIONARIES, Values, flatten, nest
from trainers.errors import ConfigError
from trainers.task import REGISTERED, declared_keys


@dataclasses.dataclass(frozen=True)
class ConfigFile:
    name: str  # Such as `centernet`, or `centernet-coco_hourglass` for a preset.
    assigned: Values  # What its author set, with the `task`.
    recipes: Recipes | None = None  # By default those of the task.
    path: Path | None = None

    @classmethod
    def of_run(cls, values: Values) -> "ConfigFile":
        """A saved run's values as the only recipe."""
        declared = declared_keys(methods.find_task(values["task"]))
        known = {
            k: x
            for k, x in values.items()
            if x is not None or k not in declared or declared[k].takes_none
        }
        return cls(values["task"], {"task": values["task"]}, Recipes({"saved": known}))

    def with_values(self, values: Values) -> "ConfigFile":
        return dataclasses.replace(self, assigned=self.assigned | values)


class TrackedConfig(ConfigDict):
    """A `ConfigDict` that notes its assigned keys, which then count as the user's, as flags do."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.__dict__.update(_assigned=set(), _recipes=None)
        super().__init__(*arguments, **options)

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, value)
        self._assigned.add(key)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.__dict__.update(_assigned=set(state["_assigned"]), _recipes=state["_recipes"])


def base_config(task: str) -> ConfigDict:
    """The keys that every task shares, for a task that adds its own."""
    return _shown(SHARED_KEYS, {"task": task})


def default_config(
    task: str,
    recipes: Mapping[str, Values] | None = None,
    families: Families = (),
    presets: Mapping[str, Values] | None = None,
    preset: str | None = None,
) -> ConfigDict:
    """Every key of a task, with None where the value depends on the recipe or on the data.

    The other arguments are as in `Recipes`. Without them, it has the task's packaged recipes.
    """
    own = Recipes(recipes, families, presets or {}) if recipes else recipes_of(task)
    declared = declared_keys(methods.find_task(task))
    values = own.presets[preset] if preset else own.before_picking(declared)
    config = _shown(declared, values | {"task": task})
    vars(config)["_recipes"] = own
    if preset:
        config.recipe = preset
    return config


def packaged_config(name: str) -> ConfigDict:
    """The config `NAME[:PRESET]`, for a config file of your own to start from."""
    return _run(name)[0]


def recipes_of(task: str) -> Recipes:
    """The packaged recipes of a task, or of the built-in one that it is a subclass of."""
    if (name := methods.built_in_base(task)) is None:
        return Recipes()
    namespace = _run_packaged(name)
    parts = (namespace.get(part, {}) for part in ("RECIPES", "FAMILIES", "PRESETS"))
    return Recipes(*parts)


def load_file(config: str | Path | ConfigDict) -> ConfigFile:
    """`config` is `FILE[:PRESET]`, `NAME[:PRESET]` of a packaged config or a task, or a config."""
    path = None
    if isinstance(config, ConfigDict):
        name = config.get("task")
    else:
        preset = str(config).partition(":")[2]
        config, path = _run(str(config))
        name = path.stem if path else config.task
        name += f"-{preset}" if preset else ""
    assigned = _assigned(config) | {"task": config.get("task")}
    return ConfigFile(name, assigned, vars(config).get("_recipes"), path)


def _run(config: str) -> tuple[ConfigDict, Path | None]:
    location, _, preset = config.partition(":")
    name = location.removeprefix("configs/").removesuffix(".py")
    if (path := Path(location).expanduser()).is_file():
        namespace = runpy.run_path(str(path))
    elif name in methods.BUILT_IN:
        path, namespace = methods.CONFIGS / f"{name}.py", _run_packaged(name)
    elif name in REGISTERED:
        _require_preset(name, preset, recipes_of(name).presets)
        return default_config(name, preset=preset), None
    else:
        raise ConfigError(
            f"There is no config {location}.{did_you_mean(name, methods.BUILT_IN)} "
            f"The packaged ones are: {', '.join(methods.BUILT_IN)}."
        )
    if (get_config := namespace.get("get_config")) is None:
        raise ConfigError(f"{path} is not a config: it defines no get_config().")
    if not preset:
        return get_config(), path
    takes_presets = inspect.signature(get_config).parameters
    _require_preset(path, preset, namespace.get("PRESETS", [preset]) if takes_presets else ())
    return get_config(preset), path


def _require_preset(config: object, preset: str, presets: Any) -> None:
    if preset and preset not in presets:
        others = f"only {', '.join(presets)}" if presets else "nor any other"
        raise ConfigError(f"{config} has no preset {preset}, {others}.")


def _run_packaged(name: str) -> dict[str, Any]:
    # With these builtins it imports as this module does, past a user's own `configs`.
    scope = {"__builtins__": globals()["__builtins__"]}
    return runpy.run_path(str(methods.CONFIGS / f"{name}.py"), scope)


def _shown(declared: Mapping[str, Key], values: Values) -> ConfigDict:
    values = {name: key.default for name, key in declared.items()} | values
    plain = {k: None if callable(x) else x for k, x in values.items() if x is not REQUIRED}
    return _tracked(nest(plain))


def _tracked(tree: dict[str, Any]) -> TrackedConfig:
    config = TrackedConfig(type_safe=False)
    for key, value in tree.items():
        config[key] = _tracked(value) if isinstance(value, dict) else value
    config._assigned.clear()
    return config


def _assigned(config: ConfigDict, prefix: str = "") -> Values:
    values: Values = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict) and prefix + key not in DICTIONARIES:
            values |= _assigned(value, f"{prefix}{key}.")
        elif not isinstance(config, TrackedConfig) or key in config._assigned:
            values |= flatten({key: value}, prefix)
    return values
