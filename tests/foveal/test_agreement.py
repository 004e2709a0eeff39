import numpy as np
import pytest

from foveal.exporting.agreement import agreements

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
    result = agreements({"masks": MASKS}, {"masks": found})["masks"]
    assert result.is_rounding == is_rounding
    assert result.difference == pytest.approx(error, nan_ok=True)


def agree(expected, found):
    return all(x.is_rounding for x in agreements(expected, found).values())


def test_another_shape_is_no_rounding():
    assert not agree({"masks": MASKS}, {"masks": MASKS[0]})


def test_a_swapped_top_class_is_no_rounding():
    probabilities = np.r_[0.7, 0.2, np.full(98, 0.1 / 98)][None]
    swapped = probabilities[:, [1, 0, *range(2, 100)]]
    assert not agree({"probabilities": probabilities}, {"probabilities": swapped})


@pytest.mark.parametrize(
    ("rows", "fields", "is_rounding"),
    [
        ([50, 51], ("boxes", "scores", "labels"), True),  # These two tie.
        ([50, 51], ("labels",), False),
        ([0, 1], ("labels",), False),
        ([0, 1], ("boxes",), False),
        ([0, 1], ("boxes", "scores", "labels"), False),
    ],
)
def test_detections_may_swap_only_whole_and_at_a_tie(rows, fields, is_rounding):
    scores = np.linspace(1, 0, 100)
    scores[51] = scores[50] - 1e-6
    boxes = np.random.default_rng(0).uniform(0, 500, (100, 4))
    expected = {"boxes": boxes[None], "scores": scores[None], "labels": np.arange(100)[None] % 7}
    found = {name: x.copy() for name, x in expected.items()}
    for name in fields:
        found[name][0, rows] = expected[name][0, rows[::-1]]
    assert agree(expected, found) == is_rounding
