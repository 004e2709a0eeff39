"""Reading a config file."""

import dataclasses
import inspect
import runpy
from pathlib import Path

from ml_collections import ConfigDict

import configs
from trainers.config.values import Values, did_you_mean, flatten, nest
from trainers.errors import ConfigError

_PACKAGED = Path(configs.__file__).parent


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A config as its author wrote it, before overrides."""

    name: str  # Such as `centernet`, or `centernet-coco_hourglass` for a preset.
    values: Values
    file: Path | None = None


def load_recipe(config: str | Path | ConfigDict) -> Recipe:
    """`config` is `FILE[:PRESET]`, `NAME[:PRESET]` of a packaged config, or a config itself."""
    if isinstance(config, ConfigDict):
        return Recipe(config.task, flatten(config))
    location, _, preset = str(config).partition(":")
    file = _find(location)
    namespace = runpy.run_path(str(file))
    get_config = namespace.get("get_config")
    if get_config is None:
        raise ConfigError(f"{file} is not a config: it defines no get_config().")
    if not preset:
        return Recipe(file.stem, flatten(get_config()), file)
    presets = namespace.get("PRESETS")
    if not inspect.signature(get_config).parameters:
        raise ConfigError(f"{file} has no presets, so :{preset} means nothing to it.")
    if presets is not None and preset not in presets:
        raise ConfigError(f"{file} has no preset {preset}, only {', '.join(presets)}.")
    return Recipe(f"{file.stem}-{preset}", flatten(get_config(preset)), file)


def packaged_config(name: str) -> ConfigDict:
    """`NAME[:PRESET]`, for a config file of your own to start from."""
    return ConfigDict(nest(load_recipe(name).values), type_safe=False)


def _find(location: str) -> Path:
    if (file := Path(location).expanduser()).is_file():
        return file
    packaged = {f.stem: f for f in _PACKAGED.glob("*.py") if f.stem not in ("__init__", "base")}
    name = location.removeprefix("configs/").removesuffix(".py")
    if name not in packaged:
        raise ConfigError(
            f"There is no config {location}.{did_you_mean(name, packaged)} "
            f"The packaged ones are: {', '.join(sorted(packaged))}."
        )
    return packaged[name]
