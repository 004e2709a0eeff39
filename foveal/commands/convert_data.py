"""The `convert` command."""

import os
import shutil
from pathlib import Path
from typing import Any

from input_pipelines.errors import DataError
from input_pipelines.formats import conversion, registry
from trainers.config.files import load_file
from trainers.config.loading import read_config
from trainers.config.values import Values, data_paths
from trainers.data_sources import open_folders
from trainers.data_splits import all_splits
from trainers.data_validation import validated
from trainers.errors import ConfigError, RunError
from trainers.methods import selection
from trainers.reporting import console, data_summary

_CONVERTED = ("detection", "keypoints", "rotated", "instances", "segmentation")


def convert(format: str, output: str, problem: str | None, overrides: Values) -> dict[str, Any]:
    """Writes the images and labels at `data.path` into the new folder `output`."""
    if format not in registry.WRITERS:
        raise ConfigError(f"--format must be one of {', '.join(registry.WRITERS)}, not {format!r}.")
    found, _ = selection.problem_of(problem, overrides)
    if found not in _CONVERTED:
        raise DataError(
            f"convert writes boxes, keypoints, outlines and masks, and these data are for {found}."
        )
    to_masks = registry.WRITERS[format].takes_masks
    file = load_file(selection.METHODS["segmentation" if to_masks else found])
    config = read_config(file, overrides, "pack")
    folder = _new_folder(output, data_paths(config))
    dataset = all_splits([validated(x, config) for x in open_folders(config)], config)
    for note in (*dataset.notes, *data_summary.unused(dataset)):
        console.say(note)
    # Under a hidden name until it is whole, so that a part of it is never taken for the set.
    partial = folder.with_name(f".{folder.name}.{os.getpid()}.partial")
    try:
        losses = conversion.write(
            dataset,
            format,
            partial,
            lambda x, split: console.progress(x, len(x), f"Writing {split}"),
        )
        partial.replace(folder)
    except OSError as error:
        raise RunError(f"Could not write {folder}: {error}") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    if to_masks and found in ("instances", "rotated"):
        losses.insert(0, "The objects of a class are no longer told apart.")
    splits = {name: len(records) for name, records in dataset.splits.items()}
    console.say("\n".join([f"Wrote {dataset.source} ({dataset.format}) to {output}.", *losses]))
    about = {"format": format, "output": output, "classes": [x.name for x in dataset.classes]}
    return about | {"splits": splits, "notes": [*dataset.notes, *losses]}


def _new_folder(output: str, sources: tuple[str, ...]) -> Path:
    folder = Path(output).expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"--output: {output} must be a new or empty folder.")
    for source in map(Path, sources):
        if source.is_dir() and folder.is_relative_to(source.resolve()):
            raise ConfigError(
                f"--output: {output} lies in {source}, and would be read as its data."
            )
    return folder
