"""Which columns of a table hold the box and the class: by their titles, or else by their values."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_X, _Y = "(?:x|col|column)", "(?:y|row)"
# Of a title in lower case, without separators and without a leading `bbox` or `box`.
_TITLES = {
    "x0": rf"{_X}(min|0|left|start|tl)|(min|start|topleft|upperleft|upperleftcorner){_X}|left",
    "y0": rf"{_Y}(min|0|top|start|tl)|(min|start|topleft|upperleft|upperleftcorner){_Y}|top",
    "x1": rf"{_X}(max|right|end|br)|(max|end|bottomright|lowerright|lowerrightcorner){_X}|right",
    "y1": rf"{_Y}(max|bottom|end|br)|(max|end|bottomright|lowerright|lowerrightcorner){_Y}|bottom",
    "cx": "x(c|cent(er|re)|mid)|(c|cent(er|re))x",
    "cy": "y(c|cent(er|re)|mid)|(c|cent(er|re))y",
    **{"x": "x", "y": "y", "w": "w|width", "h": "h|height"},
    "class": "(?!image|file)\\w*(class|label|category|type|tag)(es|s|name)?|object|name|species",
    "class id": "(class|label|category)(id|index|idx|no)",
}
#: The ways to write a box, with the titles that name each.
FORMS = {
    "x0, y0, x1, y1": ("x0", "y0", "x1", "y1"),
    "left, top, width, height": ("x0", "y0", "w", "h"),
    "centre x, centre y, width, height": ("cx", "cy", "w", "h"),
    "x0, x1, y0, y1": ("x0", "x1", "y0", "y1"),
}
_SLACK, _MAX_MISFITS = 2, 0.1  # Pixels that a box may pass its image by, and the share that may.


class Columns(NamedTuple):
    box: Sequence[int]
    form: str  # In `FORMS`.
    label: int | None


def by_titles(titles: Sequence[str]) -> Columns | None:
    plain = [re.sub(r"[\W_]", "", title.lower()) for title in titles]
    bare = [re.sub("^(b?box|roi|rect)(?=.)", "", title) for title in plain]
    if {"x1", "y1"} <= {*bare}:  # The corners count from 1, or from 0.
        first = "x2" in bare or "x0" not in bare
        names = (
            {"x1": "xmin", "y1": "ymin", "x2": "xmax", "y2": "ymax"}
            if first
            else {"x1": "xmax", "y1": "ymax"}
        )
        bare = [names.get(title, title) for title in bare]
    if "x3" in bare:  # Four corners.
        return None
    found: dict[str, int] = {}
    # `bbox_width` is the box's where `width` is the image's, and so is `w`.
    for column in sorted(range(len(bare)), key=lambda n: (bare[n] == plain[n], len(bare[n]) > 1)):
        for key, pattern in _TITLES.items():
            if re.fullmatch(pattern, bare[column]):
                found.setdefault(key, column)
    found = {"x0": found.get("x", -1), "y0": found.get("y", -1)} | found
    for form, keys in FORMS.items():
        if all(found.get(key, -1) >= 0 for key in keys):
            return Columns(
                [found[key] for key in keys], form, found.get("class", found.get("class id"))
            )
    return None


def corners(values: np.ndarray, form: str) -> np.ndarray:
    """Boxes `[N, 4]` written in `form`, as (x0, y0, x1, y1)."""
    named = dict(zip(FORMS[form], values.T, strict=True))
    if "cx" in named:
        named |= {"x0": named["cx"] - named["w"] / 2, "y0": named["cy"] - named["h"] / 2}
    if "w" in named:
        named |= {"x1": named["x0"] + named["w"], "y1": named["y0"] + named["h"]}
    return np.stack([named[key] for key in ("x0", "y0", "x1", "y1")], 1)


def by_values(numbers: np.ndarray, sizes: np.ndarray) -> list[Columns]:
    """The readings of untitled columns under which the boxes lie in their images.

    `numbers` `[N, C]` is NaN where a cell is text, and `sizes` `[N, 2]` are the images' widths and
    heights. Several readings mean that the table is ambiguous.
    """
    count, is_text = numbers.shape[1], np.isnan(numbers).any(0)
    is_size = (numbers[..., None] == sizes[:, None]).all(0).any(-1) & (len(numbers) > 1)
    misfits = {}
    for start in range(count - 3):
        box = tuple(range(start, start + 4))
        rest = [column for column in range(count) if column not in box and not is_size[column]]
        label = next((column for column in rest if is_text[column]), rest[0] if rest else None)
        is_class = label is None or is_text[label] or not (numbers[:, label] % 1).any()
        if is_text[list(box)].any() or is_size[list(box)].sum() > 1 or not is_class:
            continue
        for form in FORMS:
            boxes = corners(in_pixels(numbers[:, box], form, sizes), form)
            inside = (boxes[:, :2] >= -_SLACK) & (boxes[:, 2:] <= sizes + _SLACK)
            misfits[Columns(box, form, label)] = (
                ~(inside & (boxes[:, 2:] > boxes[:, :2])).all(1)
            ).sum()
    least = min(misfits.values(), default=0)
    if least > _MAX_MISFITS * len(numbers):
        return []
    return [columns for columns, count in misfits.items() if count <= 2 * least]


def in_pixels(values: np.ndarray, form: str, sizes: np.ndarray) -> np.ndarray:
    """Boxes `[N, 4]` that are shares of their images' `sizes` `[N, 2]`, scaled; others as given."""
    if values.max(initial=0) > 1.5:
        return values
    return values * sizes[:, [int(key in ("y0", "y1", "cy", "h")) for key in FORMS[form]]]
