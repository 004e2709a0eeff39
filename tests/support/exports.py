"""One set of labels, written as each tool would. An image is (name, (width, height), objects), and
an object is (class index, polygon `[K, 2]`)."""

import html
import json

import numpy as np

from tests.support.folders import save_image


def random_set(seed, images=4):
    rng = np.random.default_rng(seed)
    names = sorted(
        rng.choice(["cat", "hot dog", "no", "Ünï", "7", "a&b"], 3, replace=False).tolist()
    )
    sheets = []
    for number in range(images):
        size = tuple(rng.integers(30, 90, 2).tolist())
        count = rng.integers(4) if number else 3
        labels = rng.integers(3, size=count).tolist() if number else [0, 1, 2]
        sheets.append(
            (
                f"my image {number}.png",
                size,
                [(x, rng.uniform(0, size, (5, 2)).round(2) + 0.003) for x in labels],
            )
        )
    return names, sheets


def _images(folder, sheets):
    for number, (name, size, _) in enumerate(sheets):
        save_image(folder / name, np.full((*size[::-1], 3), number, np.uint8))


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


def voc(root, names, sheets):
    _images(root / "jpegimages", sheets)
    for name, _, objects in sheets:
        body = ""
        for label, points in objects:
            (x0, y0), (x1, y1) = points.min(0) + 1, points.max(0)
            box = f"<xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax>"
            body += (
                f"<object><name>{html.escape(names[label])}</name><bndbox>{box}</bndbox></object>"
            )
        _write(
            root / "ANNOTATIONS" / name.replace("png", "xml"), f"<annotation>{body}</annotation>"
        )


def coco(root, names, sheets, ids=(1, 2, 3)):
    _images(root / "Images", sheets)
    document = {
        "images": [
            {"id": 2**40 + n, "file_name": f"C:\\data\\{x[0]}"} for n, x in enumerate(sheets)
        ],
        "categories": [{"id": id, "name": name} for id, name in zip(ids, names, strict=True)],
        "annotations": [
            {
                "id": 0,
                "image_id": 2**40 + number,
                "category_id": ids[label],
                "bbox": [*points.min(0), *np.ptp(points, axis=0)],
                "segmentation": [points.ravel().tolist()],
            }
            for number, (_, _, objects) in enumerate(sheets)
            for label, points in objects
        ],
    }
    _write(root / "labels.json", "\ufeff" + json.dumps(document))


def yolo(root, names, sheets):
    _images(root / "Images", sheets)
    _write(root / "data.yaml", "names:\n" + "".join(f"  - {name}\n" for name in names))
    for name, size, objects in sheets:
        lines = [
            " ".join(map(str, [x, *(points / size).ravel().tolist()])) for x, points in objects
        ]
        if lines:
            _write(root / "Labels" / name.replace("png", "txt"), "\ufeff" + "\r\n\r\n".join(lines))


def labelme(root, names, sheets):
    _images(root / "pictures", sheets)
    for name, _, objects in sheets:
        shapes = [{"label": names[label], "points": points.tolist()} for label, points in objects]
        document = {"shapes": shapes, "imagePath": f"..\\pictures\\{name}"}
        _write(root / "json" / name.replace("png", "json"), json.dumps(document))


WRITERS = {"voc": voc, "coco": coco, "yolo": yolo, "labelme": labelme}
