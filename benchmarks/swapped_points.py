"""Counts the objects whose first two keypoints a run has swapped, on a COCO set's validation split.

python -m benchmarks.swapped_points WORKDIR FOLDER
"""

import sys

import numpy as np

import foveal
from evaluators.detection import best_matches
from input_pipelines import formats
from input_pipelines.boxes import box_iou
from input_pipelines.formats import registry


def main() -> None:
    workdir, folder = sys.argv[1:]
    predictor, objects, swapped = foveal.load(workdir), 0, list[bool]()
    for record in formats.recognise(folder, registry.for_keypoints()).split("val"):
        example = record.load()
        truth, found = example.objects, predictor(example.image, threshold=0)
        assert truth.keypoints is not None
        objects += len(truth)
        for own, true in zip(
            *best_matches(box_iou(found.boxes, truth.boxes), found, truth), strict=True
        ):
            ours, theirs = found.keypoints[own, :2, :2], truth.keypoints[true, :2, :2]
            straight, crossed = (np.linalg.norm(x - theirs, axis=1) for x in (ours, ours[::-1]))
            swapped.append(bool(crossed.sum() < straight.sum()))
    print(f"Of {objects} objects, {len(swapped)} are found, and {sum(swapped)} of those swapped.")


if __name__ == "__main__":
    main()
