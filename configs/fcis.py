"""Instance segmentation with FCIS. See docs/fcis.md.

python main.py --config=configs/fcis.py[:PRESET] [--config.data.path=DIR]
"""

from collections.abc import Callable

from ml_collections import ConfigDict

from configs.base import default_config


def get_config(preset: str | None = None) -> ConfigDict:
    config = default_config("fcis")
    config.optimizer.update(weight_decay=0.01, clip_norm=10.0, average_decay=0.98, freeze=None)
    if preset:
        PRESETS[preset](config)
    return config


def _published(config: ConfigDict, epochs: int, cooldown: int) -> None:
    """ChainerCV's recipe for eight GPUs."""
    config.data.update(image_size=(600, 1000), by_orientation=True, mask_size=112)
    config.model.update(name="resnet101", width=64, pretrained=True, stride=16, head_width=1024)
    config.model.update(anchor_ratios=(0.5, 1, 2), candidates=6000, proposals=300)
    config.train.update(epochs=epochs, batch_size=8)
    config.optimizer.update(
        name="sgd",
        learning_rate=5e-4,
        base_batch_size=1,
        rate_in_velocity=True,
        weight_decay=5e-4,
        no_decay=(),
        rate_multipliers=(("reduce", 3),),
        freeze=("backbone/stem", "backbone/stage1_*", "backbone/*/norm"),
        clip_norm=None,
        average_decay=0,
    )
    config.schedule.update(name="multistep", unit="epochs", milestones=(cooldown,), warmup_steps=0)
    config.eval.update(at_epochs=(cooldown,), score=None)
    config.augment.update(zoom=(1, 1), colour=0)
    config.loss.update(regions=128, object_share=0.25, whole_anchors=True)
    config.test.update(max_detections=100, shown_score=0.7)


def _sbd(config: ConfigDict) -> None:
    _published(config, epochs=42, cooldown=28)
    config.description = "The published voc07_ap50 is 0.641. Foveal has not reproduced it."
    data = "SBD: benchmark.tgz with the list train_noval.txt, as docs/fcis.md explains"
    config.preset.update(data=data, classes=20, images=5623)
    config.data.max_objects = 64
    config.model.update(anchor_sizes=(128, 256, 512), min_proposal=16)
    config.loss.background_from = 0.1
    config.test.min_side = 16


def _coco(config: ConfigDict) -> None:
    _published(config, epochs=18, cooldown=12)
    config.description = "ChainerCV's recipe for COCO. Foveal has not run it to the end."
    data = "COCO 2017: train2017, val2017 and annotations from cocodataset.org"
    config.preset.update(data=data, classes=80, images=118_287)
    config.data.max_objects = 104
    config.model.anchor_sizes = (64, 128, 256, 512)


PRESETS: dict[str, Callable[[ConfigDict], None]] = {"sbd": _sbd, "coco": _coco}
