"""Average precision by the Pascal VOC rules."""

from collections.abc import Sequence

import numpy as np

from evaluators.iou import Overlaps

#: The recall at each hit, and the best precision from there on.
Curve = tuple[np.ndarray, np.ndarray]


def scores(
    images: Sequence[Overlaps], names: Sequence[str], overlap: float, keys: tuple[str, str]
) -> dict[str, float]:
    """Means and per-class values, under `keys` for the AP by area and at 11 points."""
    by_class = {name: _average_precision(*x) for name, x in curves(images, names, overlap).items()}
    if not by_class:
        return {}
    values = dict(zip(keys, np.mean(list(by_class.values()), axis=0).tolist(), strict=True))
    for kind, key in enumerate(keys):
        values |= {f"{key}/{name}": both[kind] for name, both in by_class.items()}
    return values


def curves(images: Sequence[Overlaps], names: Sequence[str], overlap: float) -> dict[str, Curve]:
    """For each class that has objects."""
    matches = [_match(image, overlap) for image in images]
    confidence, labels, hits = map(np.concatenate, zip(*matches, strict=True))
    wanted = np.concatenate([x.truth.labels[~_ignored(x)] for x in images])
    found = {}
    for label, name in enumerate(names):
        if objects := int((wanted == label).sum()):
            ranked = hits[labels == label][np.argsort(-confidence[labels == label], kind="stable")]
            precision = np.cumsum(ranked) / np.arange(1, len(ranked) + 1)
            best_later = np.maximum.accumulate(precision[::-1])[::-1]
            found[name] = np.cumsum(ranked)[ranked] / objects, best_later[ranked]
    return found


def _ignored(image: Overlaps) -> np.ndarray:
    return image.truth.difficult | image.truth.crowd


def _match(image: Overlaps, threshold: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Score, label and whether it is a hit, for each of one image's detections that counts.

    A detection claims the object of its class that it overlaps most. The best claim on an object
    is a hit, later ones are false alarms, and claims on an ignored object do not count. Nor does a
    detection that claims nothing, and lies within a crowd.
    """
    alike = image.iou(within_crowds=True) * (image.labels[:, None] == image.truth.labels)
    overlaps, in_crowd = alike * ~image.truth.crowd, (alike * image.truth.crowd >= threshold).any(1)
    ranked = np.argsort(-image.scores, kind="stable")
    claiming = ranked[overlaps.max(1, initial=0)[ranked] >= threshold]
    hits, counts = np.zeros(len(ranked), bool), ~in_crowd
    if len(claiming):
        claimed = overlaps[claiming].argmax(1)
        counts[claiming] = ~_ignored(image)[claimed]
        hits[claiming[np.unique(claimed, return_index=True)[1]]] = True
    return image.scores[counts], image.labels[counts], hits[counts]


def _average_precision(recall: np.ndarray, precision: np.ndarray) -> tuple[float, float]:
    """One class's AP as the area under the curve (VOC 2010 on), and at 11 points (VOC 2007)."""
    # As in the published scores, a recall of exactly 0.3 falls short of 3 * 0.1.
    points = [precision[recall >= tenth * 0.1].max(initial=0) for tenth in range(11)]
    return float(precision @ np.diff(recall, prepend=0)), float(np.mean(points))
