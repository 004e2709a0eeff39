"""Average precision by the Pascal VOC rules."""

from collections.abc import Sequence

import numpy as np

from evaluators.iou import Overlaps

#: A precision-recall curve: the recall at each true positive, and the interpolated precision.
Curve = tuple[np.ndarray, np.ndarray]


def scores(
    images: Sequence[Overlaps], names: Sequence[str], overlap: float, keys: tuple[str, str]
) -> dict[str, float]:
    """Mean and per-class AP at IoU `overlap`. `keys` name the all-point and the 11-point AP."""
    by_class = {name: _average_precision(*x) for name, x in curves(images, names, overlap).items()}
    if not by_class:
        return {}
    values = dict(zip(keys, np.mean(list(by_class.values()), axis=0).tolist(), strict=True))
    for kind, key in enumerate(keys):
        values |= {f"{key}/{name}": both[kind] for name, both in by_class.items()}
    return values


def curves(images: Sequence[Overlaps], names: Sequence[str], overlap: float) -> dict[str, Curve]:
    """The precision-recall curve at IoU `overlap` of each class that has objects."""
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


def operating_point(images: Sequence[Overlaps], overlap: float) -> dict[str, float]:
    """The `threshold` of the best `f1` over all classes, with its `precision` and `recall`."""
    scores, _, hits = map(np.concatenate, zip(*(_match(x, overlap) for x in images), strict=True))
    if not hits.any():
        return {}
    order, objects = np.argsort(-scores, kind="stable"), sum((~_ignored(x)).sum() for x in images)
    scores, found = scores[order].astype(np.float64), np.cumsum(hits[order])
    following = np.r_[scores[1:], 0]
    f1 = 2 * found / (np.arange(1, len(found) + 1) + objects)
    last = int(np.argmax(f1 * (scores > following)))  # No threshold parts equal scores.
    return {
        # Midway to the next score, so that rounding on another machine keeps the same objects.
        "threshold": float(scores[last] + following[last]) / 2,
        "precision": float(found[last] / (last + 1)),
        "recall": float(found[last] / objects),
        "f1": float(f1[last]),
    }


def _ignored(image: Overlaps) -> np.ndarray:
    return image.truth.difficult | image.truth.crowd


def _match(image: Overlaps, threshold: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Scores, labels and true-positive flags of one image's detections, less the ignored ones.

    A detection matches the object of its class with the highest IoU. An object's best-scoring match
    is a true positive, and later ones are false positives. Matches of a difficult object are
    ignored, as are unmatched detections inside a crowd.
    """
    alike = image.iou(within_crowds=True) * (image.labels[:, None] == image.truth.labels)
    overlaps, in_crowd = alike * ~image.truth.crowd, (alike * image.truth.crowd >= threshold).any(1)
    ranked = np.argsort(-image.scores, kind="stable")
    matched = ranked[overlaps.max(1, initial=0)[ranked] >= threshold]
    hits, counts = np.zeros(len(ranked), bool), ~in_crowd
    if len(matched):
        targets = overlaps[matched].argmax(1)
        counts[matched] = ~_ignored(image)[targets]
        hits[matched[np.unique(targets, return_index=True)[1]]] = True
    return image.scores[counts], image.labels[counts], hits[counts]


def _average_precision(recall: np.ndarray, precision: np.ndarray) -> tuple[float, float]:
    """One class's AP as the area under the curve (VOC 2010 on), and at 11 points (VOC 2007)."""
    # As in the published scores, a recall of exactly 0.3 falls short of 3 * 0.1.
    points = [precision[recall >= tenth * 0.1].max(initial=0) for tenth in range(11)]
    return float(precision @ np.diff(recall, prepend=0)), float(np.mean(points))
