"""A text file beside each line image, such as Tesseract's `NAME.gt.txt`."""

import collections
from pathlib import Path

from input_pipelines.dataset import UNSPLIT, Dataset
from input_pipelines.disk import files
from input_pipelines.errors import DataError
from input_pipelines.formats.pairing import ImageIndex, folder_of
from input_pipelines.formats.text.records import TextRecord, dataset_of, tidy

_ENDING = ".gt.txt"


def read(root: Path, any_ending: bool) -> Dataset | None:
    """With `any_ending`, a plain `NAME.txt` counts too, which could hold any kind of label."""
    texts = files.find_files(root, [".txt"])
    labels = [file for file in texts if file.name.lower().endswith(_ENDING)]
    if not (labels or (any_ending and texts)):
        return None
    index = ImageIndex(root, files.find_files(root, files.IMAGE_SUFFIXES), labels or texts)
    labels = labels or [file for file in texts if index.knows(file.stem)]
    stems = {
        x: x.name[: -len(_ENDING)] if x.name.lower().endswith(_ENDING) else x.stem for x in labels
    }
    pairs = index.one_label_each(
        {x: index.find(x, [stem, Path(stem).stem]) for x, stem in stems.items()}
    )
    splits = collections.defaultdict(list)
    for label, image in sorted(pairs.items()):
        if len(lines := list(filter(None, files.read_lines(label)))) > 1:
            message = f"{label} has several lines, and Foveal reads one line of text per image."
            raise DataError(message, file=label)
        record = TextRecord(image.relative_to(root).as_posix(), image, tidy("".join(lines)))
        splits[folder_of(root, image).split or UNSPLIT].append(record)
    if not splits:
        return None
    issues = index.issues + index.unused(pairs.values(), f"Save its text as NAME{_ENDING}.")
    return dataset_of(root, "a text file per image", splits).with_issues(issues)
