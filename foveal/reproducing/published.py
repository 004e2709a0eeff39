"""A preset as it was published: its score, and the settings that gave it."""

import dataclasses

from trainers import methods
from trainers.config.config import Config
from trainers.config.files import ConfigFile, recipes_of
from trainers.config.loading import read_config
from trainers.config.values import Values
from trainers.errors import ConfigError

_NEEDED = ("metric", "tolerance", "split", "split_images", "images", "classes")


@dataclasses.dataclass(frozen=True)
class Published:
    name: str  # Such as `centernet:coco_dla34`.
    file: ConfigFile  # The preset and its `preset.settings`, without anything of the user's.
    settings: Values  # Those of `preset.settings` that training takes.
    config: Config  # Of `file`, before it has met any data.

    @classmethod
    def of(cls, config: Config) -> "Published":
        """The preset that `config` names. Raises if it names none, or one without a score."""
        # The packaged preset is the published one, whatever an edited copy of its file says.
        task = methods.built_in_base(config["task"])
        recipes = recipes_of(task) if task else config.recipes
        task, preset = task or config["task"], config["recipe"]
        scored = [name for name, values in recipes.presets.items() if values.get("preset.score")]
        if preset not in scored:
            problem = "reproduce needs a published recipe, as in --config=METHOD:PRESET."
            if preset in recipes.presets:
                problem = (
                    f"No score is published for {task}:{preset}, so there is none to reproduce."
                )
            choices = ", ".join(scored) or "none"
            raise ConfigError(f"{problem} Presets of {task} with a published score: {choices}.")
        values = recipes.presets[preset]
        if missing := [name for name in _NEEDED if values.get(f"preset.{name}") is None]:
            raise ConfigError(f"{task}:{preset} has a preset.score, but no preset.{missing[0]}.")
        settings = dict(values.get("preset.settings", ()))
        file = ConfigFile(f"{task}-{preset}", {"task": task, "recipe": preset, **settings}, recipes)
        for_training = {key: x for key, x in settings.items() if not key.startswith("test.")}
        return cls(f"{task}:{preset}", file, for_training, read_config(file, {}))

    @property
    def test_settings(self) -> Values:
        return {key: x for key, x in self.config.items() if key.startswith("test.")}
