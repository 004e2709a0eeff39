"""Instance segmentation with FCIS. Scores, times and the presets' sources are in docs/fcis.md.

python main.py --config=configs/fcis.py[:PRESET] [--config.data.path=DIR]
"""

from collections.abc import Callable

from ml_collections import ConfigDict

from configs.base import base_config, section


def get_config(preset: str | None = None) -> ConfigDict:
    config = base_config("fcis")
    config.data.update(
        by_orientation=False,  # Turn `image_size` to each image's shape, and batch alike ones.
        max_objects=None,  # Slots per image. By default the most that any has.
        mask_size=56,  # Each object's mask goes to the device on a grid of this side.
        class_name="object",  # For maps of instance ids, which name no class.
    )
    config.model.update(
        name="resnet18",  # resnet18, 34, 50 or 101.
        width=None,  # Channels of the first stage. ImageNet weights need 64.
        caffe=False,  # Stride and pool as the Caffe ResNets do, for weights made from those.
        stride=None,  # Pixels per cell: 16, or 8 for small objects.
        head_width=None,  # The proposal network has half of it.
        anchor_sizes=None,  # In the network's pixels. By default these two follow the data.
        anchor_ratios=None,  # Height over width.
        candidates=None,  # Proposals before NMS,
        proposals=None,  # and after.
        min_proposal=2,  # The shortest side of one, in the original's pixels.
        mean=(0.485, 0.456, 0.406),
        std=(0.229, 0.224, 0.225),
    )
    config.optimizer.update(weight_decay=0.01, clip_norm=10.0, average_decay=0.98, freeze=None)

    config.augment = section(
        zoom=(0.75, 1.33),  # Relative to showing the whole image.
        flip=0.5,
        colour=0.25,  # The largest change of brightness, contrast and saturation.
    )
    config.loss = section(
        anchors=256,  # Drawn per image, half of them objects at most.
        regions=None,  # Drawn per image,
        object_share=0.5,  # and the most of them that are objects.
        background_from=0.0,  # A region that overlaps every object by less is not drawn.
        whole_anchors=False,  # Draw only anchors that lie wholly inside the image.
    )
    config.test = section(
        refine=True,  # The second iteration, on each region's corrected box.
        min_side=2,  # Of a region, in the network's pixels.
        min_score=0.001,  # For scores and COCO results,
        shown_score=0.5,  # and for pictures and `predict`.
        nms_overlap=0.3,
        merge_overlap=0.5,  # Regions that overlap a kept one this much vote on its mask.
        mask_threshold=0.4,
        max_detections=None,  # Per image: 100, or more if the data are crowded.
    )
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
    config.eval.at_epochs = (cooldown,)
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
