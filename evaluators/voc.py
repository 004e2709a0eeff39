"""Average precision by the Pascal VOC rules."""

import numpy as np


def box_overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union `[A, B]` of boxes `[A, 4]` and `[B, 4]` as (x0, y0, x1, y1)."""
    near = np.maximum(first[:, None, :2], second[:, :2])
    far = np.minimum(first[:, None, 2:], second[:, 2:])
    shared = np.maximum(far - near, 0).prod(-1)
    a, b = (np.maximum(boxes[:, 2:] - boxes[:, :2], 0).prod(-1) for boxes in (first, second))
    return shared / np.maximum(a[:, None] + b - shared, 1e-12)


def match(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    true_boxes: np.ndarray,
    true_labels: np.ndarray,
    ignored: np.ndarray,
    threshold: float = 0.5,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Score, label and whether it is a hit, for each of one image's detections that counts.

    A detection claims the object of its class that it overlaps most. The best claim on an object
    is a hit, later ones are false alarms, and claims on an ignored object do not count.
    """
    hits, counts = np.zeros(len(scores), bool), np.ones(len(scores), bool)
    overlaps = box_overlaps(boxes, true_boxes) * (labels[:, None] == true_labels)
    taken = set()
    for index in np.argsort(-scores, kind="stable"):
        if overlaps[index].max(initial=0) >= threshold:
            claimed = overlaps[index].argmax()
            counts[index], hits[index] = not ignored[claimed], claimed not in taken
            taken.add(claimed)
    return scores[counts], labels[counts], hits[counts]


def average_precision(scores: np.ndarray, hits: np.ndarray, objects: int) -> tuple[float, float]:
    """One class's AP as the area under the curve (VOC 2010 on), and at 11 points (VOC 2007)."""
    hits = hits[np.argsort(-scores, kind="stable")]
    found = np.cumsum(hits)
    precision = np.maximum.accumulate((found / np.arange(1, len(hits) + 1))[::-1])[::-1]
    points = [precision[10 * found >= tenth * objects].max(initial=0) for tenth in range(11)]
    return float(precision[hits].sum() / objects), float(np.mean(points))
