"""`review.html`: the findings as data, which `review.js` draws a screenful at a time."""

import collections
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2

from evaluators.review.findings import Findings, ImageFindings
from foveal.reporting.templates import render, to_base64
from input_pipelines.example import Record
from input_pipelines.transforms import warps
from trainers.inference.trained_model import prefetch_map
from trainers.reporting import console
from trainers.visualization import drawing

# Up to which rank a picture has which longer side, so that 5,000 images make a page of 30 MB.
_SIDES = ((200, 640), (1000, 288), (5000, 112))
_MATRIX_CLASSES = 25


def page(
    title: str,
    about: str,
    found: Findings,
    ranked: Sequence[tuple[Record, ImageFindings]],
    names: Sequence[str],
) -> str:
    """The whole page, for images that are `ranked` worst first. It needs no other file."""
    listed = list(enumerate(ranked[: _SIDES[-1][0]]))
    images = prefetch_map(lambda item: _image(item[0], *item[1]), listed)
    data = {
        "title": console.printable(title),
        "about": console.printable(about),
        "total": len(ranked),
        "threshold": found.threshold,
        "scores": found.scores,
        "costs": found.costs,
        "counts": collections.Counter(kind for _, x in ranked for kind, _ in x.errors),
        "confusion": _matrix(found.confusion),
        "classes": [[name, drawing.colour_of(label)] for label, name in enumerate(names)],
        "images": list(console.progress(images, len(listed), "Making pictures")),
    }
    script = Path(__file__).with_name("review.js").read_text("utf-8")
    digest = to_base64(hashlib.sha256(script.encode()).digest())
    return render("review.html", title=title, data=data, script=script, script_digest=digest)


def _image(rank: int, record: Record, found: ImageFindings) -> dict[str, Any]:
    pixels = record.load().image
    (height, width), side = pixels.shape[:2], next(x for last, x in _SIDES if rank < last)
    scale = min(1, side / max(height, width))
    small = warps.resize(pixels, (max(1, round(height * scale)), max(1, round(width * scale))))
    jpeg = cv2.imencode(".jpg", small[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 70))[1]
    return {
        "file": console.printable(record.name),
        "size": (width, height),
        "picture": to_base64(jpeg.tobytes()),
        "masks": [to_base64(png) for png in found.masks],
        "classes": sorted(found.classes),
        "errors": found.errors,
        "suspect": found.suspect and found.suspect._asdict(),
        "caption": found.caption,
        "shapes": found.shapes,
    }


def _matrix(confusion: collections.Counter[tuple[str | None, str | None]]) -> dict[str, Any]:
    """Of many classes, those that are confused the most."""
    wrong = collections.Counter(dict.fromkeys((x for pair in confusion for x in pair if x), 0))
    for pair, count in confusion.items():
        wrong.update({name: count for name in pair if name and pair[0] != pair[1]})
    names: list[str | None] = [*sorted(name for name, _ in wrong.most_common(_MATRIX_CLASSES))]
    if any(None in pair for pair in confusion):
        names.append(None)
    rows = [[confusion[true, predicted] for predicted in names] for true in names]
    return {"names": names, "rows": rows, "classes": len(wrong)}
