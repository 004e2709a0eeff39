"""Indexing a generated annotation file of COCO's size, and a tenth of it."""

import json
import multiprocessing
import os
import pickle
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from input_pipelines.formats.objects import coco

IMAGES, POLYGONS, POINTS = 120_000, 860_000, 27  # The points make it about as large as COCO's.


def write(root: Path, share: float) -> Path:
    rng, count = np.random.default_rng(0), round(share * IMAGES)
    (root / "images").mkdir(parents=True)
    (root / "images/0.jpg").touch()
    shapes = [json.dumps(x.tolist()) for x in rng.uniform(0, 480, (1000, 1, 2 * POINTS)).round(2)]
    images = [{"id": n, "file_name": f"{n}.jpg", "width": 640, "height": 480} for n in range(count)]
    categories = [{"id": n, "name": f"class {n}"} for n in range(80)]
    with (root / "labels.json").open("w") as file:
        file.write(json.dumps({"images": images, "categories": categories})[:-1])
        file.write(', "annotations": [')
        for n, image in enumerate(rng.integers(count, size=round(share * POLYGONS)).tolist()):
            file.write(
                f'{"," if n else ""}{{"id": {n}, "image_id": {image}, "category_id": {n % 80}, '
                f'"iscrowd": 0, "area": 702.15, "bbox": [10.5, 20.25, 300.75, 200.5], '
                f'"segmentation": {shapes[n % len(shapes)]}}}'
            )
        file.write("]}")
    return root / "labels.json"


def measure(file: Path) -> str:
    began = time.perf_counter()
    dataset = coco.read(file, masks=True)
    seconds, peak = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert dataset is not None
    sent = len(pickle.dumps(dataset.splits))
    return f"{seconds:.1f} s, {peak >> 10:,} MiB at most, {sent / 2**20:.1f} MiB sent to a worker"


if __name__ == "__main__":
    for share in (0.1, 1):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
            file = write(Path(scratch, "data", "set"), share)
            for occasion in ("indexed", "reopened"):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                    result = fresh.submit(measure, file).result()
                print(f"{file.stat().st_size >> 20} MiB {occasion}: {result}", flush=True)
