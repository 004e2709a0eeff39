import numpy as np
import pytest

from evaluators.segmentation import SegmentationEvaluator
from input_pipelines.predictions import Segmentation


@pytest.mark.reference
def test_counts_and_scores(reference):
    r = reference("segmentation")
    names = [str(label) for label in range(len(r["class_iou"]))]
    evaluator, other = SegmentationEvaluator(names), SegmentationEvaluator(names)
    for index, pair in enumerate(zip(r["metric_labels"], r["metric_pred"], strict=True)):
        (other if index else evaluator).add(index, pair[0], Segmentation(pair[1], names))
    evaluator.merge(other)
    counts, scores = evaluator.confusion, evaluator.compute()
    np.testing.assert_array_equal(counts.diagonal(), r["area_intersect"])
    np.testing.assert_array_equal(counts.sum(0), r["area_pred"])
    np.testing.assert_array_equal(counts.sum(1), r["area_label"])
    for score in ("iou", "precision", "recall"):
        np.testing.assert_allclose(
            [scores.get(f"{score}/{n}", 0) for n in names], r[f"class_{score}"], 1e-5
        )
    np.testing.assert_allclose(
        [scores["accuracy"], scores["kappa"]], [r["accuracy"], r["kappa"]], 1e-5
    )
    present = r["area_pred"] + r["area_label"] > 0
    assert scores["miou"] == pytest.approx(r["class_iou"][present].mean())
    assert r["miou"] < scores["miou"] < r["miou_v29"]


def test_counts_stay_exact_past_float32():
    evaluator = SegmentationEvaluator(["a", "b"])
    evaluator.confusion[0, 0] = 2**40
    evaluator.add(0, np.array([[0, 255]], np.uint8), Segmentation(np.array([[0, 1]], np.uint8), []))
    assert evaluator.confusion.tolist() == [[2**40 + 1, 0], [0, 0]]
    assert evaluator.compute()["miou"] == evaluator.compute()["dice/a"] == 1
    assert "kappa" not in evaluator.compute()
