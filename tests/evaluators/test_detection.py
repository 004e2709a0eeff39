import collections
import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from evaluators.detection import DetectionEvaluator
from input_pipelines.example import Objects
from input_pipelines.formats.objects import coco
from input_pipelines.predictions import Detections
from trainers.inference.nms import nms, soft_nms


def test_scores_equal_pycocotools_on_the_files(real_data):
    dataset = coco.read(real_data / "coco_mini")
    file = real_data / "coco_mini/annotations/instances_val2017.json"
    rng, results, by_image = np.random.default_rng(0), [], collections.defaultdict(list)
    for item in json.loads(file.read_text())["annotations"] * 2:
        x, y, w, h = item["bbox"] + rng.normal(0, 0.08, 4) * np.tile(item["bbox"][2:], 2)
        score, label = (
            round(rng.random(), 2),
            [c.id for c in dataset.classes].index(item["category_id"]),
        )
        ids = {key: item[key] for key in ("image_id", "category_id")}
        results.append(ids | {"bbox": [x, y, w, h], "score": score})
        by_image[item["image_id"]].append([x, y, x + w, y + h, score, label])

    halves = [DetectionEvaluator([c.name for c in dataset.classes]) for _ in range(2)]
    for index, record in enumerate(dataset.split("val")):
        rows = np.array(by_image[record.image_id]).reshape(-1, 6)
        found = Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(int))
        halves[index % 2].add(index, record.objects, found)
    halves[0].merge(halves[1])
    scores = halves[0].compute()

    truth = COCO(str(file))
    official = COCOeval(truth, truth.loadRes(results), "bbox")
    official.evaluate()
    official.accumulate()
    official.summarize()
    keys = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large", "ar")
    assert 0.1 < scores["ap"] < 0.9
    np.testing.assert_allclose(
        [scores[key] for key in keys], official.stats[[0, 1, 2, 3, 4, 5, 8]], 1e-12
    )


def test_voc_rules_by_hand():
    a, b, hard, elsewhere = ([x, 0, x + 10, 10] for x in (0, 20, 40, 60))
    evaluator = DetectionEvaluator(["thing", "absent"])
    # In order: a hit, ignored, a duplicate, a false alarm, a hit.
    found = Detections(
        np.array([a, hard, a, elsewhere, b], float), np.arange(9, 4, -1) / 10, np.zeros(5, int)
    )
    evaluator.add(0, Objects.of([a, b, hard], [0, 0, 0], difficult=[False, False, True]), found)
    scores = evaluator.compute()
    assert scores["voc_ap"] == scores["voc_ap/thing"] == pytest.approx((1 + 0.5) / 2)
    assert scores["voc07_ap"] == pytest.approx((6 * 1 + 5 * 0.5) / 11)
    assert scores["ap50"] == pytest.approx((51 * 1 + 50 * 0.5) / 101)
    assert not any("absent" in key for key in scores)


def test_finding_nothing_scores_zero():
    evaluator = DetectionEvaluator(["thing"])
    evaluator.add(
        0,
        Objects.of([[0, 0, 5, 5]], [0]),
        Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int)),
    )
    assert evaluator.compute()["ap50"] == evaluator.compute()["voc_ap"] == 0


@pytest.mark.reference
def test_soft_nms(reference):
    r = reference("centernet")
    rows = r["snms_in"]
    kept = soft_nms(Detections(rows[:, :4], rows[:, 4], np.zeros(len(rows), int)))
    np.testing.assert_allclose(
        np.column_stack([kept.boxes, kept.scores]), r["snms_out"], 1e-4, 1e-4
    )


def test_plain_nms_works_within_classes():
    boxes = np.array([[0, 0, 10, 10], [1, 0, 11, 10], [1, 0, 11, 10], [6, 0, 16, 10]], float)
    kept = nms(Detections(boxes, np.array([0.8, 0.9, 0.7, 0.6]), np.array([0, 0, 1, 0])))
    assert kept.scores.tolist() == [0.9, 0.7, 0.6]
