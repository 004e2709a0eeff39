"""Found objects in the user's own names and ids. Boxes `[K, 4]` are (x0, y0, x1, y1) in pixels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from input_pipelines.dataset import Category
from input_pipelines.example import Example


def captions(
    classes: Sequence[Category], labels: np.ndarray, scores: np.ndarray | None = None
) -> list[str]:
    endings = [""] * len(labels) if scores is None else [f" {score:.2f}" for score in scores]
    return [classes[label].name + ending for label, ending in zip(labels, endings, strict=True)]


def entries(
    classes: Sequence[Category], boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray
) -> list[dict[str, Any]]:
    """For `predictions.json`."""
    return [
        {
            "box": box.round(2).tolist(),
            "score": round(float(score), 5),
            "class": classes[label].name,
            "class_id": classes[label].id,
        }
        for box, score, label in zip(boxes, scores, labels, strict=True)
    ]


def coco_rows(
    example: Example,
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    ids: Mapping[int, int],
    segmentation: Sequence[Any] = (),
) -> list[dict[str, Any]]:
    """For a COCO results file. `ids` has the category id of each label that is to be listed."""
    image = example.name if example.image_id is None else example.image_id
    rows = []
    for index, (x0, y0, x1, y1) in enumerate(boxes.tolist()):
        if (label := int(labels[index])) in ids:
            # Given both, pycocotools would take a mask's area from its box.
            shape = (
                {"segmentation": segmentation[index]}
                if segmentation
                else {"bbox": [x0, y0, x1 - x0, y1 - y0]}
            )
            rows.append(
                {
                    "image_id": image,
                    "category_id": ids[label],
                    **shape,
                    "score": float(scores[index]),
                }
            )
    return rows
