"""Each CenterNet network must learn eight real images by heart, to an AP50 of 0.9."""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import launch, summary
from input_pipelines.formats.objects import voc
from trainers.config.values import Values

IMAGES, GOAL = 8, 0.9
COMMON: Values = {
    "data.image_size": (96, 128),
    "data.val_split": "train",
    "model.pretrained": False,
    "model.width": 16,
    "model.head_width": 32,
    "train.steps": 300,
    "train.batch_size": IMAGES,
    "optimizer.learning_rate": 5e-3,
    "augment.zoom": (1, 1),
    "augment.shift": 0,
    "augment.flip": 0,
    "augment.colour": 0,
    "eval.every": 300,
    "log.tensorboard": False,
}
NETWORKS: dict[str, Values] = {
    "resnet18": {"model.skips": False, "model.neck": (64, 32, 32)},
    "resnet18_deformable": {
        "model.skips": False,
        "model.neck": (64, 32, 32),
        "model.deformable": True,
    },
    "dla34": {"model.name": "dla34", "model.deformable": True},
    "hourglass": {"model.name": "hourglass104"},
    "hourglass_mindspore": {"model.name": "hourglass104", "model.mindspore_wiring": True},
    "resnet50": {"model.name": "resnet50", "model.skips": False, "model.neck": (64, 32, 32)},
    "resnet101": {"model.name": "resnet101", "model.skips": False, "model.neck": (64, 32, 32)},
}


def copy_images(source: Path, target: Path) -> None:
    dataset = voc.read(source)
    assert dataset is not None, f"{source} is not in VOC's layout"
    target.mkdir(parents=True)
    for record in dataset.split("train")[:IMAGES]:
        shutil.copy(source / record.name, target)
        shutil.copy(source / "Annotations" / f"{Path(record.name).stem}.xml", target)


def overfits(name: str, folder: Path) -> bool:
    began, overrides = time.monotonic(), COMMON | NETWORKS[name] | {"data.path": folder / "data"}
    with launch("centernet", folder / name, overrides) as process:
        process.communicate()
    score = summary(folder / name)["val/ap50"]
    print(f"{name}: AP50 {score:.3f} in {time.monotonic() - began:.0f} s", flush=True)
    return score >= GOAL


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder in Pascal VOC's layout, such as BCCD")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        copy_images(arguments.data, Path(scratch, "data", "train"))
        passed = [overfits(name, Path(scratch)) for name in arguments.networks]
    sys.exit(not all(passed))
