"""Where a COCO data set keeps its JSON files, and the images that they name."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from input_pipelines.dataset import parse_split, split_named_in
from input_pipelines.disk import files
from input_pipelines.errors import DataError
from input_pipelines.formats import pairing, split_names

_FIRST_KEYS = re.compile(rb'"(images|annotations|categories|licenses|info)"\s*:\s*[\[{]')


def near(path: Path) -> list[Path]:
    """The JSON files in a folder, one level down, or in `*/annotations`. A file is itself."""
    if path.is_file():
        return [path] if path.suffix.lower() == ".json" else []
    found = files.find_files(path, [".json"])
    deeper = [
        x for x in found if x.parent.name.lower() == "annotations" and x.parents[2:3] == (path,)
    ]
    return list(dict.fromkeys(files.near(path, [".json"]) + deeper))


def is_coco(file: Path) -> bool:
    return bool(_FIRST_KEYS.search(files.head(file)))


def is_panoptic(file: Path) -> bool:
    """Its first segment may follow a long list of images, and its classes may come last."""
    ends = files.head(file) + files.tail(file)
    return b'"segments_info"' in ends or (b'"isthing"' in ends and "panoptic" in file.stem.lower())


def split_of(path: Path, file: Path) -> str | None:
    """The split that a file's name or its folders within the set at `path` give."""
    return None if file == path else split_names.of_labels(path, file)


def images_of(path: Path) -> tuple[Path, list[Path]]:
    """The folder of the set at `path`, which may be its JSON file, and the images in it."""
    root = path.parent if path.is_file() else path
    if path.is_file() and pairing.MASK_WORD.search(root.absolute().name):
        root = root.absolute().parent
    return root, files.find_files(root, files.IMAGE_SUFFIXES)


def image_index(
    path: Path, labels: Sequence[Path], without: Collection[Path] = ()
) -> pairing.ImageIndex:
    """The images of `images_of`, `without` those in some absolute folders."""
    root, found = images_of(path)
    if without:
        found = [x for x in found if {*without}.isdisjoint(x.absolute().parents)]
    return pairing.ImageIndex(root, found, labels)


def image_paths(
    file: Path, names: Sequence[str], index: pairing.ImageIndex, without: Collection[Path] = ()
) -> list[Path]:
    """The file for each name: in one of the usual folders, or else wherever only one fits."""
    split = parse_split(file.stem)[0]

    def searched(name: str) -> Path | None:
        found = index.closest(file, PurePosixPath(name).stem, name, split)
        if len(found) > 1:
            message = f"{file} names {name}, which fits both {found[0]} and {found[1]}."
            raise DataError(f"{message} Remove one, or name it with its folder.", file=file)
        return next(iter(found), None)

    usual = _in_usual_folder(file, names, file.parent, without)
    if usual is None and (file.parent != index.root or not any(map(searched, names[:10]))):
        usual = _in_usual_folder(file, names, file.absolute().parent.parent, without)
    if usual is None and not any(map(searched, names[:10])):
        message = f"{file} names images such as {names[0]}, which are not in or beside its folder."
        raise DataError(message, file=file)
    return [
        path if usual and os.path.exists(path) else searched(name) or path
        for name, path in zip(names, usual or [file.parent / x for x in names], strict=True)
    ]


def _in_usual_folder(
    file: Path, names: Sequence[str], parent: Path, without: Collection[Path]
) -> list[Path] | None:
    words = file.stem.split("_")
    subset = next((word for word in words if split_named_in(word)), words[-1])
    places = [subset, f"images/{subset}", f"{subset}/images", "", "images", "data", "JPEGImages"]
    places += [f"images/{'_'.join(words[1:])}"]  # CVAT's subsets have any names.
    folders = [files.child(parent, place) for place in places]
    folders = [folder for folder in folders if folder.absolute() not in without]
    # Some tools write the labelling machine's paths, so also try their last 3, 2 and 1 parts.
    for kept in (0, 3, 2, 1):
        ends = ["/".join(name.split("/")[-kept:]) for name in names] if kept else names
        for folder in folders:
            if not names or any(os.path.exists(folder / end) for end in ends[:10]):
                return [folder / end for end in ends]
    return None
