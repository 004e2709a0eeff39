import itertools

import numpy as np

from trainers.visualization import draw_objects

GREY = np.full((400, 400, 3), 100, np.uint8)


def drawn(corners):
    labels = np.zeros(len(corners), int)
    return (draw_objects.boxes(GREY, corners, labels, ["person 0.99"] * len(corners)) != GREY).any(
        -1
    )


def test_captions_leave_a_crowd_of_small_objects_in_view():
    starts = np.array(list(itertools.product(range(100, 300, 20), repeat=2)))
    covered = drawn(np.hstack([starts, starts + 14]).astype(float))
    assert max(covered[y + 2 : y + 13, x + 2 : x + 13].mean() for x, y in starts) < 0.4
    assert covered[:99].any()  # The top row has room for captions.


def test_a_lone_object_has_its_caption_above_it():
    covered = drawn(np.array([[100.0, 100, 114, 114]]))
    assert covered[88:98, 101:150].all()
