"""Instance segmentation with FCIS. See docs/fcis.md.

python main.py --config=configs/fcis.py[:PRESET] [--config.data.path=DIR]

With data, a run takes the recipe `cpu` or `accelerator`, and without, `generated`. A `Measured`
value is computed from the data.
"""

from ml_collections import ConfigDict

from configs.base import Measured, default_config
from trainers.methods.backbones import all_blocks
from trainers.methods.fcis import candidates_for, proposals_for
from trainers.methods.measurements import batch_for, size_by_pixels, steps_for

# The losses, all at weight 1, are the proposals' and the regions' classes and boxes, and the masks.
COMMON = {
    "model.name": "resnet18",
    "optimizer.name": "adamw",
    "optimizer.weight_decay": 0.01,
    "optimizer.clip_norm": 10.0,
    "optimizer.average_decay": 0.98,
    "schedule.name": "cosine",  # Down to 0, after a linear warm-up over a twentieth of the run.
    "augment.zoom": (0.75, 1.33),
    "augment.flip": 0.5,
    "augment.colour": 0.25,
}
FINE_TUNING = COMMON | {
    "model.pretrained": True,
    "optimizer.freeze": ("backbone/stem", "backbone/stage1_*"),
    "optimizer.backbone_rate": 0.05,  # Factors on the rate of a transformer's unfrozen blocks.
    "optimizer.layer_decay": 0.8,
}
FEW_REGIONS = {
    "model.proposals": Measured(proposals_for, least=64),
    "model.candidates": Measured(candidates_for, per_proposal=8),
    "loss.regions": 32,
}
ON_ACCELERATOR = {
    "train.batch_size": Measured(batch_for, per_device=16, one_more_per=400),
    # 100 epochs, but from 30,000 to a million images, and never under 30 epochs.
    "train.steps": Measured(steps_for, images=30_000, epochs=100, max_images=1e6, min_epochs=30),
}
RECIPES = {
    "generated": {
        **COMMON,
        **FEW_REGIONS,
        "model.width": 16,
        "model.head_width": 64,
        "data.image_size": (128, 128),
        "train.batch_size": 8,
        "train.steps": 1500,
        "optimizer.learning_rate": 4e-3,
    },
    "cpu": {
        **FINE_TUNING,
        **FEW_REGIONS,
        "model.head_width": 256,
        "model.frozen_blocks": all_blocks,  # These two hold if a transformer is named.
        "train.view_repeats": 4,
        "data.image_size": Measured(size_by_pixels, pixels=288 * 352, count=64),
        "train.batch_size": 4,
        "train.steps": Measured(steps_for, images=3200, epochs=8, max_images=40_000),
        "optimizer.learning_rate": 6e-4,
    },
    "accelerator": {
        **FINE_TUNING,
        **ON_ACCELERATOR,
        "model.head_width": 1024,
        "model.proposals": Measured(proposals_for, least=300),
        "model.candidates": Measured(candidates_for, per_proposal=20),
        "loss.regions": 128,
        "data.image_size": Measured(size_by_pixels, pixels=640 * 800, count=64),
        "optimizer.learning_rate": 5e-4,
    },
}

# ChainerCV's recipe for eight GPUs.
PUBLISHED = FINE_TUNING | {
    "data.image_size": (600, 1000),
    "data.by_orientation": True,
    "data.mask_size": 112,
    "model.name": "resnet101",
    "model.width": 64,
    "model.stride": 16,
    "model.head_width": 1024,
    "model.anchor_ratios": (0.5, 1, 2),
    "model.candidates": 6000,
    "model.proposals": 300,
    "train.batch_size": 8,
    "train.matmul_precision": None,
    "optimizer.name": "sgd",
    "optimizer.learning_rate": 5e-4,
    "optimizer.base_batch_size": 1,
    "optimizer.rate_in_velocity": True,
    "optimizer.weight_decay": 5e-4,
    "optimizer.no_decay": (),
    "optimizer.rate_multipliers": (("reduce", 3),),
    "optimizer.freeze": ("backbone/stem", "backbone/stage1_*", "backbone/*/norm"),
    "optimizer.clip_norm": None,
    "optimizer.average_decay": 0,
    "schedule.name": "multistep",
    "schedule.unit": "epochs",
    "schedule.warmup_steps": 0,
    "eval.score": "mask_ap50",
    "augment.zoom": (1, 1),
    "augment.colour": 0,
    "loss.regions": 128,
    "loss.object_share": 0.25,
    "loss.whole_anchors": True,
    "test.max_detections": 100,
    "test.shown_score": 0.7,
}
# How the presets differ from the original:
# - The backbone starts from timm's weights, which stride in a block's 3x3 convolution and expect
#   standardised RGB. For Caffe's, under timm's names and in RGB order, set `model.caffe=True`,
#   `model.pretrained=FILE`, `model.mean=(0.483, 0.4545, 0.404)` and a `model.std` of three times
#   0.003922. No such file has been tried, and the stem's epsilon stays 1e-5.
# - Images are padded to 608x1008 or 1008x608, and each batch holds one of the two shapes. Anchors
#   and pooling leave the padding out, but the convolutions see it.
# - A mask reaches the device on a grid of `data.mask_size` over its box.
# - An object that no anchor overlaps makes none positive, an image without objects trains as
#   background, and a decoded box can grow a thousandfold at most.
PRESETS = {
    "sbd": {
        **PUBLISHED,
        "description": "ChainerCV's recipe for SBD. Foveal has not reproduced its score.",
        "preset.data": "SBD: benchmark.tgz with the list train_noval.txt, as docs/fcis.md explains",
        "preset.classes": 20,
        "preset.images": 5623,
        "preset.score": 0.641,
        "preset.metric": "voc07_ap50",
        "preset.split": "val",
        "preset.split_images": 5732,
        "preset.tolerance": 0.01,
        # The score is of one GPU, and none is published for eight.
        "preset.settings": (("train.batch_size", 1), ("train.devices", 1)),
        "data.max_objects": 64,
        "model.anchor_sizes": (128, 256, 512),
        "model.min_proposal": 16,
        "train.epochs": 42,
        "schedule.milestones": (28,),
        "eval.at_epochs": (28,),
        "loss.background_from": 0.1,
        "test.min_side": 16,
    },
    "coco": {
        **PUBLISHED,
        "description": "ChainerCV's recipe for COCO. Foveal records no published score for it.",
        "preset.data": "COCO 2017: train2017, val2017 and annotations from cocodataset.org",
        "preset.classes": 80,
        "preset.images": 118_287,
        "data.max_objects": 104,
        "model.anchor_sizes": (64, 128, 256, 512),
        "train.epochs": 18,
        "schedule.milestones": (12,),
        "eval.at_epochs": (12,),
    },
}


def get_config(preset: str | None = None) -> ConfigDict:
    return default_config("fcis", RECIPES, presets=PRESETS, preset=preset)
