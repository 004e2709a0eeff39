"""Mistyped keys and paths, found before the seconds that importing JAX takes.

A key is declared beside the JAX code that reads it, so this module goes by an index of their names.
"""

import argparse
import json
import os
from importlib.metadata import entry_points
from pathlib import Path

from trainers.config.spelling import did_you_mean

#: Each packaged config's keys, which `docs/make_reference.py` writes from their declarations.
KEYS_FILE = Path(__file__).with_name("config_keys.json")


def mistake_in(options: argparse.Namespace) -> str | None:
    """A message for what is surely wrong. Anything doubtful is left to the full checks."""
    given = vars(options)
    paths = {"data.path": options.overrides.get("data.path"), "--input": given.get("input")}
    if options.command not in ("train", "reproduce"):
        paths["--workdir"] = given.get("workdir")
    if options.command == "fetch" or (options.command == "check" and options.json):
        del paths["data.path"]  # One needs no data, and the other lists it as a problem.
    keys = None if options.imports else _keys_of(given.get("config"), bool(given.get("data")))
    for name, path in paths.items():
        plain = path and path != "None" and not any(sign in path for sign in ("://", *"*?[("))
        if plain and (keys or name[0] == "-") and not os.path.exists(os.path.expanduser(path)):
            return f"{name}: {_printable(path)} does not exist."
    unknown = [key for key in options.overrides if keys and key not in keys]
    # Another task, or an installed one under a packaged config's name, has keys of its own.
    if unknown and "task" not in options.overrides and not entry_points(group="foveal.tasks"):
        return (
            f"The config has no key {_printable(unknown[0])}.{did_you_mean(unknown[0], keys or ())}"
        )
    return None


def _keys_of(config: str | None, has_folders: bool) -> list[str] | None:
    """The keys of a packaged config, or of any for data folders. None for a user's own config."""
    known = json.loads(KEYS_FILE.read_bytes())
    if config is None and has_folders:
        return list(dict.fromkeys(key for keys in known.values() for key in keys))
    location = str(config).partition(":")[0]
    name = location.removeprefix("configs/").removesuffix(".py")
    packaged = Path(__file__).parents[1] / "configs" / f"{name}.py"
    if name not in known or (os.path.isfile(location) and not packaged.samefile(location)):
        return None
    return known["shared"] + known[name]


def _printable(text: str) -> str:
    return text if text.isprintable() else ascii(text)
