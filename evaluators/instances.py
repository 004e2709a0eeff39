"""Pascal VOC and COCO scores for instance masks."""

from collections.abc import Sequence

import numpy as np

from evaluators import coco, voc
from evaluators.detection import APEvaluator
from evaluators.iou import Overlaps
from input_pipelines.boxes import box_intersections
from input_pipelines.example import Example
from input_pipelines.predictions import Instances


def mask_overlaps(truth: Example, found: Instances, across_classes: bool = True) -> Overlaps:
    objects, masks, crops = truth.objects, truth.instances or (), found.masks.crops
    boxes = objects.boxes.astype(int)
    shared = box_intersections(found.boxes, boxes)
    if not across_classes:
        shared *= found.labels[:, None] == objects.labels
    for k, g in zip(*np.nonzero(shared), strict=True):
        x0, y0 = np.maximum(found.boxes[k], boxes[g])[:2]
        x1, y1 = np.minimum(found.boxes[k], boxes[g])[2:]
        pair = (found.boxes[k], crops[k]), (boxes[g], masks[g])
        first, second = (mask[y0 - y : y1 - y, x0 - x : x1 - x] for (x, y, _, _), mask in pair)
        shared[k, g] = np.count_nonzero(first & second)
    return Overlaps(objects, _areas(masks), found.scores, found.labels, _areas(crops), shared)


class InstanceEvaluator(APEvaluator):
    """Mask AP. Only the areas and intersections of each image's masks are kept."""

    def add(self, index: int, truth: Example, found: Instances) -> None:
        self.images[index] = mask_overlaps(truth, found, across_classes=False)

    def compute(self) -> dict[str, float]:
        images = self.in_order()
        values: dict[str, float] = {}
        for percent in (50, 70):
            keys = f"mask_ap{percent}", f"voc07_ap{percent}"
            values |= voc.scores(images, self.names, percent / 100, keys)
        by_coco = coco.scores(images, self.names, self.max_detections)
        values |= {f"coco_{key}": value for key, value in by_coco.items()}
        return values | voc.operating_point(images, 0.5)


def _areas(masks: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([np.count_nonzero(mask) for mask in masks], int)
