"""The review of boxes, rotated boxes, keypoints and instance masks."""

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from evaluators.iou import Overlaps
from evaluators.review import findings, grounds, matching
from evaluators.review.findings import Findings, ImageFindings, Suspect
from input_pipelines.example import Example
from input_pipelines.predictions import Detections, Instances, Keypoints, RotatedBoxes

_IOUS = np.linspace(0.5, 0.95, 10)
_LEAST_SUSPICION = 0.25
_DIAMOND = np.array([(0, -1), (1, 0), (0, 1), (-1, 0)])
_Outlines = list[list[list[int]]]  # For each object, its polygons as x, y, x, y, ...


class _Image(NamedTuple):
    overlaps: Overlaps
    boxes: np.ndarray  # Of the detections.
    true_outlines: _Outlines
    outlines: _Outlines  # Of the detections from the threshold up.


class ObjectReview:
    """Errors are listed from the `threshold` up, and their cost is over all the detections."""

    def __init__(
        self,
        names: Sequence[str],
        threshold: float,
        overlaps: Callable[[Example, Any], Overlaps],
        score: str,
    ) -> None:
        self._names, self._threshold, self._overlaps, self._score = (
            names,
            threshold,
            overlaps,
            score,
        )
        self._images: list[_Image] = []

    def add(self, example: Example, prediction: Detections) -> None:
        """`prediction` is best first."""
        shown = prediction.select(prediction.scores >= self._threshold)
        true, found = [], []
        if isinstance(shown, Instances):
            true = _outlines(example.objects.boxes, example.instances or ())
            found = _outlines(shown.boxes, shown.masks.crops)
        elif isinstance(shown, RotatedBoxes):
            true, found = _polygons(example.objects.corners), _polygons(shown.corners)
        elif isinstance(shown, Keypoints):
            true = _marks(example.objects.boxes, example.objects.keypoints)
            found = _marks(shown.boxes, shown.keypoints)
        overlaps = self._overlaps(example, prediction)
        self._images.append(_Image(overlaps, prediction.boxes, true, found))

    def finish(self) -> Findings:
        everything = [image.overlaps for image in self._images]
        aps, gains = zip(*(matching.gains(everything, iou) for iou in _IOUS), strict=True)
        strict, loose = self._score, f"{self._score}50"
        costs = {
            kind: {strict: float(np.mean([x[kind] for x in gains])), loose: gains[0][kind]}
            for kind in findings.KINDS
        }
        right = [x.scores[matching.match(x, 0.5).kinds == matching.RIGHT] for x in everything]
        # Methods differ in how high they score, so a score is judged against that of a typical hit.
        usual = float(np.median(found)) if len(found := np.concatenate(right)) else 1.0
        confusion: Any = collections.Counter()
        doubts = [self._doubts(image, usual) for image in self._images]
        labels = [collections.Counter(self._names[x] for x in y.truth.labels) for y in everything]
        suspects = grounds.suspects(doubts, labels, aps[0], _LEAST_SUSPICION)
        parts = zip(self._images, doubts, suspects, strict=True)
        images = [self._findings(*part, confusion) for part in parts]
        scores = {strict: float(np.mean(aps)), loose: aps[0]}
        return Findings(images, scores, costs, confusion, self._threshold)

    def _findings(
        self, image: _Image, doubts: list[Suspect], suspect: Suspect | None, confusion: Any
    ) -> ImageFindings:
        count = int((image.overlaps.scores >= self._threshold).sum())
        shown, truth = _first(image.overlaps, count), image.overlaps.truth
        kinds, targets, mendable, missed = matching.match(shown, 0.5)
        true, names = ([self._names[x] for x in labels] for labels in (truth.labels, shown.labels))
        errors = [(findings.MISSED, true[index]) for index in np.flatnonzero(missed)]
        confusion.update((name, None) for _, name in errors)
        shapes = []
        for index, name in enumerate(true):
            ignored = " (not scored)" if truth.crowd[index] or truth.difficult[index] else ""
            error = findings.MISSED if missed[index] else None
            shapes.append(_shape(truth.boxes, image.true_outlines, index, name + ignored, error))
        for index, (name, kind) in enumerate(zip(names, kinds, strict=True)):
            error = kind if kind in findings.KINDS else None
            if error:
                errors.append((kind, true[targets[index]] if targets[index] >= 0 else name))
            finds = kind == matching.RIGHT or mendable[index]
            if kind != matching.IGNORED:
                confusion[true[targets[index]] if finds else None, name] += 1
            text = f"{name} {shown.scores[index]:.2f}"
            shapes.append(
                _shape(image.boxes, image.outlines, index, text, error) | {"predicted": 1}
            )
        # The worst disagreement leads, or crowded images would always come first.
        badness = sum(
            doubt.score / rank**2
            for rank, doubt in enumerate(sorted(doubts, reverse=True), start=1)
        )
        badness += len(errors) / (len(errors) + 20)
        return ImageFindings(badness, {*true, *names}, errors, suspect, shapes=shapes)

    def _doubts(self, image: _Image, usual: float) -> list[Suspect]:
        """How much the model disagrees with each label, and with each absence of one.

        A model that has trained on a bad label bends towards it, so small gaps count too.
        """
        found, truth = image.overlaps, image.overlaps.truth
        iou, sure = found.iou(within_crowds=True), np.minimum(found.scores / usual, 1)
        doubts, free = [], np.ones(len(truth), bool)
        for index in np.flatnonzero(sure > matching.NEAR):
            name, overlaps = self._names[found.labels[index]], iou[index] * (free | truth.crowd)
            target = overlaps.argmax() if overlaps.max(initial=0) >= matching.NEAR else None
            # A later detection that fits the label far better has the greater claim to it.
            if (
                target is None
                or (iou[:, target] * sure)[index:].max() > overlaps[target] * sure[index] + 0.1
            ):
                score = float(sure[index] ** 2 * (1 - iou[index].max(initial=0)))
                doubts.append(Suspect(score, findings.NO_LABEL, name, image.boxes[index].tolist()))
                continue
            free[target] = False
            if truth.crowd[target]:
                continue
            true, box = self._names[truth.labels[target]], truth.boxes[target].tolist()
            if true != name and overlaps[target] >= 0.5:
                own = (
                    sure * (found.labels == truth.labels[target]) * (iou[:, target] >= 0.5)
                ).max()
                doubts.append(
                    Suspect(float(sure[index] - own / 2), findings.WRONG_CLASS, true, box)
                )
            else:
                gap = min(1.5 * (1 - overlaps[target]), 1)
                doubts.append(Suspect(float(sure[index] * gap), findings.MISPLACED, true, box))
        for target in np.flatnonzero(free & ~truth.crowd & ~truth.difficult):
            # A model misses many a sound label, so this is weaker evidence.
            score = 0.5 * (1 - iou[:, target].max(initial=0))
            name, box = self._names[truth.labels[target]], truth.boxes[target].tolist()
            doubts.append(Suspect(float(score), findings.NO_OBJECT, name, box))
        return doubts


def _first(image: Overlaps, count: int) -> Overlaps:
    return type(image)(image.truth, image.true_sizes, *(values[:count] for values in image[2:]))


def _shape(
    boxes: np.ndarray, outlines: _Outlines, index: int, text: str, error: str | None
) -> dict[str, Any]:
    shape = {"box": np.rint(boxes[index]).astype(int).tolist(), "text": text, "error": error}
    return shape | ({"outlines": outlines[index]} if outlines else {})


def _outlines(boxes: np.ndarray, crops: Sequence[np.ndarray]) -> _Outlines:
    """Coarse polygons, which suffice for a small picture."""

    def of(box: np.ndarray, crop: np.ndarray) -> list[list[int]]:
        contours, _ = cv2.findContours(
            crop.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE
        )
        coarse = (cv2.approxPolyDP(x, max(crop.shape) / 100, True) for x in contours)
        return [(x + box[:2].astype(int)).ravel().tolist() for x in coarse if len(x) > 2]

    return list(map(of, boxes, crops))


def _polygons(corners: np.ndarray | None) -> _Outlines:
    return [] if corners is None else corners.reshape(-1, 1, 8).round().astype(int).tolist()


def _marks(boxes: np.ndarray, keypoints: np.ndarray | None) -> _Outlines:
    """Each box, with a diamond on each point that it shows. The first point's is the largest."""
    marked = []
    for box, points in zip(boxes, () if keypoints is None else keypoints, strict=False):
        radii = np.full((len(points), 1, 1), max(np.ptp(box.reshape(2, 2), axis=0).max() / 40, 1))
        radii[0] *= 2
        diamonds = (points[:, None, :2] + radii * _DIAMOND)[points[:, 2] >= 0.5]
        polygons = np.vstack([box[[0, 1, 2, 1, 2, 3, 0, 3]], diamonds.reshape(-1, 8)])
        marked.append(polygons.round().astype(int).tolist())
    return marked
