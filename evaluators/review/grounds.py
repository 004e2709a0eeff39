"""Which of a model's disagreements with the labels are evidence against the labels."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from evaluators.review.findings import ImageFindings, Suspect

_ALIKE = 2 / 3  # A disagreement with this share of another's score is about as strong.


def suspects(
    doubts: Sequence[Sequence[Suspect]],
    labels: Sequence[Mapping[str, int]],
    skill: float,
    least: float,
) -> list[Suspect | None]:
    """Each image's likeliest label error, if its score still reaches `least` once it is weighed.

    A disagreement counts by the model's `skill`, from 0 to 1, and by the chance that an image with
    these `labels` (counts by class) shows none like it, going by the rest of the split. So a weak
    model accuses nothing, and neither does a mistake that the model makes all the time.
    """
    totals: collections.Counter[str] = collections.Counter()
    for counts in labels:
        totals.update(counts)
    scores = collections.defaultdict(list)
    for doubt in (doubt for image in doubts for doubt in image):
        scores[doubt.kind, doubt.name].append(doubt.score)
    ranked = {key: np.sort(values) for key, values in scores.items()}

    def weighed(doubt: Suspect, counts: Mapping[str, int]) -> Suspect:
        others = ranked[doubt.kind, doubt.name]
        alike = len(others) - 1 - int(np.searchsorted(others, _ALIKE * doubt.score))
        rate = np.clip(alike / max(totals[doubt.name], 1), 0, 1)
        unusual = (1 - rate) ** max(counts.get(doubt.name, 0), 1)
        return doubt._replace(score=float(doubt.score * skill * unusual))

    found = []
    for image, counts in zip(doubts, labels, strict=True):
        best = max((weighed(x, counts) for x in image), key=lambda x: x.score, default=None)
        found.append(best if best and best.score >= least else None)
    return found


def keep_grounded(
    images: Sequence[ImageFindings], labels: Sequence[Mapping[str, int]], skill: float, least: float
) -> list[ImageFindings]:
    """`suspects` for images with one doubt at most, which is their `suspect` so far."""
    doubts = [[image.suspect] if image.suspect else [] for image in images]
    pairs = zip(images, suspects(doubts, labels, skill, least), strict=True)
    return [dataclasses.replace(image, suspect=suspect) for image, suspect in pairs]
