import numpy as np
import pytest

from evaluators.detection import DetectionEvaluator, box_overlaps
from evaluators.review.class_masks import MaskReview
from evaluators.review.objects import ObjectReview
from evaluators.review.whole_images import ClassReview, TextReview
from input_pipelines.example import Example, Objects
from input_pipelines.predictions import Classification, Detections, Segmentation, Text

IMAGE = np.zeros((100, 100, 3), np.uint8)
A, B, FAR = [0, 0, 20, 20], [50, 50, 80, 80], [0, 70, 10, 99]


def found(*rows):
    boxes, scores, labels = zip(*rows, strict=True)
    return Detections(np.array(boxes, float), np.array(scores), np.array(labels))


def reviewed(*pairs):
    review = ObjectReview("ab", 0.5, lambda x, y: box_overlaps(x.objects, y), "ap")
    for objects, prediction in pairs:
        review.add(Example("", IMAGE, objects), prediction)
    return review.finish()


@pytest.mark.parametrize(
    ("second", "kind", "suspect"),
    [
        ([], "missed", "label on nothing"),
        ([(FAR, 0.95, 0), (B, 0.8, 0)], "false", "missing object"),
        ([(B, 0.9, 1)], "wrong class", "wrong class"),
        ([([50, 50, 80, 60], 0.9, 0)], "loose", "misplaced"),
        ([(A, 0.85, 0), (B, 0.8, 0)], "duplicate", None),
    ],
)
def test_each_kind_of_error_is_named_and_alone_has_a_cost(second, kind, suspect):
    prediction = found(*sorted([(A, 0.9, 0), *second], key=lambda row: -row[1]))
    result = reviewed((Objects.of([A, B], [0, 0]), prediction))
    [image] = result.images
    assert image.errors == [(kind, "a")]
    sound = [(Objects.of([A, B], [0, 0]), found((A, 0.9, 0), (B, 0.9, 0)))] * 20
    image = reviewed((Objects.of([A, B], [0, 0]), prediction), *sound).images[0]
    assert (image.suspect and image.suspect.kind) == suspect
    costs = {name: cost["ap50"] for name, cost in result.costs.items() if cost["ap50"]}
    assert costs == {kind: pytest.approx(1 - result.scores["ap50"])}


def random_images(seed, noise=3):
    rng = np.random.default_rng(seed)
    for _ in range(20):
        corners = rng.uniform(0, 70, (5, 2))
        boxes, labels = np.hstack([corners, corners + 25]), rng.integers(2, size=5)
        guesses = np.tile(boxes, (2, 1)) + rng.normal(0, noise, (10, 4))
        guesses[:, 2:] = np.maximum(guesses[:, 2:], guesses[:, :2] + 1)
        scores, crowd = -np.sort(-rng.random(10).round(2)), rng.random(5) < 0.1
        yield (
            Objects.of(boxes, labels, crowd=crowd),
            Detections(guesses, scores, np.tile(labels, 2)),
        )


def test_a_weak_model_and_a_habit_accuse_no_label():
    assert not any(image.suspect for image in reviewed(*random_images(0, noise=7)).images)
    # Its AP is perfect, and yet it always boxes the second object too short.
    habit = (Objects.of([A, B], [0, 0]), found((A, 0.9, 0), ([50, 50, 80, 68], 0.9, 0)))
    assert not any(image.suspect for image in reviewed(*[habit] * 20).images)


def scored(pairs):
    evaluator = DetectionEvaluator("ab")
    for index, pair in enumerate(pairs):
        evaluator.add(index, *pair)
    return evaluator.compute()


@pytest.mark.parametrize("seed", range(3))
def test_the_reviews_ap_is_the_evaluators(seed):
    pairs = list(random_images(seed))
    assert reviewed(*pairs).scores["ap"] == pytest.approx(scored(pairs)["ap"], abs=1e-6)


def test_the_threshold_has_the_best_f1():
    rows = (A, 0.9, 0), (FAR, 0.7, 0), (B, 0.6, 0), (FAR, 0.2, 1), (FAR, 0.2, 0)
    scores = scored([(Objects.of([A, B], [0, 0]), found(*rows))])
    point = [scores[name] for name in ("threshold", "precision", "recall", "f1")]
    assert point == pytest.approx([0.4, 2 / 3, 1, 0.8])


def test_masks_tell_borders_from_whole_regions():
    truth = np.zeros((100, 100), np.uint8)
    truth[10:40, 10:40], truth[60:90, 10:40] = 1, 2
    mask = np.zeros_like(truth)
    mask[10:40, 11:41], mask[60:90, 10:40], mask[50:90, 55:95] = 1, 1, 2
    review = MaskReview(["background", "a", "b"], 0)
    review.add(Example("", IMAGE, mask=truth), Segmentation(mask, []))
    result = review.finish()
    assert result.images[0].errors == [("false", "b"), ("loose", "a"), ("wrong class", "b")]
    assert result.confusion["b", "a"] == 900
    assert result.costs["missed"]["miou"] == 0 < result.costs["loose"]["miou"]
    for _ in range(10):
        review.add(Example("", IMAGE, mask=truth), Segmentation(truth, []))
    assert review.finish().images[0].suspect[1:] == ("missing object", "b", [55, 50, 95, 90])


def test_classes_and_texts():
    classes, texts = ClassReview("ab"), TextReview()
    for label in (0, 0, 0, 1):
        classes.add(Example("", IMAGE, label=label), Classification(0, "a", 0.9, np.r_[0.9, 0.1]))
    for true, read in (("cat", "cat"), ("cat", "cut"), ("cat", "ca"), ("cat", "cats")):
        texts.add(Example("", IMAGE, text=true), Text(read, 0.9, [], np.zeros(0)))
    assert [x.suspect and x.suspect.name for x in classes.finish().images] == [
        None,
        None,
        None,
        "b",
    ]
    errors = [image.errors for image in texts.finish().images]
    assert errors == [[], [("wrong class", "a")], [("missed", "t")], [("false", "s")]]
    assert texts.finish().costs["missed"] == {"sequence_accuracy": 0.25}
