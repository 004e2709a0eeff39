import jax
import numpy as np
import pytest

from models.mask_head.loss import mask_targets
from models.mask_head.regions import roi_align, sample_boxes


@pytest.mark.parametrize("region", [(3, 2, 7, 10), (4, 4, 20, 20)])
def test_roi_align_reads_each_bins_centre(region):
    coordinates = np.indices((24, 30), np.float32)[::-1].transpose(1, 2, 0) + 0.5
    found = roi_align(coordinates, np.array([region], np.float32), 8)[0]
    x, y = (region[a] + (np.arange(8) + 0.5) / 8 * (region[a + 2] - region[a]) for a in (0, 1))
    np.testing.assert_allclose(found, np.stack(np.meshgrid(x, y), -1), atol=1e-4)


def test_training_boxes_cover_the_objects_alike_and_leave_out_crowds():
    boxes = np.array([[0, 0, 10, 10], [0, 0, 0, 0], [50, 0, 60, 10], [100, 0, 110, 10]], np.float32)
    crowd = np.array([False, False, True, False])
    found = jax.jit(sample_boxes, static_argnums=3)(boxes, crowd, jax.random.key(0), 4)
    np.testing.assert_allclose(np.sort(found[:, 0]), [0, 0, 100, 100], atol=2)
    assert len(np.unique(found[:, 0])) == 4


def test_a_target_is_the_best_overlapped_objects_mask_over_the_widened_box():
    boxes = np.array([[0, 0, 20, 20], [30, 10, 50, 30]], np.float32)
    frames = np.array([[0, 0, 20, 20], [30, 10, 70, 30]], np.float32)  # The canvas cut this one.
    masks = np.zeros((2, 40, 40), np.uint8)
    masks[1, :20, :10] = 255  # x from 30 to 40, and y from 10 to 20.
    found = np.array([boxes[1], [60, 60, 80, 80]], np.float32)
    targets, used = mask_targets(found, boxes, np.zeros(2, bool), frames, masks, size=24)
    expected = np.zeros((24, 24), bool)
    expected[2:12, 2:12] = True
    assert used.tolist() == [True, False]
    np.testing.assert_array_equal(targets[0] > 0.5, expected)
