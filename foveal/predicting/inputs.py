"""The files that a path, a folder or a glob stands for."""

import glob
import os
from pathlib import Path
from typing import NamedTuple

from input_pipelines.dataset import UNSPLIT
from input_pipelines.disk import files, videos
from input_pipelines.errors import DataError
from trainers.task import Task

INDEX = "predictions.json"
PICTURE_ENDING = "_prediction"
# What `predict` writes besides pictures: class masks, and the images and masks of pre-labels.
_MASK_ENDING = "_classes.png"


class Inputs(NamedTuple):
    files: dict[str, Path]  # By their paths within the folder.
    skipped: list[str]  # A line for each kind of file that was passed over.


def is_pattern(source: Path) -> bool:
    return not source.exists() and any(sign in str(source) for sign in "*?[")


def find(task: Task, source: Path) -> Inputs:
    """A folder stands for its images. A glob also takes videos, and the folders that it matches."""
    if source.is_file():
        return Inputs({source.name: source}, [])
    if is_pattern(source):
        fixed = next(x for x in source.parents if x.exists() or not is_pattern(x))
        matches = [
            fixed / x
            for x in glob.glob(str(source.relative_to(fixed)), root_dir=fixed, recursive=True)
        ]
        loose = {x for x in matches if x.is_file()}
        folders = {x for x in matches if x.is_dir() and not loose}
        taken = set(task.find_inputs(fixed)) if matches else set()
        found = sorted(x for x in taken if x in loose or folders.intersection(x.parents))
        found += sorted(filter(videos.is_video, loose))
        root, others = fixed, sorted(loose.difference(found))
    elif source.is_dir():
        root, found = source, task.find_inputs(source)
        others = files.find_files(source, (*videos.SUFFIXES, ".heic", ".heif", ".dcm", ".pdf"))
    else:
        raise DataError(f"--input: {source} does not exist.")
    own = {path for path in (*found, *others) if _is_own_output(path, root)}
    kinds = {
        "earlier outputs of predict": sorted(own),
        "videos (name them, or use a glob)": [
            x for x in others if videos.is_video(x) and x not in own
        ],
        "files that this run cannot take": [
            x for x in others if not videos.is_video(x) and x not in own
        ],
    }
    skipped = [f"Skipped {kind}: {len(x):,}, the first {x[0]}." for kind, x in kinds.items() if x]
    if not (found := [path for path in found if path not in own]):
        message = f"--input: {source} holds no images that this run takes. See docs/data.md."
        raise DataError(" ".join([message, *skipped]))
    return Inputs({path.relative_to(root).as_posix(): path for path in found}, skipped)


def _is_own_output(path: Path, root: Path) -> bool:
    if path.name.endswith((f"{PICTURE_ENDING}.jpg", f"{PICTURE_ENDING}.mp4")):
        return True
    parts = path.relative_to(root).parts
    if not (path.name.endswith(_MASK_ENDING) or UNSPLIT in parts):
        return False
    # Pre-labels hold copies of the images, which are inputs only if that output is the input.
    first = 0 if path.name.endswith(_MASK_ENDING) or parts[0] == "masks" else 1
    return any(os.path.exists(root.joinpath(*parts[:n], INDEX)) for n in range(first, len(parts)))
