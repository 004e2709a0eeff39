"""Semantic segmentation. See docs/segmentation.md.

python main.py --config=configs/segmentation.py[:PRESET] [--config.data.path=DIR]
"""

from ml_collections import ConfigDict

from configs.base import default_config


def get_config(preset: str | None = None) -> ConfigDict:
    config = default_config("segmentation")
    config.optimizer.update(weight_decay=0.01, average_decay=0.99, freeze=None)
    if preset:
        PRESETS[preset](config)
    return config


def _paddleseg(config: ConfigDict, score: str, batch_size: int, steps: int) -> None:
    """PaddleSeg's base recipe, for Cityscapes. `batch_size` is over four devices."""
    config.description = f"PaddleSeg publishes mIoU {score}. Foveal has not reproduced it."
    config.preset.update(
        data="Cityscapes: gtFine and leftImg8bit, which www.cityscapes-dataset.com gives out",
        classes=19,
        images=2975,
    )
    config.data.update(image_size=(512, 1024), long_side=(1, 2048))
    config.model.update(width=64, pretrained=False, mean=(0.5,) * 3, std=(0.5,) * 3)
    config.train.update(steps=steps, batch_size=batch_size)
    config.optimizer.update(
        name="sgd", learning_rate=0.01, weight_decay=4e-5, no_decay=(), average_decay=0
    )
    config.schedule.update(name="polynomial", power=0.9, warmup_steps=0)
    config.augment.update(scale=(0.5, 2.0), scale_step=0.25, colour=0.4, hue=18)
    config.loss.update(outputs=({"name": "cross_entropy"},), coefficients=(1,))


def _cityscapes_unet(config: ConfigDict) -> None:
    _paddleseg(config, "0.6500", batch_size=16, steps=160_000)
    config.model.name = "unet"


def _cityscapes_deeplabv3p(config: ConfigDict) -> None:
    _paddleseg(config, "0.8036 from ImageNet weights that Foveal lacks", batch_size=8, steps=80_000)
    config.model.update(
        name="deeplabv3p", backbone="resnet50_vd", stages=4, max_stride=8, widths=(256,)
    )


def _voc_deeplabv3p(config: ConfigDict) -> None:
    _paddleseg(
        config, "0.8066 from ImageNet weights that Foveal lacks", batch_size=16, steps=40_000
    )
    config.model.update(
        name="deeplabv3p", backbone="resnet50_vd", stages=4, max_stride=8, widths=(256,)
    )
    config.data.image_size = (512, 512)
    config.preset.update(
        data="Pascal VOC 2012, with SBD's masks in SegmentationClassAug and their names in aug.txt",
        classes=21,
        images=10_582,
    )


def _cityscapes_ppliteseg(config: ConfigDict) -> None:
    _paddleseg(
        config, "0.7704 from ImageNet weights that Foveal lacks", batch_size=16, steps=160_000
    )
    config.model.update(name="ppliteseg", backbone="stdc1")
    config.optimizer.update(learning_rate=0.005, weight_decay=5e-4)
    config.schedule.update(warmup_steps=1000, warmup_rate=1e-5)
    config.augment.update(scale=(0.125, 1.5), scale_step=0.125, colour=0.5)
    config.loss.outputs = ({"name": "ohem", "min_kept": 130_000, "group_size": 4},) * 3


PRESETS = {
    "cityscapes_ppliteseg": _cityscapes_ppliteseg,
    "cityscapes_deeplabv3p": _cityscapes_deeplabv3p,
    "cityscapes_unet": _cityscapes_unet,
    "voc_deeplabv3p": _voc_deeplabv3p,
}
