"""YOLO's `data.yaml`, and Darknet's lists of images."""

import os
from pathlib import Path
from typing import Any

import yaml

from input_pipelines.dataset import split_named_in
from input_pipelines.disk import files
from input_pipelines.errors import DataError
from input_pipelines.formats.objects.collector import class_name

_MAX_BYTES = 2**20


def find(candidates: list[Path]) -> tuple[dict[str, Any], Path]:
    """The first that names classes, and its file."""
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
    """The folder that its paths begin in. `path` often holds only on the author's machine."""
    given = config.get("path")
    folder = Path(os.path.normpath(file.parent / given)) if isinstance(given, str) else file.parent
    return folder if os.path.isdir(folder) else file.parent


def names(config: dict[str, Any], file: Path) -> dict[int, str]:
    given = config.get("names", {})
    given = dict(enumerate(given)) if isinstance(given, list) else given
    if not isinstance(given, dict) or not all(
        str(number).isdecimal() and isinstance(name, str) for number, name in given.items()
    ):
        raise DataError(
            f"{file}: `names` must be a list, or a mapping from numbers to names.", file=file
        )
    return {int(number): class_name(name, file) for number, name in given.items()}


def darknet_lists(root: Path) -> dict[str, Any]:
    """Files such as `train.txt`, as a config would name them."""
    return {split_named_in(file.stem) or "": file.name for file in sorted(root.glob("*.txt"))}


def splits(config: dict[str, Any], folder: Path) -> dict[Path, list[str]]:
    """The splits of each folder or image that the config names, by its absolute path."""
    found: dict[Path, list[str]] = {}

    def located(entry: str) -> list[Path]:
        """Its beginning may be dropped, but not the part that tells it from another split's."""
        parts = [x for x in entry.replace("\\", "/").split("/") if x not in ("", ".", "..")]
        last = max(
            (i for i, x in enumerate(parts[:-1]) if split_named_in(x)), default=len(parts) - 1
        )
        tails = (files.child(folder.absolute(), "/".join(parts[i:])) for i in range(last + 1))
        return [path for path in tails if os.path.exists(path)][:1]

    for split in ("train", "val", "test"):
        entries = config.get(split, [])
        for entry in entries if isinstance(entries, list) else [entries]:
            for path in located(entry) if isinstance(entry, str) else ():
                is_list = path.suffix.lower() == ".txt"
                listed = (
                    [x for line in files.read_lines(path) for x in located(line)]
                    if is_list
                    else [path]
                )
                for place in listed:
                    found.setdefault(place, []).append(split)
    return found
