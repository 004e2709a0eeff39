"""Small data sets on disk."""

import dataclasses
import itertools
import json

import cv2
import numpy as np

from input_pipelines.example import Example, Objects
from input_pipelines.synthetic import aircraft, scenes


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), image[..., ::-1])


def some_scenes(count, size=(48, 64), **options):
    return [scenes.Scene(2, index, size, **options).load() for index in range(count)]


def some_aircraft(count, size=(48, 64)):
    return [aircraft.Airfield(2, index, size).load() for index in range(count)]


def write_aircraft(root, format, keypoints, count=8):
    """With their keypoints, or else as rotated boxes."""
    from input_pipelines.dataset import UNSPLIT
    from input_pipelines.formats import labelled, registry

    classes = aircraft.dataset((48, 64)).classes
    writer = registry.WRITERS[format](root, classes, aircraft.SKELETON if keypoints else None)
    for example in some_aircraft(count):
        objects = dataclasses.replace(
            example.objects, **{"corners" if keypoints else "keypoints": None}
        )
        labels = labelled.Labels.of(dataclasses.replace(example, objects=objects))
        file = cv2.imencode(".png", example.image[..., ::-1])[1].tobytes()
        writer.add(UNSPLIT, f"{example.name}.png", file, labels)
    writer.finish()
    return root


def write_voc(root, examples):
    (root / "Annotations").mkdir(parents=True)
    for example in examples:
        save_image(root / "JPEGImages" / f"{example.name}.png", example.image)
        objects = "".join(
            f"<object><name>{scenes.SHAPES[label]}</name><bndbox><xmin>{x0 + 1}</xmin>"
            f"<ymin>{y0 + 1}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
            for (x0, y0, x1, y1), label in zip(
                example.objects.boxes, example.objects.labels, strict=True
            )
        )
        (root / "Annotations" / f"{example.name}.xml").write_text(
            f"<annotation>{objects}</annotation>"
        )
    return root


def write_coco(root, examples):
    document = {
        "categories": [{"id": 10 * label + 5, "name": x} for label, x in enumerate(scenes.SHAPES)],
        "images": [{"id": i, "file_name": f"{e.name}.png"} for i, e in enumerate(examples)],
        "annotations": [
            {"image_id": i, "category_id": 10 * int(label) + 5, "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for i, e in enumerate(examples)
            for (x0, y0, x1, y1), label in zip(e.objects.boxes, e.objects.labels, strict=True)
        ],
    }
    for example in examples:
        save_image(root / "images" / f"{example.name}.png", example.image)
    (root / "labels.json").write_text(json.dumps(document))
    return root


def write_cornell(root, examples):
    (root / "01").mkdir(parents=True)
    for number, example in enumerate(examples, start=100):
        stem = root / "01" / f"pcd{number:04}"
        save_image(stem.with_name(f"{stem.name}r.png"), example.image)
        cv2.imwrite(f"{stem}d.tiff", example.depth)
        np.savetxt(f"{stem}cpos.txt", example.grasps.reshape(-1, 2), "%.3f")
    return root


def write_graspnet(root, numbers):
    millimetres = np.full((72, 128), 700, np.uint16)
    rows = [[90, 30, 95, 35, 8, 0.2, 1], [60, 40, 72, 40, 8, 0.9, 1], [40, 50, 40, 60, 8, 0.5, 2]]
    for number, frame in itertools.product(numbers, ("0000", "0001")):
        folder = root / f"scenes/scene_{number:04}/kinect"
        save_image(folder / f"rgb/{frame}.png", np.zeros((72, 128, 3), np.uint8))
        for name in ("depth", "rect"):
            (folder / name).mkdir(exist_ok=True)
        # Each scene has its own holes, or the splits would share their images.
        holes = np.random.default_rng(number).random((9, 16)).repeat(8, 0).repeat(8, 1) < 0.3
        cv2.imwrite(folder / f"depth/{frame}.png", np.where(holes, 0, millimetres))
        np.save(folder / f"rect/{frame}.npy", np.array(rows, np.float32))
    return root


def crowded(count):
    """Squares of six pixels, in rows of 25."""
    corners = [(10 * (n % 25), 10 * (n // 25)) for n in range(count)]
    objects = Objects.of([(x, y, x + 6, y + 6) for x, y in corners], [0] * count)
    image = np.zeros((250, 250, 3), np.uint8)
    return Example("crowded", image, objects, instances=[np.ones((6, 6), bool)] * count)


def write_instance_maps(root, examples):
    (root / "masks").mkdir(parents=True)
    for example in examples:
        ids = np.zeros(example.image.shape[:2], np.uint16)
        for number, (x0, y0, x1, y1) in enumerate(example.objects.boxes.astype(int)):
            ids[y0:y1, x0:x1][example.instances[number]] = number + 1
        save_image(root / "images" / f"{example.name}.png", example.image)
        cv2.imwrite(root / "masks" / f"{example.name}.png", ids)
    return root


def write_lines(root, words, listed=False):
    """An image named after each word. With `listed`, both splits hold them all."""
    for number, word in enumerate(words):
        save_image(root / f"{word}.png", some_scenes(number + 1, (32, 80))[-1].image)
    for split in ("train", "val") if listed else ():
        (root / f"{split}.txt").write_text("".join(f"{word}.png {word}\n" for word in words))
    return root
