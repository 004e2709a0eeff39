"""Object detection with CenterNet. See docs/centernet.md.

python main.py --config=configs/centernet.py[:PRESET] [--config.data.path=DIR]
"""

import functools
from collections.abc import Callable

from ml_collections import ConfigDict

from configs.base import default_config


def get_config(preset: str | None = None) -> ConfigDict:
    config = default_config("centernet")
    config.optimizer.update(weight_decay=0.01, clip_norm=35.0, average_decay=0.98, freeze=None)
    if preset:
        PRESETS[preset](config)
    return config


def _published(
    config: ConfigDict,
    score: str,
    devices: int,
    batch_size: int,
    rate: float,
    epochs: int,
    drops: tuple[int, ...],
) -> None:
    """What the authors' and MindSpore's recipes share, on COCO."""
    config.description = f"The published score is {score}. Foveal has not reproduced it."
    config.preset.update(
        data="COCO 2017: train2017, val2017 and annotations from cocodataset.org, or tfds://coco/2017",
        classes=80,
        images=118_287,
    )
    config.data.update(image_size=(512, 512), max_objects=128)
    config.model.update(name="resnet18", boxes="sizes", size_prior=0)
    config.train.update(epochs=epochs, batch_size=batch_size, group_size=batch_size // devices)
    config.optimizer.update(
        name="adam", learning_rate=rate, weight_decay=0, clip_norm=None, average_decay=0, freeze=()
    )
    config.schedule.update(name="multistep", unit="epochs", milestones=drops, warmup_steps=0)
    config.augment.update(original=True, zoom=(0.8, 1.25), colour=0.4)
    config.eval.score = None
    config.test.update(max_detections=100, keep_resolution=True, flip=False)


def _mindspore(config: ConfigDict) -> None:
    config.seed = 317
    config.model.update(
        pretrained=False,
        mean=(0.47026115, 0.44719302, 0.40789654),
        std=(0.27809835, 0.27408164, 0.28863828),
    )
    config.optimizer.update(epsilon=1e-7, uncorrected_epsilon=True)
    config.schedule.warmup_steps = 2000
    config.loss.update(round_radius_up=True, l1_per_object=True)
    config.test.nms = "soft"


def _coco_hourglass(config: ConfigDict) -> None:
    _published(
        config, "AP 0.415", devices=8, batch_size=96, rate=2.4e-4, epochs=130, drops=(105, 125)
    )
    _mindspore(config)
    config.model.update(name="hourglass104", width=256, head_width=256, mindspore_wiring=True)


def _coco_resnet(name: str, score: str, config: ConfigDict) -> None:
    _published(config, score, devices=8, batch_size=256, rate=4.8e-4, epochs=330, drops=(290, 320))
    _mindspore(config)
    config.model.update(
        name=name, width=64, neck=(256, 128, 64), skips=False, deformable=False, head_width=64
    )


def _coco_dla34(config: ConfigDict) -> None:
    _published(
        config, "AP 0.374", devices=8, batch_size=128, rate=5e-4, epochs=230, drops=(180, 210)
    )
    config.model.update(name="dla34", width=64, pretrained=True, deformable=True, head_width=256)


def _voc_resnet18(config: ConfigDict) -> None:
    _published(
        config,
        "11-point AP 0.726",
        devices=1,
        batch_size=32,
        rate=1.25e-4,
        epochs=70,
        drops=(45, 60),
    )
    config.preset.update(
        data="Pascal VOC: a VOCdevkit folder with 2007 trainval and test and 2012 trainval",
        classes=20,
        images=16_551,
    )
    config.data.update(image_size=(384, 384), max_objects=50, train_split="trainval")
    config.model.update(
        width=64, pretrained=True, neck=(256, 128, 64), skips=False, deformable=True, head_width=64
    )
    config.test.update(keep_resolution=False, flip=True)


PRESETS: dict[str, Callable[[ConfigDict], None]] = {
    "coco_hourglass": _coco_hourglass,
    "coco_resnet101": functools.partial(_coco_resnet, "resnet101", "AP 0.345"),
    "coco_resnet50": functools.partial(_coco_resnet, "resnet50", "AP 0.302"),
    "coco_resnet18": functools.partial(
        _coco_resnet, "resnet18", "AP 0.302 for this recipe on ResNet-50, and none for ResNet-18"
    ),
    "coco_dla34": _coco_dla34,
    "voc_resnet18": _voc_resnet18,
}
