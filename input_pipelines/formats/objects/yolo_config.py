"""YOLO's `data.yaml`, and Darknet's lists of images."""

import os
from pathlib import Path
from typing import Any

import yaml

from input_pipelines.dataset import split_named_in
from input_pipelines.disk import files
from input_pipelines.errors import DataError

_MAX_BYTES = 2**20


def find(candidates: list[Path]) -> tuple[dict[str, Any], Path]:
    """The first YAML file among `candidates` that has `names`: its content and its path."""
    for file in sorted(candidates, key=lambda file: file.stem != "data"):
        if "names" not in (text := files.read_text(file, _MAX_BYTES)):
            continue
        try:
            # This loader makes only strings, lists and dictionaries, whatever the tags say.
            config = next(yaml.load_all(text, yaml.BaseLoader), None)
        except (yaml.YAMLError, RecursionError) as error:
            raise DataError(f"{file} is not valid YAML: {str(error)[:300]}", file=file) from error
        if isinstance(config, dict) and "names" in config:
            return config, file
    return {}, candidates[0] if candidates else Path()


def base(config: dict[str, Any], file: Path) -> Path:
    """The root of the config's paths: its `path` if that exists here, or else its own folder."""
    given = config.get("path")
    folder = Path(os.path.normpath(file.parent / given)) if isinstance(given, str) else file.parent
    return folder if os.path.isdir(folder) else file.parent


def names(config: dict[str, Any], file: Path) -> dict[int, str]:
    given = config.get("names", {})
    given = dict(enumerate(given)) if isinstance(given, list) else given
    if not isinstance(given, dict) or not all(
        str(number).isdecimal() and isinstance(name, str) for number, name in given.items()
    ):
        message = f"{file}: `names` must be a list, or a mapping from numbers to names."
        raise DataError(message, file=file)
    return {int(number): files.class_name(name, file) for number, name in given.items()}


def darknet_lists(root: Path) -> dict[str, Any]:
    """Darknet's list files, such as `train.txt`, by split, in the form of a YAML config."""
    return {split_named_in(file.stem) or "": file.name for file in sorted(root.glob("*.txt"))}


def splits(config: dict[str, Any], folder: Path) -> dict[Path, list[str]]:
    """The splits of each folder or image that the config names, by its absolute path."""
    found: dict[Path, list[str]] = {}

    def located(entry: str) -> list[Path]:
        """Finds `entry` in `folder`, dropping leading folders but never the split's own."""
        parts = [x for x in entry.replace("\\", "/").split("/") if x not in ("", ".", "..")]
        splits_at = [i for i, part in enumerate(parts[:-1]) if split_named_in(part)]
        last = max(splits_at, default=len(parts) - 1)
        tails = (files.child(folder.absolute(), "/".join(parts[i:])) for i in range(last + 1))
        return [path for path in tails if os.path.exists(path)][:1]

    for split in ("train", "val", "test"):
        entries = config.get(split, [])
        for entry in entries if isinstance(entries, list) else [entries]:
            for path in located(entry) if isinstance(entry, str) else ():
                listed = [path]
                if path.suffix.lower() == ".txt":
                    listed = [x for line in files.read_lines(path) for x in located(line)]
                for place in listed:
                    found.setdefault(place, []).append(split)
    return found
