"""Object detection with DETR. See docs/detr.md.

python main.py --config=configs/detr.py[:PRESET] [--config.data.path=DIR]

With data, a run takes the recipe `cpu` or `accelerator`, and without, `generated`. Naming another
network takes that network's recipe: see `FAMILIES`. A `Measured` value is computed from the data.
"""

from ml_collections import ConfigDict

from configs.base import Families, Measured, default_config
from trainers.methods.backbones import all_blocks
from trainers.methods.detr_keys import canvas_for, queries_for, same_as_activations
from trainers.methods.measurements import batch_for, by_budget, steps_for

COMMON = {
    "optimizer.name": "adamw",
    "optimizer.weight_decay": 1e-4,
    "optimizer.clip_norm": 0.1,
    "optimizer.average_decay": 0.98,
    "schedule.name": "cosine",  # Down to 0, after a linear warm-up over a twentieth of the run.
    "loss.class_weight": 1.0,
    "loss.l1_weight": 5.0,
    "loss.giou_weight": 2.0,
    "loss.no_object_weight": 0.1,
    "data.whole_cells": True,
    "augment.zoom": (0.8, 1.25),
    "augment.shift": 0.05,
    "augment.flip": 0.5,
    "augment.colour": 0.25,
    "test.trim_bars": True,  # DETR has seen no bars, and its boxes would run into them.
}
SMALL_NETWORK = {
    "model.name": "resnet18",
    "model.pretrained": False,
    "model.stride": 16,
    "model.token_width": 64,
    "model.heads": 4,
    "model.feedforward": 128,
    "model.encoder_layers": 1,
    "model.decoder_layers": 3,
    "model.queries": Measured(queries_for, least=16),
    "train.matmul_precision": same_as_activations,
}
COCO_DETECTOR = COMMON | {
    "model.name": "resnet50",
    "model.pretrained": True,
    # As published: a few large images per device would give poor batch statistics.
    "optimizer.freeze": ("backbone/stem", "backbone/stage1_*", "backbone/*/norm"),
    "optimizer.convolution_rate": 0.1,
    "optimizer.class_head_rate": 20.0,
    "optimizer.learning_rate": 7e-5,
    "optimizer.backbone_rate": 0.05,  # Factors on the rate of a transformer's unfrozen blocks.
    "optimizer.layer_decay": 0.8,
}
ON_ACCELERATOR = {
    "train.batch_size": Measured(batch_for, per_device=16, one_more_per=400),
    # 100 epochs, but from 30,000 to a million images, and never under 30 epochs.
    "train.steps": Measured(steps_for, images=30_000, epochs=100, max_images=1e6, min_epochs=30),
}
# A CPU run that has new layers to teach does 3,800 steps of the decoder on one image. In megapixels
# of input, with the decoder as an overhead, that depends on whether the backbone trains too.
BACKBONE_FROZEN = Measured(
    steps_for, megapixels=536.5, overhead=0.1412, epochs=8, max_images=40_000
)
BACKBONE_TRAINS = Measured(steps_for, megapixels=74.5, overhead=0.0196, epochs=8, max_images=40_000)
RECIPES = {
    "generated": {
        **COMMON,
        **SMALL_NETWORK,
        "model.width": 16,
        "data.image_size": (128, 128),
        "train.batch_size": 16,
        "train.steps": 2000,
        "optimizer.learning_rate": 1e-3,
    },
    "cpu": {
        **COCO_DETECTOR,
        "model.frozen": "backbone",  # A frozen encoder hides what COCO calls background.
        "model.prototypes": True,
        "train.view_repeats": 6,
        "data.image_size": Measured(
            by_budget,
            size=Measured(canvas_for, pixels=(416 * 544, 608 * 800), object_side=48),
            teraflops=25,
        ),
        "train.batch_size": 4,
        "train.steps": Measured(steps_for, images=680, epochs=4, max_images=20_000),
        "optimizer.learning_rate": 1e-4,
    },
    "accelerator": {
        **COCO_DETECTOR,
        **ON_ACCELERATOR,
        "model.dropout": 0.1,
        "model.prototypes": True,
        "data.by_orientation": True,
        "data.image_size": Measured(canvas_for, pixels=(800 * 1088, 800 * 1088), object_side=48),
    },
    # For `predict --config=detr`, which trains nothing.
    "published": {
        **COCO_DETECTOR,
        "model.pretrained_part": "detector",
        "model.width": 64,
        "model.queries": 100,
        "data.image_size": (800, 1333),
        "data.by_orientation": True,
        "data.whole_cells": False,
        "data.max_objects": 100,
        "train.precision": "float32",
        "eval.batch_size": 1,
        "test.trim_bars": False,
        "test.max_detections": 100,
    },
}
RECIPES |= {
    "scratch_cpu": {
        **RECIPES["cpu"],
        **SMALL_NETWORK,
        "train.steps": BACKBONE_TRAINS,
        "optimizer.learning_rate": 3e-4,
    },
    "scratch_accelerator": {
        **RECIPES["accelerator"],
        "model.pretrained": False,
        "optimizer.learning_rate": 3e-4,
    },
    # Another backbone's weights, under a new transformer.
    "backbone_cpu": {**RECIPES["cpu"], "train.steps": BACKBONE_FROZEN},
    "backbone_accelerator": {**RECIPES["accelerator"], "optimizer.learning_rate": 1e-4},
    "dinov2_cpu": {
        **RECIPES["cpu"],
        "model.name": "dinov2_small",
        "model.frozen_blocks": all_blocks,
        "train.view_repeats": 4,
        "train.steps": BACKBONE_TRAINS,
    },
    "coco_generated": {**RECIPES["cpu"], "data.image_size": (128, 128), "train.steps": 2000},
}

#: The first row that fits your settings, and has a recipe for this machine, picks it.
FAMILIES: Families = [
    ({"model.pretrained": False}, "scratch"),
    ({"model.pretrained": True}, "coco"),
    ({"model.name": "resnet50"}, ""),
    ({"model.name": "dinov2_*"}, "dinov2"),
    ({"model.name": "*"}, "backbone"),
]

# How the preset differs from the original:
# - The backbone starts from timm's weights, not from torchvision's.
# - Images are zoomed, cropped by a shift, and padded to one of two canvases. The original draws
#   from eleven sizes, and crops half of the images at random.
# - Attention weights have no dropout, and the transformer starts from a normal distribution.
# - The class head has no rows for the ids that COCO leaves unused.
PRESETS = {
    # The authors' recipe for 16 GPUs, from an ImageNet backbone.
    "coco": {
        **COCO_DETECTOR,
        "description": "The authors' recipe. Foveal has not reproduced its score.",
        "preset.data": "COCO 2017: train2017, val2017 and annotations from cocodataset.org",
        "preset.classes": 80,
        "preset.images": 118_287,
        "preset.score": 0.42,
        "preset.metric": "ap",
        "preset.split": "val",
        "preset.split_images": 5000,
        "preset.tolerance": 0.005,
        "preset.settings": (("train.epochs", 500), ("schedule.milestones", (400,))),
        "data.image_size": (800, 1333),
        "data.by_orientation": True,
        "data.whole_cells": False,
        "data.max_objects": 100,
        "test.trim_bars": False,
        "model.pretrained_part": "backbone",
        "model.dropout": 0.1,
        "train.epochs": 300,
        "train.batch_size": 64,
        "optimizer.learning_rate": 1e-4,
        "optimizer.no_decay": (),
        "optimizer.average_decay": 0,
        "schedule.name": "multistep",
        "schedule.unit": "epochs",
        "schedule.milestones": (200,),
        "schedule.warmup_steps": 0,
        "augment.zoom": (0.6, 1.0),
        "augment.shift": 0.2,
        "augment.colour": 0,
        "loss.iou_targets": False,
        "test.max_detections": 100,
    },
}


def get_config(preset: str | None = None) -> ConfigDict:
    return default_config("detr", RECIPES, FAMILIES, PRESETS, preset)
