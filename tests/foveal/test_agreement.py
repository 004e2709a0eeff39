import numpy as np
import pytest

from foveal.exporting.agreement import agreement

MASKS = np.random.default_rng(0).random((1, 1, 100, 100))


@pytest.mark.parametrize(
    ("cells", "error", "is_rounding"),
    [
        (10_000, 5e-4, True),
        (5, 2e-3, True),
        (50, 2e-3, False),
        (1, 0.05, False),
        (1, np.nan, False),
    ],
)
def test_only_rare_small_outliers_count_as_rounding(cells, error, is_rounding):
    found = MASKS.copy()
    found.flat[:cells] += error
    result = agreement(MASKS, found)
    assert result.is_rounding == is_rounding
    assert result.difference == pytest.approx(error, nan_ok=True)


def test_another_shape_is_no_rounding():
    assert not agreement(MASKS, MASKS[0]).is_rounding
