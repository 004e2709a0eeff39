"""The layouts and classes of Pascal VOC, Cityscapes and ADE20K."""

import collections
import functools
import re
from collections.abc import Collection
from pathlib import Path

from input_pipelines.dataset import UNSPLIT, Category, Dataset, numbered, split_named_in
from input_pipelines.disk import files
from input_pipelines.errors import NO_IMAGE, DataError, DataIssue
from input_pipelines.example import IGNORE
from input_pipelines.formats.masks import class_files, survey
from input_pipelines.formats.masks.meanings import Meaning
from input_pipelines.formats.masks.records import MaskEncoding, plain_coding
from input_pipelines.formats.masks.survey import Pair, dataset_of
from input_pipelines.formats.pairing import folder_of

VOC_CLASSES = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat"),
    *("chair", "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant"),
    *("sheep", "sofa", "train", "tvmonitor"),
)
_CITYSCAPES_IDS = {
    **{"road": 7, "sidewalk": 8, "building": 11, "wall": 12, "fence": 13, "pole": 17},
    **{"traffic light": 19, "traffic sign": 20, "vegetation": 21, "terrain": 22, "sky": 23},
    **{"person": 24, "rider": 25, "car": 26, "truck": 27, "bus": 28, "train": 31},
    **{"motorcycle": 32, "bicycle": 33},
}
_CITYSCAPES_LAST_ID, _ADE_CLASSES = 33, 150


def holding(root: Path, marker: str) -> Path | None:
    """The folder, `root` or up to two levels down, that holds `marker`. The latest year wins."""
    marker = re.sub("[a-zA-Z]", lambda letter: f"[{letter[0].lower()}{letter[0].upper()}]", marker)
    found = list(root.glob(marker))
    for depth in ("*", "*/*"):
        found += sorted(root.glob(f"{depth}/{marker}"), reverse=True)
    return found[0].parents[marker.count("/")] if found else None


def _by_stem(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """The files by their stems, and by their paths in `folder` without the suffix."""
    found, stems = {}, collections.defaultdict(list)
    for file in files.find_files(folder, suffixes):
        found[file.relative_to(folder).with_suffix("").as_posix()] = file
        stems[file.stem].append(file)
    return {stem: alike[0] for stem, alike in stems.items() if len(alike) == 1} | found


def voc_masks(root: Path, folder: str) -> dict[str, Path]:
    """A folder's masks by name. Older LabelMe fills it with arrays, and has the PNGs beside it."""
    arrays, pngs = files.child(root, folder), files.child(root, f"{folder}PNG")
    return _by_stem(arrays, [".png"]) or _by_stem(pngs, [".png"]) or _by_stem(arrays, [".npy"])


def _voc_images(root: Path) -> Path:
    """`JPEGImages`, or else the only folder of images that are no masks or drawn-in copies."""
    if (usual := files.child(root, "JPEGImages")).is_dir():
        return usual
    found = files.find_files(root, files.IMAGE_SUFFIXES)
    plain = (x for x in found if folder_of(root, x).holds in (None, "images"))
    folders = {x.relative_to(root).parts[0] for x in plain}
    return root / folders.pop() if len(folders) == 1 else usual


def read_voc(path: Path, names: tuple[str, ...] | None = None) -> Dataset | None:
    """Reads the VOC layout. `aug.txt` adds `trainaug`; only the original gets VOC's classes."""
    if (root := holding(path, "SegmentationClass")) is None:
        return None
    images = _by_stem(_voc_images(root), files.IMAGE_SUFFIXES)
    lists = _by_stem(files.child(root, "ImageSets/Segmentation"), (".txt",))
    masks_in = functools.cache(functools.partial(voc_masks, root))

    def pair(split: str, stem: str, folder: str, place: Path) -> Pair:
        if stem not in images or stem not in masks_in(folder):
            message = f"{place}: {stem} needs an image in JPEGImages and a mask in {folder}."
            raise DataError(message, file=place)
        return Pair(split, images[stem], masks_in(folder)[stem])

    def stems_in(name: str) -> list[str]:
        # Some copies list both paths where the original has the bare name.
        lines = filter(None, files.read_lines(lists[name]))
        return [line if line in images else Path(line.split()[0]).stem for line in lines]

    def listed(split: str, name: str, folder: str = "SegmentationClass") -> list[Pair]:
        return [pair(split, stem, folder, lists[name]) for stem in stems_in(name)]

    pairs, with_masks = [], masks_in("SegmentationClass").keys()
    for name in filter(str.isalpha, lists):
        # The original's test split comes without masks.
        if (split := split_named_in(name)) and (split != "test" or with_masks >= {*stems_in(name)}):
            pairs += listed(split, name)
    unlisted = not pairs
    masks = {mask: name for name, mask in masks_in("SegmentationClass").items()}
    if unlisted:
        pairs = [pair(UNSPLIT, masks[x], "SegmentationClass", x) for x in sorted(masks)]
    advice = "List it in ImageSets/Segmentation."
    spare = sorted(masks.keys() - {pair.mask for pair in pairs})
    problems = [DataIssue(str(x), "Skipped masks that are in no split", advice) for x in spare]
    if unlisted:
        bare = sorted({*images.values()} - {pair.image for pair in pairs})
        problems += [DataIssue(str(x), "Skipped images without a mask", "Add one.") for x in bare]
    if not pairs:
        return None
    if {"train", "aug"} <= lists.keys():
        pairs += listed("trainaug", "train") + listed("trainaug", "aug", "SegmentationClassAug")
    has_voc_names = all(re.fullmatch(r"20\d\d_\d{6}", p.image.stem) for p in pairs)
    if names or class_files.find(root) or not (has_voc_names or root.name == "VOC2007"):
        return dataset_of(root, "Pascal VOC", pairs, survey.survey(root, pairs, names), problems)
    meaning = Meaning(numbered(VOC_CLASSES), plain_coding(len(VOC_CLASSES)))
    return dataset_of(root, "Pascal VOC", pairs, meaning, problems)


def read_cityscapes(path: Path, names: tuple[str, ...] | None = None) -> Dataset | None:
    if (root := holding(path, "gtFine")) is None:
        return None
    own = {entry.name for entry in class_files.find(root) or ()}
    if (root / "imgsFine").is_dir() or (own and not own >= {"road", "sidewalk"}):
        raise DataError(
            f"{root} has Cityscapes' layout with classes of its own, as CVAT writes it, which "
            "Foveal does not read. Export it as Segmentation mask."
        )
    pairs, orphans, ending = [], [], "_gtFine_labelIds.png"
    for split in ("train", "val"):  # The test split's masks are blank.
        for mask in sorted((root / "gtFine" / split).glob(f"*/*{ending}")):
            name = mask.name.replace(ending, "_leftImg8bit.png")
            if (image := root / "leftImg8bit" / split / mask.parent.name / name).is_file():
                pairs.append(Pair(split, image, mask))
            else:
                orphans.append(DataIssue(str(mask), NO_IMAGE, f"Add {image}."))
    if not pairs:
        raise DataError(f"{root} has no `*{ending}` in gtFine with its image in leftImg8bit.")
    classes = _renamed(tuple(Category(*item) for item in _CITYSCAPES_IDS.items()), names, root)
    labels = dict.fromkeys([*range(_CITYSCAPES_LAST_ID + 1), IGNORE], IGNORE)
    labels |= {category.id: label for label, category in enumerate(classes)}
    meaning = Meaning(classes, MaskEncoding(labels, "ids from 0 to 33"))
    return dataset_of(root, "Cityscapes", pairs, meaning, orphans)


def read_ade20k(path: Path, names: tuple[str, ...] | None = None) -> Dataset | None:
    root = holding(path, "annotations/training")
    if root is None or not any((root / "annotations/training").glob("ADE_*.png")):
        return None
    pairs = [
        Pair(split, image, root / "annotations" / folder / f"{image.stem}.png")
        for split, folder in (("train", "training"), ("val", "validation"))
        for image in files.find_files(root / "images" / folder, files.IMAGE_SUFFIXES)
    ]
    known = {}
    if (table := root / "objectInfo150.txt").is_file():
        rows = (line.split("\t") for line in files.read_lines(table))
        known = {int(row[0]): row[-1].strip() for row in rows if row[0].isdigit()}
    ids = range(1, _ADE_CLASSES + 1)
    classes = _renamed(tuple(Category(known.get(id, f"class_{id}"), id) for id in ids), names, root)
    labels = {0: IGNORE, IGNORE: IGNORE} | {id: id - 1 for id in ids}
    meaning = Meaning(classes, MaskEncoding(labels, "values from 0 to 150"))
    return dataset_of(root, "ADE20K", pairs, meaning)


def _renamed(
    classes: tuple[Category, ...], names: tuple[str, ...] | None, root: Path
) -> tuple[Category, ...]:
    if not names:
        return classes
    if len(names) != len(classes):
        message = f"data.classes has {len(names)} names, but {root} has {len(classes)} classes."
        raise DataError(message)
    return tuple(c._replace(name=name) for c, name in zip(classes, names, strict=True))
