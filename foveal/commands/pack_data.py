"""The `pack` command."""

from pathlib import Path

from input_pipelines.formats import packed
from trainers.config.files import ConfigFile
from trainers.config.loading import read_config
from trainers.config.values import Values
from trainers.data_sources import open_folders
from trainers.data_splits import all_splits
from trainers.data_validation import validated
from trainers.errors import ConfigError, RunError
from trainers.reporting import console


def pack(file: ConfigFile, overrides: Values, output: str) -> None:
    """Writes every split of `data.path`, with the labels that the config's task reads."""
    config, folder = read_config(file, overrides, "pack"), Path(output).expanduser()
    if config["data.path"] is None:
        raise ConfigError("Name the data to pack with --config.data.path=DIR.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"--output: {folder} must be a new or empty folder.")
    dataset = all_splits([validated(x, config) for x in open_folders(config)], config)
    if dataset.easier:
        raise ConfigError(f"{dataset.source} has several levels. Pack each of them by itself.")
    counts = ", ".join(f"{len(records):,} {name}" for name, records in dataset.splits.items())
    if not any(dataset.splits.values()):
        raise ConfigError(f"{dataset.source} holds no images.")
    console.say("\n".join([f"Packing {dataset.source}: {counts}.", *dataset.notes]))
    try:
        packed.write(dataset, folder)
    except (OSError, RuntimeError) as error:
        raise RunError(f"Could not write {folder}: {error}") from error
    console.say(f"Train on it with --config.data.path={output}")
