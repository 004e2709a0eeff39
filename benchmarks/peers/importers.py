"""Loads a folder with another tool's importer, and prints what it finds as JSON.

python importers.py TOOL FORMAT FOLDER
"""

import collections
import json
import os
import sys
import tempfile
from pathlib import Path


def ultralytics(format: str, root: Path) -> list[str]:
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": tempfile.mkdtemp()}
    from ultralytics.data import utils
    from ultralytics.data.dataset import YOLODataset

    vars(utils)["check_font"] = lambda *_: None  # It would download one.
    data = utils.check_det_dataset(str(root / "data.yaml"), autodownload=False)
    names = []
    for folder in {data[split] for split in ("train", "val", "test") if data.get(split)}:
        rows = (x.split() for y in root.glob("labels/*/*.txt") for x in y.read_text().splitlines())
        task = "obb" if set(map(len, rows)) == {9} else "detect"
        task = "pose" if "kpt_shape" in data else task
        loaded = YOLODataset(folder, data=data, augment=False, task=task)
        labels = loaded.labels
        if task != "detect":  # A sample shows that it has made angles or points of the lines.
            sample = loaded[next(n for n, x in enumerate(labels) if len(x["cls"]))]
            assert sample["bboxes"].shape[1] == 5 or sample["keypoints"].any()
        outlined = {len(x["segments"]) == len(x["cls"]) for x in labels if len(x["cls"])}
        assert len(outlined) == 1, "some images have lost their polygons"
        names += [data["names"][int(number)] for x in labels for number in x["cls"].ravel()]
    return names


def datumaro(format: str, root: Path) -> list[str]:
    """The library behind CVAT's importers."""
    import datumaro as dm

    importer = {"coco": "coco_instances", "voc": "voc_detection"}.get(format, format)
    if any(root.glob("annotations/person_keypoints_*")):
        importer = "coco_person_keypoints"
    dataset = dm.Dataset.import_from(str(root), importer)
    labels = dataset.categories()[dm.AnnotationType.label]
    names = []
    for item in dataset:
        assert item.media.has_data, f"{item.id} has no image"
        # A COCO object becomes a box and a polygon for each part, all with its id.
        objects = {x.id if format == "coco" else n: x for n, x in enumerate(item.annotations)}
        names += ["no label" if x.label is None else labels[x.label].name for x in objects.values()]
    return names


def label_studio(format: str, root: Path) -> list[str]:
    from label_studio_sdk.converter.imports import coco, yolo

    tasks, output = [], Path(tempfile.mkdtemp(), "tasks.json")
    if format == "coco":
        for file in root.glob("annotations/*.json"):
            # It cannot read run lengths, which COCO prescribes for crowds.
            document = json.loads(file.read_text())
            for item in document["annotations"]:
                item["segmentation"] = [] if item["iscrowd"] else item["segmentation"]
            output.write_text(json.dumps(document))
            coco.convert_coco_to_ls(str(output), str(output))
            tasks += json.loads(output.read_text())
    for split in root.glob("labels/*/") if format == "yolo" else ():  # It takes one at a time.
        flat = Path(tempfile.mkdtemp())
        links = {"images": root / "images" / split.name, "labels": split}
        for name, target in (links | {"classes.txt": root / "classes.txt"}).items():
            (flat / name).symlink_to(target)
        yolo.convert_yolo_to_ls(str(flat), str(output))
        tasks += json.loads(output.read_text())
    values = [
        x["value"] for task in tasks for y in task.get("annotations", ()) for x in y["result"]
    ]
    return [x["rectanglelabels"][0] for x in values if "rectanglelabels" in x]


def pycocotools(format: str, root: Path) -> list[str]:
    from pycocotools import coco, mask

    names = []
    for file in root.glob("annotations/*.json"):
        truth = coco.COCO(file)
        # Scoring copies `info`, and fails without it in some versions.
        assert "info" in truth.dataset
        truth.loadRes([dict(x, score=1.0) for x in truth.anns.values()])
        for item in truth.anns.values():
            if item["segmentation"]:
                assert abs(mask.area(truth.annToRLE(item)) - item["area"]) <= 0.01 * item["area"]
            names.append(truth.cats[item["category_id"]]["name"])
    return names


if __name__ == "__main__":
    tool, format, folder = sys.argv[1:]
    print(f"\n{json.dumps(collections.Counter(globals()[tool](format, Path(folder))))}")
