"""The kind of each detection's error, and the AP that a kind costs (after TIDE, Bolya et al.)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evaluators.iou import Overlaps
from evaluators.review.findings import DUPLICATE, FALSE, KINDS, LOOSE, MISSED, WRONG_CLASS

RIGHT, IGNORED = "right", "ignored"
#: With a lower IoU, a detection is not of that object at all.
NEAR = 0.1


class Matches(NamedTuple):
    """One image's K detections, which are best first, against its G objects."""

    kinds: np.ndarray  # [K] RIGHT, IGNORED, or a kind of error.
    targets: np.ndarray  # [K] the object that each is of, or -1.
    mendable: np.ndarray  # [K] whether mending its box or its class would find a further object.
    missed: np.ndarray  # [G] the objects that no detection is of.


def match(image: Overlaps, threshold: float) -> Matches:
    """Matches as COCO does at an IoU `threshold`, and tells the remaining detections apart."""
    truth, iou = image.truth, image.iou(within_crowds=True)
    wanted, same = ~(truth.crowd | truth.difficult), image.labels[:, None] == truth.labels
    kinds, targets = np.full(len(iou), FALSE, object), np.full(len(iou), -1)
    alike, free, mendable = iou * same * wanted, wanted.copy(), np.zeros(len(iou), bool)
    if not len(truth):
        return Matches(kinds, targets, mendable, free)
    others = iou * ~same * wanted
    for kind, overlaps, least in (
        (LOOSE, alike, NEAR), (WRONG_CLASS, others, threshold), (DUPLICATE, alike, threshold)
    ):  # fmt: skip
        near = overlaps.max(1) >= least
        kinds[near], targets[near] = kind, overlaps.argmax(1)[near]
    kinds[(iou * same * ~wanted).max(1) >= threshold] = IGNORED
    for index in np.flatnonzero(alike.max(1) >= threshold):
        if (open_ := alike[index] * free).max() >= threshold:
            kinds[index], targets[index] = RIGHT, open_.argmax()
            free[targets[index]] = False
    for index in np.flatnonzero(((kinds == LOOSE) | (kinds == WRONG_CLASS)) & free[targets]):
        mendable[index], free[targets[index]] = free[targets[index]], False
    return Matches(kinds, targets, mendable, free)


def gains(images: Sequence[Overlaps], threshold: float) -> tuple[float, dict[str, float]]:
    """The AP at an IoU `threshold`, and what it would gain with each kind of error mended."""
    matches = [match(image, threshold) for image in images]
    kinds, _, mendable, missed = map(np.concatenate, zip(*matches, strict=True))
    scores, labels = (np.concatenate([getattr(x, f) for x in images]) for f in ("scores", "labels"))
    meant = [np.r_[x.truth.labels, -1][m.targets] for x, m in zip(images, matches, strict=True)]
    objects = np.concatenate([x.truth.labels for x in images])
    wanted = ~np.concatenate([x.truth.crowd | x.truth.difficult for x in images])
    order, right, counted = np.argsort(-scores, kind="stable"), kinds == RIGHT, kinds != IGNORED

    def mean_ap(mended: str | None) -> float:
        of_kind = kinds == mended
        hits, kept = right | (of_kind & mendable), counted & (~of_kind | mendable)
        ranked = order[kept[order]]
        classes = np.where(of_kind, np.concatenate(meant), labels)[ranked]
        totals = np.bincount(objects[wanted & ~(missed & (mended == MISSED))], minlength=1)
        aps = [
            _average_precision(hits[ranked[classes == x]], int(totals[x]) if x < len(totals) else 0)
            for x in np.unique(objects[wanted])
        ]
        return float(np.mean(aps)) if aps else 0.0

    base = mean_ap(None)
    return base, {kind: max(mean_ap(kind) - base, 0.0) for kind in KINDS}


def _average_precision(hits: np.ndarray, objects: int) -> float:
    """COCO's mean of the precision at 101 recalls. A class with nothing left to find has 1."""
    if not objects:
        return 1.0
    found = np.cumsum(hits)
    precision = np.maximum.accumulate((found / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return float(
        np.r_[precision, 0][np.searchsorted(found / objects, np.linspace(0, 1, 101))].mean()
    )
