"""Runs a parsed command, and prints its result."""

import argparse
import contextlib
import importlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from foveal import checking, describing, packing, predicting, scoring
from input_pipelines.errors import DataError
from trainers import hosts, training
from trainers.config.loading import load_recipe
from trainers.errors import ConfigError
from trainers.runs import storage


def run(options: argparse.Namespace) -> None:
    as_json = getattr(options, "json", False)
    with _printing_to_stderr() if as_json else contextlib.nullcontext():
        for module in options.imports:
            _import(module)
        result = _dispatch(options)
    if as_json and hosts.is_primary():
        sys.stdout.write(storage.to_json(result, indent=2))
    if options.command == "check" and isinstance(result, dict) and not result["trainable"]:
        raise DataError("These data cannot be trained on as they are.")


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


def _dispatch(o: argparse.Namespace) -> object:
    cluster = (
        hosts.Cluster(o.coordinator, o.num_processes, o.process_id) if "coordinator" in o else None
    )
    match o.command:
        case "train":
            return training.train(
                load_recipe(o.config), o.overrides, o.workdir, o.restart, o.resume_from, cluster
            )
        case "check":
            return checking.check(load_recipe(o.config), o.overrides, o.output)
        case "eval":
            return scoring.evaluate(
                o.workdir, o.checkpoint, o.split, o.overrides, cluster, o.results
            )
        case "predict":
            return predicting.predict(
                o.workdir, o.input, o.output, o.checkpoint, o.threshold, o.overrides
            )
        case "describe":
            return describing.describe(load_recipe(o.config), o.overrides)
        case "fetch":
            describing.fetch(load_recipe(o.config), o.overrides)
        case "pack":
            packing.pack(load_recipe(o.config), o.overrides, o.output)
    return None


def _import(module: str) -> None:
    """By name even if given as a file, since loader workers must import it again."""
    file = Path(module)
    folder, name = (file.parent, file.stem) if file.suffix == ".py" else (Path(), module)
    sys.path.append(os.path.abspath(folder))
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ConfigError(f"--import={module}: {error}.") from error
