"""Scoring a set of COCO's size, against pycocotools."""

import contextlib
import io

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.speed import rounds
from evaluators.detection import DetectionEvaluator
from input_pipelines.example import Objects
from input_pipelines.predictions import Detections

IMAGES, DETECTIONS, CLASSES = 5000, 100, 80
_STATS = {"ap": 0, "ap50": 1, "ap75": 2, "ap_small": 3, "ap_medium": 4, "ap_large": 5, "ar": 8}
Image = tuple[Objects, Detections]


def random_image(rng: np.random.Generator) -> Image:
    """As in COCO, about seven objects of three classes. Most detections lie near one of them."""

    def boxes(count: int) -> np.ndarray:
        corners = rng.uniform(0, 400, (count, 2))
        return np.hstack([corners, corners + np.exp(rng.uniform(2, 5.5, (count, 2)))])

    count = rng.geometric(1 / 7.3)
    true, labels = boxes(count), rng.choice(rng.integers(CLASSES, size=4), count)
    nearest, error = rng.integers(count, size=DETECTIONS), rng.uniform(0.01, 0.5, DETECTIONS)
    sides = np.tile(true[nearest, 2:] - true[nearest, :2], 2)
    found = true[nearest] + sides * error[:, None] * rng.uniform(-1, 1, (DETECTIONS, 4))
    stray = rng.random(DETECTIONS) < 0.4
    found = np.where(stray[:, None], boxes(DETECTIONS), found)
    classes = np.where(stray, rng.integers(CLASSES, size=DETECTIONS), labels[nearest])
    scores = rng.random(DETECTIONS) ** (1 + 20 * error + 20 * stray)
    crowd = (rng.random(count) < 0.01).tolist()
    return Objects.of(true, labels, crowd=crowd), Detections(found, scores, classes)


def ours(images: list[Image]) -> list[float]:
    """This also computes Pascal VOC's scores."""
    evaluator = DetectionEvaluator([str(label) for label in range(CLASSES)])
    for index, (truth, found) in enumerate(images):
        evaluator.add(index, truth, found)
    scores = evaluator.compute()
    return [scores[key] for key in _STATS]


def as_coco(images: list[Image]) -> tuple[COCO, COCO]:
    def xywh(boxes: np.ndarray) -> list[list[float]]:
        return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()

    true, found = [], []
    for number, (x, y) in enumerate(images):
        for box, label, area, crowd in zip(xywh(x.boxes), x.labels, x.areas, x.crowd, strict=True):
            row = {"bbox": box, "category_id": int(label), "area": area, "iscrowd": int(crowd)}
            true.append(row | {"image_id": number})
        for box, label, score in zip(xywh(y.boxes), y.labels, y.scores, strict=True):
            found.append(
                {"bbox": box, "category_id": int(label), "score": score, "image_id": number}
            )
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": number} for number in range(len(images))],
        "categories": [{"id": label} for label in range(CLASSES)],
        "annotations": [row | {"id": number} for number, row in enumerate(true, start=1)],
    }
    truth.createIndex()
    return truth, truth.loadRes(found)


def theirs(truth: COCO, found: COCO) -> list[float]:
    scorer = COCOeval(truth, found, "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return scorer.stats[list(_STATS.values())].tolist()


def run() -> None:
    rng, scores = np.random.default_rng(0), []
    images = [random_image(rng) for _ in range(IMAGES)]
    with contextlib.redirect_stdout(io.StringIO()):
        sets = as_coco(images)
        sides = (lambda: scores.append(ours(images)), lambda: scores.append(theirs(*sets)))
        quick, slow = rounds.in_turns(*map(rounds.timed, sides), rounds=3, warm_up=0)
    note = f"AP {scores[0][0]:.3f}; the scores differ by {np.ptp(scores, 0).max():.0e}"
    name = f"Scoring {IMAGES:,} images x {DETECTIONS} detections, against pycocotools"
    rounds.compare(name, IMAGES, quick, slow, note)
