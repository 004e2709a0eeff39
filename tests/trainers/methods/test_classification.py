import numpy as np
import pytest

import foveal
from evaluators.classification import ClassificationEvaluator
from tests.support import folders


def test_scores_come_from_the_confusion_matrix():
    evaluator = ClassificationEvaluator(["a", "b", "c"])
    for truth, label in [(0, 0), (0, 0), (0, 1), (1, 1), (None, 2)]:
        evaluator.add(0, truth, foveal.Classification(label, "", 1, None))
    scores = evaluator.compute()
    assert (scores["accuracy"], scores["balanced_accuracy"]) == pytest.approx((3 / 4, 5 / 6))
    assert (scores["precision/b"], scores["recall/b"]) == (0.5, 1)
    assert "f1/c" not in scores


def test_predictions_name_a_class_unless_they_are_unsure(tiny_run, tmp_path):
    folders.save_image(file := tmp_path / "a.png", folders.some_scenes(1)[0].image)
    [entry] = foveal.predict(tiny_run("classification"), file, tmp_path / "out")
    predictor = foveal.load(tiny_run("classification"))
    result = predictor(file)
    assert entry["class"] == result.name == predictor.classes[np.argmax(result.probabilities)]
    assert result.probabilities.sum() == pytest.approx(1)
    assert predictor(file, threshold=1).name is None
