"""Why no reader took a folder's files for labels."""

import collections
import difflib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from input_pipelines.disk import files
from input_pipelines.errors import DataError
from input_pipelines.formats.leftovers import Inventory

# For each JSON format, its keys, and those of the first entry under some of them.
_JSON_KEYS: dict[str, dict[str, tuple[str, ...]]] = {
    "COCO": {
        "images": ("id", "file_name"),
        "annotations": ("image_id", "category_id"),
        "categories": ("id", "name"),
    },
    "LabelMe": {"shapes": ("label", "points"), "imagePath": ()},
}
_MAX_PARSED, _MAX_BYTES, _SHOWN_KINDS = 5, 2**27, 6


def describe(folder: Inventory) -> str:
    """What the folder holds, and the files that come nearest to being labels."""
    kinds = sorted(folder.by_kind(folder.files.values()), key=lambda x: -x.files)[:_SHOWN_KINDS]
    if not kinds:
        return "It is empty."
    holds = "; ".join(f"{x.kind}: {x.files:,}" for x in kinds)
    return f"It holds {holds}. {nearest(folder, list(folder.files.values()))}".strip()


def nearest(folder: Inventory, paths: Sequence[Path]) -> str:
    """A sentence on why the likeliest label files among `paths` are not read, or nothing."""
    documents = [x for x in paths if x.suffix.lower() == ".json"][:_MAX_PARSED]
    misses = collections.defaultdict(list)
    for file in documents:
        if miss := _json_miss(file):
            misses[miss].append(file)
    if misses:
        miss, alike = max(misses.items(), key=lambda item: len(item[1]))
        return f"{', '.join(map(str, alike))} would be {miss}."
    if like_labels := folder.like_labels(paths):
        file = like_labels[0]
        if str(file) in folder.images:
            return f"{file} seems to be a mask, and no image was found for it."
        return f"{file} seems to hold labels, in a form that is not read: {_start(file)}."
    per_image = [x for x in paths if x.suffix.lower() in (".txt", ".xml", ".json")]
    if len(per_image) > 1 and folder.images:
        label, names = per_image[len(per_image) // 2], sorted(map(os.path.basename, folder.images))
        close = difflib.get_close_matches(label.name, names[:1000], 1, 0)[0]
        return f"No image has the name of {label}, and the nearest is {close}."
    return ""


def _start(file: Path) -> str:
    return repr(" ".join(files.head(file).decode(errors="replace").split())[:80])


def _json_miss(file: Path) -> str | None:
    try:
        document = files.read_json(file) if file.stat().st_size <= _MAX_BYTES else None
    except (DataError, OSError):
        return None
    if not isinstance(document, dict):
        return None
    for name, wanted in _JSON_KEYS.items():
        present = {key: _likest(key, document) for key in wanted}
        if 2 * sum(map(bool, present.values())) <= len(wanted) - 1:
            continue
        faults = [_fault(key, found) for key, found in present.items() if found != key]
        for key, found in present.items():
            entries = document.get(found)
            if isinstance(entries, list) and entries and isinstance(entries[0], dict):
                lacking = (field for field in wanted[key] if field not in entries[0])
                faults += [_fault(field, _likest(field, entries[0])) for field in lacking]
        if faults:
            return f"{name}, but for {', and '.join(faults)}"
    return None


def _likest(key: str, mapping: dict[str, Any]) -> str | None:
    return next(iter(difflib.get_close_matches(key, list(mapping)[:200], 1, 0.7)), None)


def _fault(key: str, found: str | None) -> str:
    return f"`{found}` in place of `{key}`" if found else f"the lack of `{key}`"
