"""What file names say about an image's source: that it is a tool's copy, or a numbered frame."""

import collections
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

_TOOL_COPIES = (
    # Roboflow's, which may have been uploaded and exported again.
    re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|webp|tiff?))*(?:\.rf\.|-rf-)[0-9a-z]{6,}.*"),
    re.compile(r".*?_original_(.+)\.[a-z]{3,4}_[0-9a-f-]{36}"),  # Augmentor's.
)
_CHANGE = (
    r"(?:aug(?:mented)?|[hv]?flip(?:ped)?(?:_?(?:h|v|lr|ud))?|mirror(?:ed)?|rot(?:ated?)?|crop(?:ped)?"
    r"|blur(?:red)?|nois[ey]|bright(?:ness)?|dark|contrast|gr[ae]y|resized|copy)(?:[ _-]?\d+)?"
)
_CHANGED_COPY = re.compile(rf"(?:aug(?:mented)?[ _-])?(.+?)(?:[ _-]+{_CHANGE})*")
_HINT_OF_A_COPY = re.compile(rf"rf[.-]|_original_|^aug|[ _-]{_CHANGE}$")
_MAX_COPIES = 64  # More images than this under one source's name are numbered, and not copies.
_NUMBER = re.compile(r"\d{1,18}")
_OF_A_VIDEO = re.compile(r"(?<![a-z])(frames?|mp4|mov|avi|mkv|webm)(?![a-z])")


class Name(NamedTuple):
    folder: str
    source: str  # The stem in lower case; for a copy, that of its original.
    is_copy: bool


def parse(names: Sequence[str]) -> list[Name]:
    """A word such as `rot` marks a copy only after a number, or after another image's name."""
    paths = [name.rpartition("/") for name in names]
    stems = [os.path.splitext(file)[0].lower() for _, _, file in paths]
    known = set(stems)

    def source_of(stem: str) -> str:
        if not _HINT_OF_A_COPY.search(stem):
            return stem
        for pattern in _TOOL_COPIES:
            if match := pattern.fullmatch(stem):
                return match[1]
        match = _CHANGED_COPY.fullmatch(stem)
        return match[1] if match and (match[1] in known or match[1][-1].isdigit()) else stem

    sources = list(map(source_of, stems))
    uses = collections.Counter(zip((folder for folder, _, _ in paths), sources, strict=True))
    return [
        Name(folder, source, True)
        if source != stem and uses[folder, source] <= _MAX_COPIES
        else Name(folder, stem, False)
        for (folder, _, _), stem, source in zip(paths, stems, sources, strict=True)
    ]


class Series(NamedTuple):
    """The images of one folder whose names differ only in a number."""

    frames: list[list[int]]  # In the numbers' order: the indices of the images with each.
    named_as_video: bool


def numbered_series(names: Sequence[Name]) -> list[Series]:
    """The number is the last one of three digits or more, or else the last one."""
    found: dict[tuple[str, str, str], dict[int, list[int]]] = collections.defaultdict(dict)
    for index, (folder, source, _) in enumerate(names):
        if numbers := list(_NUMBER.finditer(source)):
            number = next((x for x in reversed(numbers) if len(x[0]) >= 3), numbers[-1])
            frames = found[folder, source[: number.start()], source[number.end() :]]
            frames.setdefault(int(number[0]), []).append(index)
    return [
        Series([frames[number] for number in sorted(frames)], bool(_OF_A_VIDEO.search(start)))
        for (_, start, _), frames in found.items()
        if len(frames) > 1
    ]
