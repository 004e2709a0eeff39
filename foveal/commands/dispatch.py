"""Runs a parsed command, and prints its result."""

import argparse
import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from foveal import shadows
from trainers.config.values import FlagValue
from trainers.distributed import hosts
from trainers.errors import ConfigError, RunError
from trainers.runs import storage


def run(command: Callable[..., object], options: argparse.Namespace) -> None:
    as_json = getattr(options, "json", False)
    with _printing_to_stderr() if as_json else contextlib.nullcontext():
        for module in options.imports:
            _import(module)
        result = _dispatch(command, options)
    if as_json and hosts.is_primary():
        sys.stdout.write(storage.to_json(result, indent=2))
    if options.command == "check" and isinstance(result, dict) and not result["trainable"]:
        raise ConfigError("Training cannot start until the problems above are mended.")
    if options.command == "reproduce" and isinstance(result, dict) and not result["reproduced"]:
        raise RunError(f"The run in {result['workdir']} does not reproduce {result['preset']}.")


@contextlib.contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """By descriptor too, because Gloo greets its peers on standard output."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _dispatch(command: Callable[..., object], options: argparse.Namespace) -> object:
    """Each flag is the argument of its name."""
    arguments = {
        key: x for key, x in vars(options).items() if key not in ("command", "imports", "json")
    }
    arguments["overrides"] = {key: FlagValue(text) for key, text in options.overrides.items()}
    if options.command == "compare" and arguments.pop("overrides"):
        raise ConfigError("compare reads finished runs, and takes no --config.KEY.")
    return command(**arguments)


def _import(module: str) -> None:
    """By name even if given as a file, since loader workers must import it again."""
    file = Path(module)
    folder, name = (file.parent, file.stem) if file.suffix == ".py" else (Path(), module)
    if file.suffix == ".py" and not file.is_file():
        raise ConfigError(f"--import: {module} does not exist.")
    sys.path.append(os.path.abspath(folder))
    try:
        found = importlib.import_module(name).__file__
    except ImportError as error:
        clashes = [
            x for x in shadows.PACKAGES if any(folder.glob(x)) or any(folder.glob(f"{x}.py"))
        ]
        advice = f" Foveal has a `{clashes[0]}` of its own, so rename yours." if clashes else ""
        raise ConfigError(f"--import={module}: {error}.{advice}") from error
    if file.suffix == ".py" and not (found and file.samefile(found)):
        raise ConfigError(
            f"--import={module}: the name {name} is taken by {found}. Rename the file."
        )
