"""The review of class masks."""

import collections
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from evaluators.review import findings, grounds
from evaluators.review.findings import Findings, ImageFindings, Suspect
from input_pipelines.example import Example
from input_pipelines.predictions import Segmentation

_KINDS = (findings.LOOSE, findings.MISSED, findings.FALSE, findings.WRONG_CLASS)
_BORDER = 0.004  # A pixel this near to its predicted class, as a share of the diagonal, is loose.
_LEAST_SHARE = 0.002  # Of an image's pixels, for an error to be listed.
_SUSPECT_SHARE, _PICTURE_SIDE = 0.01, 384


class MaskReview:
    """Without a `background` class, no pixel is missed or false, and each is of a wrong class."""

    def __init__(self, names: Sequence[str], background: int | None) -> None:
        self._names, self._background = names, -1 if background is None else background
        # Pixels by the kind of error, with the right ones last, and by true and predicted class.
        self._counts = np.zeros((len(_KINDS) + 1, len(names), len(names)), np.int64)
        self._images: list[ImageFindings] = []

    def add(self, example: Example, prediction: Segmentation) -> None:
        truth, found, count = np.asarray(example.mask), prediction.mask, len(self._names)
        kinds, labelled = self._kinds(truth, found), truth < count
        cells = ((kinds * count + truth.astype(np.int32)) * count + found)[labelled]
        counts = np.bincount(cells, minlength=self._counts.size).reshape(self._counts.shape)
        self._counts += counts
        listed = zip(*np.nonzero(counts[:-1] >= _LEAST_SHARE * truth.size), strict=True)
        errors = {
            (_KINDS[kind], self._names[b if a == self._background else a]) for kind, a, b in listed
        }
        present = np.flatnonzero(counts.sum((0, 1)) + counts.sum((0, 2))).tolist()
        wrong = float(counts[:-1].sum() / max(labelled.sum(), 1))
        self._images.append(
            ImageFindings(
                wrong,
                {self._names[label] for label in present},
                sorted(errors),
                self._suspect(truth, found, labelled & (kinds > 0) & (kinds < len(_KINDS))),
                f"{wrong:.1%} of the pixels are wrong",
                masks=(_small_png(truth), _small_png(found)),
            )
        )

    def _kinds(self, truth: np.ndarray, found: np.ndarray) -> np.ndarray:
        """Each pixel's index into `_KINDS`, and one past them where it is right."""
        reach = max(1, round(_BORDER * np.hypot(*truth.shape)))
        kernel, wrong = np.ones((2 * reach + 1,) * 2, np.uint8), truth != found
        loose = np.zeros_like(wrong)
        for label in np.flatnonzero(np.bincount(found[wrong])):
            loose |= (found == label) & (cv2.dilate((truth == label).view(np.uint8), kernel) > 0)
        cases = [~wrong, loose, found == self._background, truth == self._background]
        return np.select(cases, [len(_KINDS), 0, 1, 2], 3).astype(np.int32)

    def _suspect(self, truth: np.ndarray, found: np.ndarray, wrong: np.ndarray) -> Suspect | None:
        """The largest area of disagreement, if it is large."""
        _, ids, stats, _ = cv2.connectedComponentsWithStats(wrong.view(np.uint8))
        if len(stats) < 2:
            return None
        largest = 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
        x, y, width, height, area = stats[largest].tolist()
        true, predicted = (int(np.bincount(x[ids == largest]).argmax()) for x in (truth, found))
        kind, label = findings.WRONG_CLASS, true
        if self._background in (true, predicted):
            kind = findings.NO_LABEL if true == self._background else findings.NO_OBJECT
            label = predicted if true == self._background else true
        box, share = [x, y, x + width, y + height], area / truth.size
        return (
            Suspect(share**0.5, kind, self._names[label], box) if share >= _SUSPECT_SHARE else None
        )

    def finish(self) -> Findings:
        total = self._counts.sum(0)
        base, costs = _mean_iou(total), {}
        for kind, counts in zip(_KINDS, self._counts, strict=False):
            mended = total - counts + np.diag(counts.sum(1))
            if self._background >= 0 or kind not in (findings.MISSED, findings.FALSE):
                costs[kind] = {"miou": _mean_iou(mended) - base}
        cells = zip(*np.nonzero(total), strict=True)
        confusion: Any = {(self._names[a], self._names[b]): int(total[a, b]) for a, b in cells}
        labels = [dict.fromkeys(image.classes, 1) for image in self._images]
        images = grounds.keep_grounded(self._images, labels, base, _SUSPECT_SHARE**0.5)
        return Findings(images, {"miou": base}, costs, collections.Counter(confusion))


def _mean_iou(confusion: np.ndarray) -> float:
    unions = confusion.sum(0) + confusion.sum(1) - confusion.diagonal()
    return (
        float(np.mean(confusion.diagonal()[unions > 0] / unions[unions > 0])) if unions.any() else 0
    )


def _small_png(mask: np.ndarray) -> bytes:
    scale = min(1, _PICTURE_SIDE / max(mask.shape))
    size = [max(1, round(side * scale)) for side in mask.shape[::-1]]
    small = cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return cv2.imencode(".png", small, (cv2.IMWRITE_PNG_COMPRESSION, 6))[1].tobytes()
