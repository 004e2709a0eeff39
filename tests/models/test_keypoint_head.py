import jax
import numpy as np

from models.centernet.boxes import Peaks, mirror_boxes
from models.centernet.distance_network import DistanceOutputs
from models.keypoint_head import heatmaps
from models.keypoint_head.network import KeypointOutputs, regions_of

BOXES, SIZE = np.array([[[10.0, 20, 90, 50]]]), 32
POINTS = np.array([[[[21.3, 27.9, 2], [80.6, 44.2, 1], [0, 0, 0]]]])


def peaked_at(points, boxes):
    regions = np.array(regions_of(boxes))[0, 0]
    x, y = (np.linspace(regions[k], regions[k + 2], 2 * SIZE + 1)[1::2] for k in (0, 1))
    across, down = ((c - points[..., k, None]) / (c[1] - c[0]) for k, c in enumerate((x, y)))
    logits = -(down[..., :, None] ** 2 + across[..., None, :] ** 2) / 2 / 0.9**2
    detector = DistanceOutputs(None, [], Peaks(boxes, np.ones((1, 1)), np.zeros((1, 1), int)))
    return KeypointOutputs(detector, boxes, logits, np.where(points[..., 2] > 0, 20.0, -20.0))


def test_the_targets_own_heatmaps_have_no_loss_and_decode_between_the_cells():
    outputs, crowd = peaked_at(POINTS, BOXES), np.zeros((1, 1), bool)
    assert max(jax.jit(heatmaps.losses)(outputs, BOXES, crowd, POINTS).values()) < 1e-4
    found = jax.jit(heatmaps.decode)(outputs)["keypoints"][0, 0]
    np.testing.assert_allclose(found[:2, :2], POINTS[0, 0, :2, :2], atol=0.05)
    assert found[:, 2].round().tolist() == [1, 1, 0]
    swapped = jax.jit(heatmaps.losses)(outputs, BOXES, crowd, POINTS[:, :, [1, 0, 2]])
    assert swapped["keypoints"] > 10


def test_the_flip_test_swaps_the_sides_back():
    seen = POINTS[:, :, [1, 0, 2]] * (-1, 1, 1) + (100, 0, 0)
    outputs, mirrored = (
        peaked_at(POINTS, BOXES),
        peaked_at(seen, np.array(mirror_boxes(BOXES, 100))),
    )
    both = heatmaps.with_mirror(outputs, mirrored, (1, 0, 2))
    np.testing.assert_allclose(both.heatmaps[:, :, :2], outputs.heatmaps[:, :, :2], atol=1e-2)


def test_two_boxes_that_lead_to_the_same_points_are_one_object():
    taller, beside = np.add(BOXES, (0, 0, 0, 60)), np.add(POINTS, (0, 15, 0))
    parts = [peaked_at(POINTS, BOXES), peaked_at(POINTS, taller), peaked_at(beside, taller)]
    outputs = jax.tree.map(lambda *x: np.concatenate(x, 1), *parts)
    peaks = outputs.detector.peaks._replace(scores=np.array([[0.5, 0.9, 0.4]]))
    found = heatmaps.decode(outputs._replace(detector=outputs.detector._replace(peaks=peaks)))
    assert (found["scores"][0] > 0).tolist() == [False, True, True]
