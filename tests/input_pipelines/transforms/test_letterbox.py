import numpy as np
import pytest

from input_pipelines.example import Example, Objects
from input_pipelines.transforms.letterbox import with_bars


@pytest.mark.parametrize("seed", range(8))
def test_boxes_move_with_their_pixels(seed):
    image = np.full((40, 60, 3), 9, np.uint8)
    image[10:40, 0:20] = 200
    example = Example("", image, Objects.of([[-3, 10, 20, 44]], [0]))
    barred = with_bars(example, np.random.default_rng(seed), chance=1)
    rows, columns = np.nonzero(barred.image[..., 0] == 200)
    assert barred.image.size > image.size
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert barred.objects.boxes.tolist() == [expected]


def test_without_bars_no_random_number_is_drawn():
    """Stored runs must resume on the same samples."""
    rng, example = np.random.default_rng(0), Example("", np.zeros((4, 4, 3), np.uint8))
    assert with_bars(example, rng, chance=0) is example
    assert rng.random() == np.random.default_rng(0).random()
