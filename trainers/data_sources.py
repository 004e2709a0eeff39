"""Opening the data that a config names, with the `data.*` keys that mean the same for any task."""

import functools

from input_pipelines import combining, keypoint_order
from input_pipelines.dataset import Dataset
from input_pipelines.disk.files import tidy_name
from input_pipelines.formats import tfds
from trainers.config.config import Config
from trainers.config.spelling import did_you_mean
from trainers.config.values import data_paths
from trainers.distributed import hosts
from trainers.errors import ConfigError
from trainers.methods import find_task


def open_data(config: Config) -> Dataset:
    """The folders of `open_folders` as one set."""
    return combining.merged(open_folders(config))


def open_folders(config: Config) -> list[Dataset]:
    """A set for each entry of `data.path`, all with the same classes; or the generated one."""
    for path in data_paths(config):
        if path.startswith(tfds.SCHEME):  # One host downloads and prepares it for all.
            hosts.on_primary(functools.partial(tfds.locate, path.removeprefix(tfds.SCHEME)))
    folders = _opened(config)
    return _renamed(folders, config) if config["data.rename"] else folders


def _opened(config: Config) -> list[Dataset]:
    kind, paths, folders = find_task(config["task"]), config["data.path"], []
    if not isinstance(paths, tuple):
        return [kind.open_data(config)]
    try:
        for path in paths:  # A task reads one path at a time.
            config.set_value("data.path", path)
            folders.append(kind.open_data(config))
    finally:
        config.set_value("data.path", paths)
    if levelled := next((x for x in folders if x.easier), None):
        raise ConfigError(
            f"{levelled.source} has several levels, so it must be the only data.path."
        )
    return combining.with_all_classes(keypoint_order.with_all_points(folders))


def _renamed(folders: list[Dataset], config: Config) -> list[Dataset]:
    names = {tidy_name(old): new and tidy_name(new) for old, new in config["data.rename"]}
    known = [category.name for category in folders[0].classes]
    source = " + ".join(folder.source for folder in folders)
    # A run's names also serve for other folders, which need not have them all.
    is_new_run = "data.rename" in config.given and not config.saved
    unknown = [name for name in names if name not in known]
    if unknown and (is_new_run or "data.rename" in config.flags):
        message = f"data.rename: {source} has no class {unknown[0]!r}."
        raise ConfigError(message + did_you_mean(unknown[0], known))
    folders = [combining.renamed(folder, names) for folder in folders]
    if not folders[0].classes:
        raise ConfigError(f"data.rename leaves {source} without any class.")
    return folders
