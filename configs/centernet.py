"""Object detection with CenterNet. See docs/centernet.md.

python main.py --config=configs/centernet.py[:PRESET] [--config.data.path=DIR]

With data, a run takes the recipe `cpu` or `accelerator`, and without, `generated`. Naming another
network takes that network's recipe: see `FAMILIES`. A `Measured` value is computed from the data.
"""

from ml_collections import ConfigDict

from configs.base import Families, Measured, default_config
from trainers.methods.backbones import all_blocks
from trainers.methods.measurements import (
    batch_for,
    by_budget,
    by_object_side,
    detections_for,
    size_by_pixels,
    size_for_objects,
    size_of_area,
    steps_for,
)

COMMON = {
    "optimizer.name": "adamw",
    "optimizer.weight_decay": 0.01,
    "optimizer.clip_norm": 35.0,
    "optimizer.average_decay": 0.98,  # Of the EMA that is scored and predicts.
    "schedule.name": "cosine",  # Down to 0, after a linear warm-up over a twentieth of the run.
    "augment.zoom": (0.8, 1.25),
    "augment.shift": 0.05,
    "augment.flip": 0.5,
    "augment.colour": 0.25,
}
# A focal loss on the heatmap and a loss on the predicted IoU, both at weight 1, and GIoU on the
# boxes of the first and the refining pass.
DISTANCES = COMMON | {"model.boxes": "distances", "loss.giou_weight": 5.0}
DINOV2 = DISTANCES | {
    "model.name": "dinov2_small",
    "model.pretrained": True,
    "optimizer.backbone_rate": 0.05,  # Factors on the rate of those blocks that are not frozen.
    "optimizer.layer_decay": 0.8,
    "augment.zoom": (0.75, 1.33),
    "augment.aspect": 1.25,
    "augment.mosaic": 0.5,
    "test.flip": True,
}
ON_ACCELERATOR = {
    # 16 images, and on several devices one more per 400 in the set, up to 16 for each device.
    "train.batch_size": Measured(batch_for, per_device=16, one_more_per=400),
    # 100 epochs, but from 30,000 to a million images, and never under 30 epochs.
    "train.steps": Measured(steps_for, images=30_000, epochs=100, max_images=1e6, min_epochs=30),
}
RECIPES = {
    "generated": {
        **DISTANCES,
        "model.name": "resnet18_narrow",
        "model.widths": (48, 64),
        "model.head_width": 48,
        "data.image_size": (128, 128),
        "train.batch_size": 8,
        "train.steps": 1800,
        "optimizer.learning_rate": 5e-3,
    },
    "cpu": {
        **DINOV2,
        "model.frozen_blocks": all_blocks,
        "train.view_repeats": 7,  # Steps per augmented view, whose features are computed once.
        # The neck ends at stride 4 if some class is under 18 pixels in the input, and else at 8.
        "model.widths": Measured(by_object_side, under=18, small=(32, 48, 64), large=(48, 64)),
        "model.head_width": 48,
        # The fewest tokens of 16x16 pixels, in this range, at which each class spans 24 pixels.
        "data.image_size": Measured(
            by_budget,
            size=Measured(size_for_objects, tokens=(384, 1024), object_side=24),
            teraflops=25,
        ),
        "train.batch_size": 4,
        # Such small objects are learnt slowly, and get twice the megapixels of input.
        "train.steps": Measured(
            by_object_side,
            under=18,
            small=Measured(steps_for, megapixels=614.4, epochs=21, max_images=105_000),
            large=Measured(steps_for, megapixels=315, epochs=10, max_images=50_000),
        ),
        "optimizer.learning_rate": 2e-3,
    },
    "accelerator": {
        **DINOV2,
        **ON_ACCELERATOR,
        "model.frozen_blocks": 0,
        "model.widths": Measured(by_object_side, under=18, small=(48, 96, 192), large=(96, 192)),
        "model.head_width": 96,
        "data.image_size": Measured(size_for_objects, tokens=(1024, 2560), object_side=24),
        "optimizer.learning_rate": 1e-3,
    },
}

# `--latency_ms` takes the first of these that is fast enough somewhere in its range of pixels.
FAST = {
    "data.image_size": Measured(size_of_area),
    "test.flip": False,
    "test.max_detections": Measured(detections_for, least=30),
}
FAST_DINOV2 = FAST | {"data.pixel_range": (224 * 256, 512 * 640)}
FAST_RESNET = FAST | {
    "model.name": "resnet18",
    "data.pixel_range": (192 * 256, 512 * 640),
    "optimizer.rate_multipliers": (("backbone", 0.2),),
}
FASTEST = FAST_RESNET | {"model.stages": 3, "data.pixel_range": (96 * 96, 256 * 320)}
NARROW = {"model.widths": (48, 64), "model.head_width": 48}
RESNET_TRAINS = {
    "optimizer.freeze": ("backbone/stem", "backbone/stage1_*"),
    "train.steps": Measured(steps_for, images=4800, epochs=10, max_images=50_000),
}
RECIPES |= {
    "fast_dinov2_cpu": RECIPES["cpu"] | FAST_DINOV2,
    "fast_resnet_cpu": RECIPES["cpu"] | FAST_RESNET | RESNET_TRAINS,
    "fastest_cpu": RECIPES["cpu"] | FASTEST | RESNET_TRAINS,
    "fast_dinov2_accelerator": RECIPES["accelerator"] | FAST_DINOV2 | NARROW,
    "fast_resnet_accelerator": RECIPES["accelerator"] | FAST_RESNET | NARROW,
    "fastest_accelerator": RECIPES["accelerator"] | FASTEST | NARROW,
}

# The paper's head: a focal loss on the heatmap at weight 1, and L1 on sizes and offsets.
SIZES = COMMON | {"model.boxes": "sizes", "loss.size_weight": 0.1, "loss.offset_weight": 1.0}
RESNET = SIZES | {
    "model.name": "resnet18",
    "model.pretrained": True,
    "model.neck": (128, 64, 64),
    "optimizer.backbone_rate": 0.05,  # These two hold if a transformer is named in its place.
    "optimizer.layer_decay": 0.8,
}
RECIPES["paper_generated"] = SIZES | {
    "model.name": "resnet18",
    "model.width": 16,
    "model.neck": (32, 32, 32),
    "model.head_width": 32,
    "data.image_size": (128, 128),
    "train.batch_size": 8,
    "train.steps": 1800,
    "optimizer.learning_rate": 5e-3,
}
RECIPES["paper_cpu"] = RESNET | {
    "model.head_width": 32,
    "optimizer.freeze": ("backbone/stem", "backbone/stage1_*"),
    "model.frozen_blocks": all_blocks,
    "train.view_repeats": 7,
    "data.image_size": Measured(size_by_pixels, pixels=256 * 320),
    "train.batch_size": 4,
    "train.steps": Measured(steps_for, images=3600, epochs=8, max_images=40_000),
    "optimizer.learning_rate": 1e-3,
}
RECIPES["paper_accelerator"] = {
    **RESNET,
    **ON_ACCELERATOR,
    "model.head_width": 64,
    "data.image_size": Measured(size_by_pixels, pixels=512 * 512),
    "optimizer.learning_rate": 5e-4,
}
RECIPES |= {
    "dla_accelerator": {
        **RECIPES["paper_accelerator"],
        "model.name": "dla34",
        "model.deformable": True,
        "model.head_width": 256,
    },
    "hourglass_generated": {
        **RECIPES["paper_generated"],
        "model.name": "hourglass104",
        "model.width": 32,
    },
    "hourglass_cpu": {
        **RECIPES["paper_cpu"],
        "model.name": "hourglass104",
        "model.pretrained": False,
        "model.width": 32,
    },
    "hourglass_accelerator": {
        **RECIPES["paper_accelerator"],
        "model.name": "hourglass104",
        "model.pretrained": False,
        "model.head_width": 256,
    },
    "dinov2_generated": {
        **RECIPES["cpu"],
        "model.pretrained": False,
        "data.image_size": (128, 128),
        "train.steps": 1800,
    },
}

#: The first row that fits your settings, and has a recipe for this machine, picks it.
#: The family "" is `generated`, `cpu` and `accelerator` themselves.
FAMILIES: Families = [
    ({"model.name": "hourglass104"}, "hourglass"),
    ({"model.name": "dla*"}, "dla"),
    ({"model.boxes": "sizes"}, "paper"),
    ({"model.name": "dinov2_*"}, "dinov2"),
    ({"model.name": "dinov2_*"}, ""),
    ({"model.name": "resnet18_narrow"}, ""),
    ({"model.pretrained": False, "data.path": "*"}, "paper"),
    ({"model.boxes": "distances"}, ""),
    ({"model.name": "*"}, "paper"),
    ({"model.pretrained": True}, "dinov2"),
]

# What the authors' and MindSpore's recipes share. `train.group_size` is their batch per device.
PUBLISHED = SIZES | {
    "description": "The authors' recipe. Foveal has not reproduced its score.",
    "preset.data": "COCO 2017: train2017, val2017 and annotations from cocodataset.org, or "
    "tfds://coco/2017",
    "preset.classes": 80,
    "preset.images": 118_287,
    "preset.metric": "ap",
    "preset.split": "val",
    "preset.split_images": 5000,
    "preset.tolerance": 0.005,  # The authors' own runs vary by up to 0.004.
    "data.image_size": (512, 512),
    "data.max_objects": 128,
    "model.size_prior": 0,
    "train.matmul_precision": None,
    "optimizer.name": "adam",
    "optimizer.weight_decay": 0,
    "optimizer.clip_norm": None,
    "optimizer.average_decay": 0,
    "schedule.name": "multistep",
    "schedule.unit": "epochs",
    "schedule.warmup_steps": 0,
    "augment.original": True,
    "augment.colour": 0.4,
    "eval.score": "ap50",
    "test.max_detections": 100,
    "test.keep_resolution": True,
    "test.flip": False,
    "test.scales": (1.0,),
}
MINDSPORE = PUBLISHED | {
    "description": "MindSpore's recipe. Foveal has not reproduced its score.",
    "seed": 317,
    "model.mean": (0.47026115, 0.44719302, 0.40789654),
    "model.std": (0.27809835, 0.27408164, 0.28863828),
    "optimizer.epsilon": 1e-7,
    "optimizer.uncorrected_epsilon": True,
    "schedule.warmup_steps": 2000,
    "loss.round_radius_up": True,
    "loss.l1_per_object": True,
    "test.nms": "soft",
}
PLAIN_NECK = {
    "model.width": 64,
    "model.neck": (256, 128, 64),
    "model.skips": False,
    "model.head_width": 64,
}
MINDSPORE_RESNET = {
    **MINDSPORE,
    **PLAIN_NECK,
    "train.epochs": 330,
    "train.batch_size": 256,
    "train.group_size": 32,
    "optimizer.learning_rate": 4.8e-4,
    "schedule.milestones": (290, 320),
}
# How the presets differ from the originals:
# - Crowds and boxes cropped to nothing are not trained as objects, images without objects are kept,
#   the Hourglass has the heatmap's prior, and ImageNet weights get RGB.
# - Colour changes saturate at 0 and 255, since images stay uint8.
# - Fresh convolutions start uniform within 1/sqrt(fan in), and transposed and output layers normal
#   at 0.01. ResNets pool with PyTorch's padding, and load timm's ImageNet weights.
# - Boxes are clipped to the image, and test canvases grow in steps of 128 pixels or more.
# - Parameter counts equal the originals', but DLA-34 leaves out 41,728 that never reach its output.
PRESETS = {
    "coco_hourglass": {
        **MINDSPORE,
        "preset.score": 0.415,
        "model.name": "hourglass104",
        "model.width": 256,
        "model.head_width": 256,
        "model.mindspore_wiring": True,
        "train.epochs": 130,
        "train.batch_size": 96,
        "train.group_size": 12,
        "optimizer.learning_rate": 2.4e-4,
        "schedule.milestones": (105, 125),
    },
    "coco_resnet101": {
        **MINDSPORE_RESNET,
        "preset.score": 0.345,
        "model.name": "resnet101",
    },
    "coco_resnet50": {
        **MINDSPORE_RESNET,
        "preset.score": 0.302,
        "model.name": "resnet50",
    },
    "coco_resnet18": {
        **MINDSPORE_RESNET,
        "description": "MindSpore's recipe for ResNet-50, on a ResNet-18. No score is published.",
        "model.name": "resnet18",
    },
    "coco_dla34": {
        **PUBLISHED,
        "preset.score": 0.374,
        "model.name": "dla34",
        "model.width": 64,
        "model.pretrained": True,
        "model.deformable": True,
        "model.head_width": 256,
        "train.epochs": 230,
        "train.batch_size": 128,
        "train.group_size": 16,
        "optimizer.learning_rate": 5e-4,
        "schedule.milestones": (180, 210),
    },
    "voc_resnet18": {
        **PUBLISHED,
        **PLAIN_NECK,
        "preset.data": "Pascal VOC: a VOCdevkit folder with 2007 trainval and test and "
        "2012 trainval",
        "preset.classes": 20,
        "preset.images": 16_551,
        "preset.score": 0.726,
        "preset.metric": "voc07_ap",
        "preset.split": "test",
        "preset.split_images": 4952,
        "preset.tolerance": 0.01,  # What the authors' own runs vary by.
        "data.image_size": (384, 384),
        "data.max_objects": 50,
        "data.train_split": "trainval",
        "model.name": "resnet18",
        "model.pretrained": True,
        "model.deformable": True,
        "train.epochs": 70,
        "train.batch_size": 32,
        "train.group_size": 32,
        "optimizer.learning_rate": 1.25e-4,
        "schedule.milestones": (45, 60),
        "test.keep_resolution": False,
        "test.flip": True,
    },
}


def get_config(preset: str | None = None) -> ConfigDict:
    return default_config("centernet", RECIPES, FAMILIES, PRESETS, preset)
