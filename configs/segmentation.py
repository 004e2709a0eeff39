"""Semantic segmentation. Scores, times and the presets' sources are in docs/segmentation.md.

python main.py --config=configs/segmentation.py[:PRESET] [--config.data.path=DIR]
"""

from ml_collections import ConfigDict

from configs.base import base_config, section


def get_config(preset: str | None = None) -> ConfigDict:
    config = base_config("segmentation")
    config.data.classes = None  # Names in the order of the masks' values, if no file gives them.
    config.data.long_side = None  # (least, most): images are first scaled into this range.
    config.data.stretch = False  # Or stretched to `image_size`, which is otherwise the crop.

    config.model.name = "ppliteseg"  # ppliteseg, deeplabv3p or unet.
    config.model.backbone = None  # resnet18/34/50/101, resnet50_vd/101_vd, stdc1/2 or unet.
    config.model.width = None  # Channels of the backbone's first stage.
    config.model.stages = None  # ResNets: 3 leaves out the last, and most of the parameters.
    config.model.max_stride = None  # ResNets: 8, 16 or 32.
    config.model.widths = None  # Channels of the decoder's levels, from fine to coarse.
    config.model.head_widths = None  # ppliteseg: one per output, from fine to coarse.
    config.model.transposed = False  # unet: upsample by transposed convolutions.
    config.model.aux_heads = ()  # Backbone maps that get a head of their own; 0 is the finest.
    config.model.edge_head = False
    config.model.mean = (0.485, 0.456, 0.406)
    config.model.std = (0.229, 0.224, 0.225)

    config.optimizer.freeze = None
    config.optimizer.weight_decay = 0.01
    config.optimizer.average_decay = 0.99

    config.augment = section(
        scale=None,  # (least, most).
        scale_step=0.0,  # 0 draws any scale in the range.
        aspect=(1.0, 1.0),  # The range by which width over height is multiplied.
        rotation=0.0,  # Degrees either way.
        flip=0.5,  # Probabilities, left-right and up-down.
        flip_vertical=0.0,
        colour=0.3,  # The largest change of brightness, contrast and saturation.
        hue=0,  # The largest shift, of 256 around the circle.
        blur=0.0,  # A probability.
    )
    config.loss = section(
        outputs=None,  # For each output a loss, or a list of losses to mix.
        coefficients=None,  # One for all outputs, or one each.
        edge_radius=2,
        edges_like_paddleseg=False,
    )
    config.test = section(
        scales=(1.0,),
        flip=False,
        flip_vertical=False,
        window=None,  # (height, width) of a sliding window.
        stride=None,  # By default two thirds of the window.
    )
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
