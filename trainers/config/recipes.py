"""A config file's recipes, and the one function that picks among them."""

import dataclasses
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from trainers.config.keys import Key
from trainers.config.values import Values

#: Pairs of settings that name a network, and the family of recipes for that network. A text among
#: the settings is a shell-style pattern, and True also fits a file's name.
Families = Sequence[tuple[Values, str]]


@dataclasses.dataclass(frozen=True)
class Recipes:
    #: Named `generated`, `cpu` and `accelerator`, or for another network `FAMILY_cpu` and so on.
    usual: Mapping[str, Values] = dataclasses.field(default_factory=dict)
    families: Families = ()
    #: Published recipes, which are never picked unasked.
    presets: Mapping[str, Values] = dataclasses.field(default_factory=dict)

    @property
    def by_name(self) -> dict[str, Values]:
        return {**self.usual, **self.presets}

    def pick(self, config: Mapping[str, Any], accelerated: bool) -> str | None:
        """The recipe of the first family that fits the config and has one for this machine."""
        place = "accelerator" if accelerated else "cpu"
        if config["data.path"] is None:
            place = "generated"
        for settings, family in (*self.families, ({}, "")):
            name = f"{family}_{place}" if family else place
            if name in self.usual and all(_fits(config[k], x) for k, x in settings.items()):
                return name
        return None

    def before_picking(self, declared: Mapping[str, Key]) -> Values:
        """The values that all the usual recipes agree on, and None for those that they do not."""
        agreed = {}
        for name in {name for recipe in self.usual.values() for name in recipe}:
            default = declared[name].default if name in declared else None
            first, *others = (recipe.get(name, default) for recipe in self.usual.values())
            agreed[name] = first if all(other == first for other in others) else None
        return agreed


def _fits(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, str):
        return value is not None and fnmatchcase(str(value), wanted)
    return bool(value) if wanted else value is wanted
