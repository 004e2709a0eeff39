import jax
import numpy as np
import pytest

from input_pipelines import rotated_boxes as on_host
from models import rotated_boxes
from models.centernet import distances, rotated
from models.centernet.distances import BoxMaps


def rectangles(count=120):
    """With upright ones, squares, and sides that coincide."""
    rng = np.random.default_rng(0)
    found = np.c_[
        rng.uniform(0, 30, (count, 2)), rng.uniform(2, 40, (count, 2)), rng.uniform(-7, 7, count)
    ]
    found[:40, 4], found[30:60], found[100:, 3] = 0, found[30:60].round(), found[100:, 2]
    return found


def test_iou_is_the_exact_polygon_overlap_and_has_a_gradient():
    boxes = rectangles()
    corners = on_host.corners_of(boxes)
    np.testing.assert_allclose(rotated_boxes.corners(boxes), corners, atol=1e-4)
    found = jax.jit(rotated_boxes.iou)(boxes[:, None], boxes[None])
    np.testing.assert_allclose(found, on_host.iou(corners, corners), atol=1e-4)
    gradient = jax.jit(jax.grad(lambda x: rotated_boxes.iou(x[:, None], boxes[None]).sum()))(boxes)
    assert np.abs(gradient).max() < 100


def test_a_code_depends_only_on_the_pixels_that_a_rectangle_covers():
    boxes = rectangles()
    turned = boxes[:, [0, 1, 3, 2, 4]] + (0, 0, 0, 0, np.pi / 2)
    np.testing.assert_allclose(rotated.encode(boxes), rotated.encode(turned), atol=1e-4)
    assert rotated_boxes.iou(rotated.rectangles_of(rotated.encode(boxes)), boxes).min() > 0.9999


@pytest.mark.parametrize("height", [8, 19.9, 20])
def test_the_loss_has_no_jump_as_a_label_turns(height):
    codes = np.broadcast_to(rotated.encode(np.array([18.0, 18, 22, 12, 0.3])), (1, 8, 8, 7))
    maps = BoxMaps(jax.numpy.zeros((1, 8, 8, 1)), codes, jax.numpy.zeros((1, 8, 8)))

    def loss(angle):
        label = jax.numpy.array([[[18, 18, 20, height, angle]]])
        targets = rotated.make_targets(
            label, np.zeros((1, 1), int), np.zeros((1, 1), bool), (8, 8, 1), 4
        )
        terms = rotated.losses(maps, targets)
        return terms["overlap"] + terms["code"]

    values = jax.jit(jax.vmap(loss))(np.linspace(-np.pi, np.pi, 721))
    assert np.abs(np.diff(values)).max() < 0.03 < np.ptp(values) / 10


def test_perfect_maps_and_their_mirror_decode_to_the_labels():
    # Their upright boxes overlap by far more than NMS allows.
    labels = np.array([[[30.0, 26, 50, 5, 0.8], [25, 33, 50, 5, 0.8]]])
    mirrored = labels * (-1, 1, 1, 1, -1) + (64, 0, 0, 0, 0)

    def perfect(boxes):
        targets = rotated.make_targets(
            boxes, np.zeros((1, 2), int), np.zeros((1, 2), bool), (16, 16, 1), 4
        )
        return BoxMaps(
            10 * targets.heatmap - 8, rotated.encode(targets.boxes), np.full((1, 16, 16), 9.0)
        )

    maps = jax.jit(lambda a, b: rotated.with_mirror(perfect(a), perfect(b), 64))(labels, mirrored)
    codes, scores, _ = jax.jit(lambda x: distances.decode(x, 4, rotated.iou_of_codes, 0.4))(maps)
    assert (scores[0] > 0.5).tolist() == [True, True, False, False]
    ious = rotated_boxes.iou(rotated.rectangles_of(codes[0, :2, None]), labels)
    assert ious.max(0).min() > 0.999
