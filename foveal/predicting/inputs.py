"""The files that a path, a folder or a glob stands for."""

import glob
from pathlib import Path
from typing import NamedTuple

from input_pipelines.disk import files, listing, videos
from input_pipelines.errors import DataError
from trainers.inference.reading import ImageReader


class Inputs(NamedTuple):
    files: dict[str, Path]  # By their paths within the folder.
    skipped: list[str]  # A line for each kind of file that was passed over.


def is_pattern(source: Path) -> bool:
    return not source.exists() and any(sign in str(source) for sign in "*?[")


@listing.remembered()
def find(reader: ImageReader, source: Path) -> Inputs:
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
        taken = set(reader.find(fixed)) if matches else set()
        found = sorted(x for x in taken if x in loose or folders.intersection(x.parents))
        found += sorted(filter(videos.is_video, loose))
        root, others = fixed, sorted(loose.difference(found))
    elif source.is_dir():
        root, found = source, reader.find(source)
        others = files.find_files(source, (*videos.SUFFIXES, ".heic", ".heif", ".dcm", ".pdf"))
    else:
        raise DataError(f"--input: {source} does not exist.")
    own = {path for paths in listing.own_outputs(root) for path in paths}
    found, others = ([x for x in paths if x not in own] for paths in (found, others))
    kinds = {
        "Foveal's own outputs": sorted(own),
        "videos (name them, or use a glob)": [x for x in others if videos.is_video(x)],
        "files that this run cannot take": [x for x in others if not videos.is_video(x)],
    }
    skipped = [f"Skipped {kind}: {len(x):,}, the first {x[0]}." for kind, x in kinds.items() if x]
    if not found:
        message = f"--input: {source} holds no images that this run takes. See docs/data.md."
        raise DataError(" ".join([message, *skipped]))
    return Inputs({path.relative_to(root).as_posix(): path for path in found}, skipped)
