"""Semantic segmentation. See docs/segmentation.md.

python main.py --config=configs/segmentation.py[:PRESET] [--config.data.path=DIR]

With data, a run takes the recipe `cpu` or `accelerator`, and without, `generated`. Naming another
network takes that network's recipe: see `FAMILIES`. A `Measured` value is computed from the data.
"""

from ml_collections import ConfigDict

from configs.base import Families, Measured, default_config
from trainers.methods.backbones import all_blocks
from trainers.methods.measurements import batch_for, steps_for
from trainers.methods.segmentation import crop_for, long_side_for, long_side_of_area
from trainers.methods.segmentation_losses import balanced_losses, by_output
from trainers.methods.segmentation_networks import by_backbone, unet_widths

COMMON = {
    "optimizer.name": "adamw",
    "optimizer.weight_decay": 0.01,
    "optimizer.average_decay": 0.99,
    "schedule.name": "cosine",  # Down to 0, after a linear warm-up over a twentieth of the run.
    "loss.outputs": Measured(balanced_losses, floor=1.05, power=0.5),  # Cross-entropy and Dice.
    "loss.coefficients": Measured(by_output, main=1.0, auxiliary=0.4, edge=4.0),
    "augment.scale": (0.75, 1.5),
    "augment.flip": 0.5,
    "augment.colour": 0.3,
}
GENERATED = COMMON | {
    "model.backbone": "resnet18",
    "model.width": 16,
    "model.stages": 3,
    "data.long_side": Measured(long_side_for, most=512),
    "data.image_size": (96, 96),
    "augment.scale": (1, 1.15),  # Generated objects already come in all sizes.
    "train.batch_size": 8,
    "train.steps": 3200,
    "optimizer.learning_rate": 9e-3,
}
FINE_TUNING = COMMON | {
    "model.pretrained": True,
    "optimizer.backbone_rate": 0.05,  # Factors on the rate of a transformer's unfrozen blocks.
    "optimizer.layer_decay": 0.8,
}
CPU = FINE_TUNING | {
    "model.frozen_blocks": all_blocks,
    "train.view_repeats": 4,
    "data.image_size": Measured(crop_for, most=256),
}
ON_ACCELERATOR = {
    "train.batch_size": Measured(batch_for, per_device=16, one_more_per=400),
    # 100 epochs, but from 30,000 to a million images, and never under 30 epochs.
    "train.steps": Measured(steps_for, images=30_000, epochs=100, max_images=1e6, min_epochs=30),
}
ACCELERATOR = {**FINE_TUNING, **ON_ACCELERATOR, "data.image_size": Measured(crop_for, most=512)}
DINOV2 = {
    "model.name": "context",
    "model.backbone": "dinov2_small",
    "loss.outputs": Measured(balanced_losses, floor=1.02, power=0.75),
}
RECIPES = {
    "generated": {
        **GENERATED,
        "model.name": "context",
        "model.backbone": "resnet18_narrow",
        "model.widths": (32, 48, 64),
        "train.steps": 5000,
    },
    "cpu": {
        **CPU,
        **DINOV2,
        "model.widths": (32, 48, 64),
        # DINOv2 shrinks its input by 14 / 16, which would lose thin things.
        "data.long_side": Measured(long_side_for, most=512, enlarge=16 / 14),
        "train.batch_size": 8,
        "train.steps": Measured(steps_for, megapixels=335, epochs=6, max_images=30_000),
        "optimizer.learning_rate": 4e-3,
    },
    "accelerator": {
        **ACCELERATOR,
        **DINOV2,
        "model.widths": (64, 96, 192),
        "data.long_side": Measured(long_side_for, most=2048, enlarge=16 / 14),
        "optimizer.learning_rate": 2e-3,
    },
}

# `--latency_ms` takes the first of these that is fast enough somewhere in its range of pixels.
FAST = {"data.long_side": Measured(long_side_of_area), "model.widths": (32, 48, 64)}
FAST_DINOV2 = FAST | {"data.pixel_range": (256 * 320, 512 * 704)}
FAST_RESNET = FAST | {
    "model.backbone": "resnet18",
    "model.stages": 3,
    "data.pixel_range": (96 * 96, 512 * 704),
    "optimizer.rate_multipliers": (("backbone", 0.2),),
}
RESNET_TRAINS = {
    "optimizer.freeze": ("backbone/stem", "backbone/stage1_*"),
    "train.batch_size": 4,
    "train.steps": Measured(steps_for, images=7200, epochs=8, max_images=40_000),
}
RECIPES |= {
    "fast_dinov2_cpu": RECIPES["cpu"] | FAST_DINOV2,
    "fast_resnet_cpu": RECIPES["cpu"] | FAST_RESNET | RESNET_TRAINS,
    "fast_dinov2_accelerator": RECIPES["accelerator"] | FAST_DINOV2,
    "fast_resnet_accelerator": RECIPES["accelerator"] | FAST_RESNET,
}

# A short run on a CPU gains more from further images than from a ResNet's first and last layers.
RESNET_CPU = CPU | {
    "model.backbone": "resnet18",
    "model.stages": 3,
    "optimizer.freeze": ("backbone/stem", "backbone/stage1_*"),
    "data.long_side": Measured(long_side_for, most=512),
    "train.batch_size": 4,
    "train.steps": Measured(steps_for, images=7200, epochs=8, max_images=40_000),
    "optimizer.learning_rate": 1e-3,
}
RESNET_ACCELERATOR = ACCELERATOR | {
    "model.backbone": "resnet18",
    "data.long_side": Measured(long_side_for, most=2048),
    "optimizer.learning_rate": 5e-4,
}
# From scratch, PP-LiteSeg's coarse levels learn much sooner with heads of their own.
PPLITESEG = {"model.name": "ppliteseg", "model.head_widths": (16, 16, 32)}
STDC = {
    "model.name": "ppliteseg",
    "model.backbone": "stdc1",
    # PP-LiteSeg-T on STDC1, and PP-LiteSeg-B on STDC2.
    "model.widths": Measured(by_backbone, usual=(32, 64, 128), stdc2=(64, 96, 128)),
    "model.head_widths": Measured(by_backbone, usual=(32, 64, 64), stdc2=(64, 64, 64)),
}
DEEPLAB = {"model.name": "deeplabv3p", "model.max_stride": 16}
UNET = {"model.name": "unet", "model.widths": Measured(unet_widths, widths=(16, 16, 32, 64))}
WIDE_UNET = UNET | {"model.widths": Measured(unet_widths, widths=(64, 64, 128, 256))}
RECIPES |= {
    "ppliteseg_generated": {**GENERATED, **PPLITESEG, "model.widths": (16, 32, 32)},
    "ppliteseg_cpu": {
        **RESNET_CPU,
        **PPLITESEG,
        "model.widths": (32, 64, 64),
        "model.head_widths": (32,),
    },
    "ppliteseg_accelerator": {
        **RESNET_ACCELERATOR,
        **PPLITESEG,
        "model.widths": (64, 64, 96, 128),
        "model.head_widths": (64, 64, 64),
    },
    "scratch_cpu": {**RESNET_CPU, **PPLITESEG, "model.stages": 4, "model.widths": (32, 64, 64, 64)},
    "stdc_generated": {**GENERATED, **STDC, "model.width": 64},
    "stdc_cpu": RESNET_CPU | STDC,
    "stdc_accelerator": RESNET_ACCELERATOR | STDC,
    "deeplab_generated": {**GENERATED, **DEEPLAB, "model.widths": (32,)},
    "deeplab_cpu": {**RESNET_CPU, **DEEPLAB, "model.widths": (128,)},
    "deeplab_accelerator": {**RESNET_ACCELERATOR, **DEEPLAB, "model.widths": (256,)},
    "unet_generated": {**GENERATED, **UNET, "model.backbone": "unet"},
    "unet_cpu": {**RESNET_CPU, **UNET, "model.backbone": "unet", "model.width": 16},
    "unet_accelerator": {**RESNET_ACCELERATOR, **WIDE_UNET, "model.backbone": "unet"},
    "pretrained_unet_cpu": RESNET_CPU | UNET,
    "pretrained_unet_accelerator": RESNET_ACCELERATOR | WIDE_UNET,
    "dinov2_generated": {
        **RECIPES["cpu"],
        "model.pretrained": False,
        "data.image_size": (96, 96),
        "train.steps": 5000,
    },
}

#: The first row that fits your settings, and has a recipe for this machine, picks it.
FAMILIES: Families = [
    ({"model.name": "unet", "model.backbone": "unet"}, "unet"),
    ({"model.name": "unet", "model.backbone": "*"}, "pretrained_unet"),
    ({"model.name": "unet"}, "unet"),
    ({"model.name": "deeplabv3p"}, "deeplab"),
    ({"model.backbone": "dinov2_*"}, "dinov2"),
    ({"model.backbone": "dinov2_*"}, ""),
    ({"model.backbone": "resnet18_narrow"}, ""),
    ({"model.backbone": "stdc*"}, "stdc"),
    ({"model.pretrained": False}, "scratch"),
    ({"model.name": "ppliteseg"}, "ppliteseg"),
    ({"model.backbone": "*"}, "ppliteseg"),
    ({"model.pretrained": False, "data.path": "*"}, "ppliteseg"),
    ({"model.pretrained": True}, "dinov2"),
]

# PaddleSeg's base recipe. Its batches are over four devices.
PADDLESEG = {
    "description": "PaddleSeg's recipe. Foveal has not reproduced its score.",
    "preset.data": "Cityscapes: gtFine and leftImg8bit, which www.cityscapes-dataset.com gives out",
    "preset.classes": 19,
    "preset.images": 2975,
    "preset.metric": "miou",
    "preset.split": "val",
    "preset.split_images": 500,
    "preset.tolerance": 0.01,
    "data.image_size": (512, 1024),
    "data.long_side": (1, 2048),
    "model.width": 64,
    "model.mean": (0.5, 0.5, 0.5),
    "model.std": (0.5, 0.5, 0.5),
    "train.batch_size": 16,
    "train.steps": 160_000,
    "train.matmul_precision": None,
    "optimizer.name": "sgd",
    "optimizer.learning_rate": 0.01,
    "optimizer.weight_decay": 4e-5,
    "optimizer.no_decay": (),
    "schedule.name": "polynomial",
    "schedule.power": 0.9,
    "schedule.warmup_steps": 0,
    "augment.scale": (0.5, 2.0),
    "augment.scale_step": 0.25,
    "augment.colour": 0.4,
    "augment.hue": 18,
    "loss.outputs": ({"name": "cross_entropy"},),
    "test.flip": False,
    "test.scales": (1.0,),
    "log.every": 10,
    "eval.every": 1000,
    "checkpoint.every": 1000,
}
WITHOUT_IMAGENET = {
    "preset.differences": (
        "PaddleSeg starts from ImageNet weights that Foveal lacks, so this trains from scratch.",
    ),
}
PADDLESEG_DEEPLAB = {
    **PADDLESEG,
    **WITHOUT_IMAGENET,
    "model.name": "deeplabv3p",
    "model.backbone": "resnet50_vd",
    "model.stages": 4,
    "model.max_stride": 8,
    "model.widths": (256,),
}
# How the presets differ from PaddleSeg's:
# - They train from scratch, as Foveal cannot load its ImageNet weights for STDC and ResNet-50-vd.
# - It states four devices for PP-LiteSeg only, and the other batches assume the same.
# - OHEM keeps `min_kept` pixels and not one fewer, and balanced BCE neither counts ignored pixels
#   nor vanishes on a batch without positives.
PRESETS = {
    "cityscapes_ppliteseg": {
        **PADDLESEG,
        **STDC,
        **WITHOUT_IMAGENET,
        "preset.score": 0.7704,
        "optimizer.learning_rate": 0.005,
        "optimizer.weight_decay": 5e-4,
        "schedule.warmup_steps": 1000,
        "schedule.warmup_rate": 1e-5,
        "augment.scale": (0.125, 1.5),
        "augment.scale_step": 0.125,
        "augment.colour": 0.5,
        "loss.outputs": ({"name": "ohem", "min_kept": 130_000, "group_size": 4},) * 3,
    },
    "cityscapes_deeplabv3p": {
        **PADDLESEG_DEEPLAB,
        "preset.score": 0.8036,
        "train.batch_size": 8,
        "train.steps": 80_000,
    },
    "cityscapes_unet": {**PADDLESEG, **WIDE_UNET, "model.backbone": "unet", "preset.score": 0.65},
    "voc_deeplabv3p": {
        **PADDLESEG_DEEPLAB,
        "preset.data": "Pascal VOC 2012, with SBD's masks in SegmentationClassAug and their "
        "names in aug.txt",
        "preset.classes": 21,
        "preset.images": 10_582,
        "preset.score": 0.8066,
        "preset.split_images": 1449,
        "data.image_size": (512, 512),
        "train.steps": 40_000,
    },
}


def get_config(preset: str | None = None) -> ConfigDict:
    return default_config("segmentation", RECIPES, FAMILIES, PRESETS, preset)
