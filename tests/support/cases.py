"""Small folders as labelling tools write them, and reading them as a run does."""

import json

import numpy as np
from PIL import Image

from tests.support import jobs
from trainers.data_sources import open_data
from trainers.data_validation import validated

HEIGHT, WIDTH = 40, 60


def put(root, files):
    """Text, JSON, an array as an image, or None for a black image, under each relative path."""
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        content = np.zeros((HEIGHT, WIDTH, 3), np.uint8) if content is None else content
        if isinstance(content, str | dict | list):
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        elif path.suffix == ".npy":
            np.save(path, content)
        else:
            (content if isinstance(content, Image.Image) else Image.fromarray(content)).save(path)
    return root


def read(task, path, overrides=None):
    paths = tuple(map(str, path)) if isinstance(path, list) else str(path)
    config = jobs.settings(task, {"data.path": paths} | (overrides or {}))
    return validated(open_data(config), config)


def examples(dataset):
    return [record.load() for records in dataset.splits.values() for record in records]


def names(dataset):
    return [category.name for category in dataset.classes]


def square(x0, y0, x1, y1):
    return [[x0, y0], [x1, y0], [x1, y1], [x0, y1]]


def whole_masks(example):
    masks = np.zeros((len(example.objects), *example.image.shape[:2]), bool)
    boxes = example.objects.boxes.astype(int)
    for mask, (x0, y0, x1, y1), crop in zip(masks, boxes, example.instances, strict=True):
        mask[y0:y1, x0:x1] = crop
    return masks
