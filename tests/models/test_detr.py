import json
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from models.backbones.resnet import ResNet
from models.boxes import generalised_iou
from models.detr.loss import SetLoss
from models.detr.matching import match
from models.detr.network import DETR, QueryOutputs, decode
from models.detr.prototypes import ClassPrototypes
from models.detr.transformer import TransformerShape
from models.errors import ModelError
from models.pretrained import detr
from trainers.state import Weights

# From transformers 5.27's `DetrForObjectDetection` on `padded_batch()`: every 25th query's box, and
# its logits for no-object, person, dog and toothbrush.
TRANSFORMERS = json.loads(Path(__file__).with_name("detr_outputs.json").read_text())


def padded_batch():
    image = (127.5 + 127 * np.sin(np.arange(2 * 128 * 160 * 3) ** 1.1 / 50)).astype(np.uint8)
    return image.reshape(2, 128, 160, 3), np.array([[160, 128], [100, 90]], np.float32)


def test_outputs_equal_transformers_on_a_padded_batch():
    try:
        tensors = detr.adapted(detr.RESNET50.load(), ["person", "dog", "toothbrush"], 100)
    except ModelError:
        pytest.skip("the model hub is out of reach")
    stats = {name: x for name, x in tensors.items() if name.endswith(("mean", "var"))}
    weights = Weights({name: x for name, x in tensors.items() if name not in stats}, stats)
    found = jax.jit(DETR(ResNet("resnet50"), 3).apply)(weights.variables(), *padded_batch())
    np.testing.assert_allclose(found.logits[:, -1, ::25], TRANSFORMERS["logits"], atol=2e-3)
    np.testing.assert_allclose(found.boxes[:, -1, ::25], TRANSFORMERS["boxes"], atol=2e-4)


def test_what_lies_in_the_padding_changes_nothing():
    model = DETR(ResNet(width=2), 2, TransformerShape(8, 2, 8, 1, 1, 3))
    image, extent = padded_batch()
    run = jax.jit(lambda x: model.init_with_output(jax.random.key(0), x, extent)[0].boxes)
    blanked = image.copy()
    blanked[:, 90:] = blanked[:, :, 100:] = 0
    changed = np.abs(run(image) - run(blanked)).max((1, 2, 3))
    assert changed[0] > 0 == changed[1]


def test_classes_take_cocos_rows_by_name_and_queries_can_grow():
    head = np.arange(92, dtype=np.float32)
    queries = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32)
    given = {"class_head/kernel": head[None], "class_head/bias": head, "decoder/queries": queries}
    found = detr.adapted(given, ["Traffic_Light", "kangaroo", "sofa"], 130)
    mean = np.mean(list(detr.COCO_IDS.values()))
    assert len(detr.COCO_IDS) == 80
    np.testing.assert_allclose(found["class_head/kernel"], [[91, 10, mean, 63]])
    np.testing.assert_allclose(found["class_head/bias"], [91, 10, mean + 4, 63])
    np.testing.assert_array_equal(found["decoder/queries"][:100], queries)
    assert len(np.unique(found["decoder/queries"], axis=0)) == 130


@pytest.mark.parametrize(("slots", "queries"), [(8, 20), (12, 12)])
def test_matching_equals_scipys(slots, queries):
    rng = np.random.default_rng(0)
    costs = rng.normal(size=(30, slots, queries)).astype(np.float32)
    costs += 3 * rng.normal(size=(30, 1, queries))  # So that the objects compete for queries.
    real = rng.random((30, slots)) < np.linspace(0, 1, 30)[:, None]
    for cost, used, found in zip(costs, real, jax.jit(jax.vmap(match))(costs, real), strict=True):
        rows, columns = linear_sum_assignment(cost[used])
        assert np.argwhere(found).tolist() == np.c_[np.flatnonzero(used)[rows], columns].tolist()


def test_matching_ends_without_finite_costs_or_enough_queries():
    assert jax.jit(match)(np.full((4, 3), np.nan, np.float32), np.ones(4, bool)).sum() == 3


def test_generalised_iou():
    others = np.array([[0, 0, 2, 2], [1, 1, 3, 3], [4, 0, 6, 2]], np.float32)
    np.testing.assert_allclose(generalised_iou(others[0], others), [1, 1 / 7 - 2 / 9, -1 / 3], 1e-5)


def three_queries():
    """Two equal layers on an image of 200x100, with probabilities of no-object and two classes."""
    probabilities = [[0.8, 0.1, 0.1], [0.2, 0.1, 0.7], [0.5, 0.4, 0.1]]
    boxes = [[0.8, 0.8, 0.2, 0.2], [0.25, 0.25, 0.3, 0.3], [0.5, 0.1, 0.1, 0.1]]
    layers = (np.tile(x, (1, 2, 1, 1)) for x in (np.log(probabilities), boxes))
    return QueryOutputs(*layers, np.array([[200.0, 100.0]]))


@pytest.mark.parametrize("crowd", [False, True])
def test_the_loss_of_a_worked_example(crowd):
    boxes = np.array([[[20, 10, 100, 40], np.array([120, 60, 200, 100]) * crowd]], np.float32)
    terms = SetLoss()(three_queries(), boxes, np.array([[1, 0]]), np.array([[False, crowd]]))
    weights = np.array([0.1 * (not crowd), 1, 0.1])
    entropy = -np.average(np.log([0.8, 0.7, 0.5]), weights=weights)
    expected = {"class": entropy, "l1": 5 * 0.15, "giou": 2 * 0.25}
    assert terms == pytest.approx(expected | {"auxiliary": sum(expected.values())}, rel=1e-4)


def test_iou_targets_share_a_loose_box_with_no_object():
    truth = np.array([[[20, 10, 100, 40]]], np.float32), np.array([[1]]), np.array([[False]])
    plain, soft = (SetLoss(iou_targets=x)(three_queries(), *truth)["class"] for x in (False, True))
    assert soft - plain == pytest.approx(0.25 * np.log(0.7 / 0.2) / 1.2, rel=1e-4)


def test_decoding_gives_the_best_queries_in_pixels():
    boxes, scores, labels = decode(jax.tree.map(jax.numpy.asarray, three_queries()), 2)
    np.testing.assert_allclose(boxes[0], [[20, 10, 80, 40], [90, 5, 110, 15]], 1e-5)
    np.testing.assert_allclose(scores[0], [0.7, 0.4], 1e-5)
    assert labels.tolist() == [[1, 0]]


def test_a_box_unlike_its_class_loses_its_score():
    rng = np.random.default_rng(0)
    usual, other = np.eye(8)[:2]
    boxes, sure = np.tile(np.float32([0, 0, 2, 2]), (16, 1, 1)), np.ones((16, 1, 1), np.float32)

    def features(look):
        return (look + rng.normal(0, 0.1, (16, 2, 2, 8))).astype(np.float32)

    module = ClassPrototypes()
    state = module.init(jax.random.key(0), features(usual), boxes, sure)
    assert not module.apply(state, features(other), boxes, sure).any()  # Nothing is known yet.
    for _ in range(6):
        _, state = module.apply(state, features(usual), boxes, sure, mutable="batch_stats")

    def scores(look):
        typicality = module.apply(state, features(look), boxes, sure)
        logits = np.tile(np.float32([0, 9]), (16, 1, 1, 1))
        outputs = QueryOutputs(logits, np.full((16, 1, 1, 4), 0.5), np.ones((16, 2)), typicality)
        return decode(outputs, 1)[1]

    assert scores(usual).min() > 0.9
    assert scores(other).max() < 0.01
