"""The scores of keypoints and rotated boxes."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from evaluators.keypoints import COCO_SIGMAS, KeypointEvaluator
from evaluators.rotated import RotatedEvaluator
from input_pipelines import rotated_boxes
from input_pipelines.example import Objects
from input_pipelines.predictions import Keypoints, RotatedBoxes
from trainers.inference import nms


def people(rng):
    """With crowds, people without a labelled point, and more guesses than COCO counts."""
    count = rng.integers(1, 6)
    corner, sides = rng.uniform(0, 200, (count, 1, 2)), rng.uniform(30, 160, (count, 1, 2))
    places = corner + sides * rng.random((count, 17, 2))
    visibility = rng.integers(3, size=(count, 17, 1)) * (rng.random((count, 1, 1)) > 0.2)
    boxes = np.concatenate([corner, corner + sides], -1)[:, 0]
    keypoints = np.concatenate([places * (visibility > 0), visibility], -1)
    areas, crowd = 0.6 * sides.prod(-1)[:, 0], rng.random(count) < 0.15
    truth = Objects.of(boxes, [0] * count, areas, crowd, keypoints=keypoints)
    picks = rng.integers(count, size=rng.integers(1, 26))
    noise = rng.normal(0, rng.uniform(1, 12, (len(picks), 1, 1)), (len(picks), 17, 2))
    guesses = np.pad(places[picks] + noise, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    return truth, Keypoints(boxes[picks], rng.random(len(picks)), 0 * picks, keypoints=guesses)


def test_keypoint_ap_equals_pycocotools():
    rng, truths, results = np.random.default_rng(0), [], []
    ours = KeypointEvaluator(["a"], 20, list(COCO_SIGMAS), list(COCO_SIGMAS.values()))
    for index in range(40):
        truth, found = people(rng)
        ours.add(index, truth, found)
        about = {"image_id": index, "category_id": 1}
        for (x0, y0, x1, y1), area, crowd, points in zip(
            truth.boxes, truth.areas, truth.crowd, truth.keypoints, strict=True
        ):
            own = {"id": len(truths) + 1, "bbox": [x0, y0, x1 - x0, y1 - y0], "area": area}
            own |= {"iscrowd": int(crowd), "num_keypoints": np.count_nonzero(points[:, 2])}
            truths.append(about | own | {"keypoints": points.ravel().tolist()})
        results += [
            about | {"keypoints": x.keypoints.ravel().tolist(), "score": x.score} for x in found
        ]
    coco = COCO()
    coco.dataset = {"info": {}, "images": [{"id": x} for x in range(40)], "annotations": truths}
    coco.dataset["categories"] = [{"id": 1}]
    coco.createIndex()
    theirs = COCOeval(coco, coco.loadRes(results), "keypoints")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    scores = ours.compute()
    keys = ("ap", "ap50", "ap75", "ap_medium", "ap_large", "ar")
    np.testing.assert_allclose([scores[f"keypoint_{x}"] for x in keys], theirs.stats[:6], atol=1e-9)
    assert 0.1 < scores["keypoint_ap"] < 0.9


def test_a_points_error_counts_swaps_and_not_unlabelled_points():
    boxes, points = [[0, 0, 50, 20]], [[[5, 10, 2], [45, 10, 2], [0, 0, 0]]]
    swapped = np.array([[[45, 10, 1], [9, 10, 1], [30, 5, 1.0]]])
    evaluator = KeypointEvaluator(["a"], 20, "pqr", [0.05] * 3)
    found = Keypoints(np.array(boxes), np.ones(1), np.zeros(1, int), keypoints=swapped)
    evaluator.add(0, Objects.of(boxes, [0], keypoints=points), found)
    errors = {key: x for key, x in evaluator.compute().items() if "error" in key}
    assert errors == {"point_error": 38, "point_error/p": 40, "point_error/q": 36}


def turned(rectangles, scores):
    corners = rotated_boxes.corners_of(np.array(rectangles, float))
    labels = np.zeros(len(scores), int)
    return RotatedBoxes(rotated_boxes.bounds(corners), np.array(scores), labels, corners=corners)


@pytest.mark.parametrize(
    ("true", "guess", "ap", "degrees"),
    [
        ((9, 9, 40, 10, 3.1), (9, 9, 10, 40, 3.1 + np.pi / 2), 1, 0),
        ((9, 9, 20, 20, 0), (9, 9, 20.01, 20, np.pi / 4), 0.5, 45),  # An IoU of the root of a half.
        ((9, 9, 40, 10, np.pi / 4), (9, 9, 40, 10, -np.pi / 4), 0, None),  # Equal upright boxes.
    ],
)
def test_rotated_ap_goes_by_the_polygons(true, guess, ap, degrees):
    label, evaluator = turned([true], [1]), RotatedEvaluator(["a"], 100)
    evaluator.add(0, Objects.of(label.boxes, [0], corners=label.corners), turned([guess], [0.9]))
    evaluator.add(1, Objects.of(), turned([guess], [0.9]).select(slice(0)))
    scores = evaluator.compute()
    assert scores["rotated_ap"] == pytest.approx(ap)
    assert scores.get("angle_error/a") == pytest.approx(degrees, abs=1e-3)


def test_nms_keeps_neighbours_whose_upright_boxes_overlap():
    boxes = [(30, 26, 50, 5, 0.8), (25, 33, 50, 5, 0.8), (30, 26.5, 50, 5, 0.8)]
    assert nms.nms(turned(boxes, [0.9, 0.8, 0.7]), 0.4).scores.tolist() == [0.9, 0.8]
