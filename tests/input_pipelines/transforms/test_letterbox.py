import cv2
import numpy as np
import pytest

from input_pipelines.transforms.letterbox import RINGING, picture_window

PHOTO = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8).repeat(5, 0).repeat(5, 1)


@pytest.mark.parametrize("grey", [0, 114, 255])
@pytest.mark.parametrize("bars", [(0, 41, 0, 41), (33, 0, 34, 0), (0, 0, 0, 50), (0, 0, 0, 0)])
def test_bars_are_found_in_a_jpeg(grey, bars):
    left, top, right, bottom = bars
    image = np.pad(PHOTO, ((top, bottom), (left, right), (0, 0)), constant_values=grey)
    image = cv2.imdecode(cv2.imencode(".jpg", image)[1], cv2.IMREAD_COLOR)
    margins = (picture_window(image) - (left, top, left + 80, top + 60)) * (-1, -1, 1, 1)
    assert ((margins >= 0) & (margins < RINGING)).all()


def test_the_ground_around_an_object_is_no_bar():
    image = cv2.circle(np.full((400, 400, 3), 255, np.uint8), (200, 200), 170, (200, 0, 0), -1)
    assert picture_window(image).tolist() == [0, 0, 400, 400]


def test_a_plain_image_stays_whole():
    assert picture_window(np.zeros((30, 40, 3), np.uint8)).tolist() == [0, 0, 40, 30]


def test_a_speck_in_a_plain_sky_is_kept():
    image = np.pad(PHOTO, ((100, 0), (0, 0), (0, 0)), constant_values=230)
    image[40, 30] = 180
    assert picture_window(image).tolist() == [0, 0, 80, 160]
