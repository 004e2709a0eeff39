"""CenterNet's head of side distances."""

import jax
import numpy as np
import pytest

from models.centernet import distances, refiner
from models.centernet.boxes import Peaks, fast_nms

BOXES = np.array([[[8.0, 40, 120, 56], [60, 4, 62, 120], [0, 0, 0, 0]]], np.float32)
LABELS, SHAPE = np.array([[0, 1, 0]]), (16, 16, 2)


def targets(crowd=(False,) * 3):
    return distances.make_targets(BOXES, LABELS, np.array([crowd]), SHAPE, 8)


def test_gaussians_follow_the_boxes_shapes_and_each_object_weighs_the_same():
    heat = np.asarray(targets().heatmap[0]) > 0.3
    wide, tall = (np.ptp(np.argwhere(heat[..., label]), axis=0) for label in (0, 1))
    assert (wide[0], tall[1]) == (0, 0)
    assert min(wide[1], tall[0]) >= 2
    assert targets().weights.sum() == pytest.approx(2)
    assert targets((True, False, False)).weights.sum() == pytest.approx(1)


def test_perfect_maps_give_back_each_box_once_even_a_thin_one():
    wanted = targets()
    maps = distances.BoxMaps(20 * wanted.heatmap - 10, wanted.boxes, np.full((1, 16, 16), 9, "f"))
    peaks = distances.decode(maps, 8)
    found = np.asarray(peaks.boxes)[peaks.scores > 0.5]
    np.testing.assert_allclose(sorted(found.tolist()), BOXES[0, :2], atol=1e-3)
    assert distances.losses(maps, wanted)["giou"] < 1e-4


def test_a_duplicate_goes_unless_it_is_of_another_class():
    boxes = np.array([[[0, 0, 10, 10], [1, 0, 11, 10], [1, 0, 11, 10]]], float)
    kept = fast_nms(Peaks(boxes, np.array([[0.8, 0.9, 0.7]]), np.array([[0, 0, 1]])))
    np.testing.assert_allclose(kept.scores, [[0.9, 0.7, 0]])


def test_the_refiner_trains_on_real_objects_alone():
    crowd = np.array([[True, False, False]])
    proposals = refiner.jittered_proposals(BOXES, crowd, jax.random.key(0))
    assert (proposals.targets == BOXES[0, 1]).all()
    assert np.std(proposals.boxes[0, :, 1]) > 1
    assert not refiner.jittered_proposals(0 * BOXES, crowd, jax.random.key(0)).mask.any()
