import numpy as np

from input_pipelines.example import Example, Objects
from input_pipelines.transforms.detection import DetectionAugmentation, DetectionPreprocessor


def test_boxes_follow_their_pixels_into_a_mosaic_and_none_is_left_without_a_slot():
    image = np.zeros((60, 90, 3), np.uint8)
    image[20:45, 30:60] = 255
    example, counts = Example("", image, Objects.of([(30, 20, 60, 45)], [0])), set()
    moves = {"shift": 0.05, "flip": 0.5, "flip_vertical": 0.5}
    for seed in range(40):
        preprocessor = DetectionPreprocessor((96, 128), slots=1 + seed % 2)
        augment = DetectionAugmentation(
            preprocessor, zoom=(0.7, 1.3), aspect=1.3, mosaic=0.8, **moves
        )
        sample = augment(example, np.random.default_rng(seed), lambda: example)
        covered = np.zeros((96, 128), bool)
        for x0, y0, x1, y1 in np.rint(sample["boxes"]).astype(int):
            covered[y0:y1, x0:x1] = True
        assert (covered == (sample["image"][..., 0] > 127)).mean() > 0.98
        counts.add(int(sample["boxes"].any(-1).sum()))
    assert {1, 4} <= counts
