"""Small data sets on disk."""

import json

import cv2

from input_pipelines import scenes


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    assert cv2.imwrite(str(path), image[..., ::-1])


def some_scenes(count, size=(48, 64), **options):
    return [scenes.Scene(2, index, size, **options).load() for index in range(count)]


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
