"""Grasp detection with GG-CNN. Scores, times and the presets' sources are in docs/ggcnn.md.

python main.py --config=configs/ggcnn.py[:PRESET] [--config.data.path=DIR]
"""

from collections.abc import Callable

from ml_collections import ConfigDict

from configs.base import base_config, section


def get_config(preset: str | None = None) -> ConfigDict:
    config = base_config("ggcnn")
    # `data.image_size` is the training crop. Evaluation and prediction see whole images.
    config.data.update(
        channels="depth",  # depth, rgb or rgbd.
        short_side=None,  # Images are resized so that their shorter side is this,
        scale=None,  # or else, if this is set, their sides are divided by it.
        split=0.8,  # The share to train on, if the set has no splits of its own.
        ds_rotate=0.0,  # Moves this share to the end first, which gives folds.
        split_by=None,  # image or object. By default object, where the names tell.
        camera="realsense",  # GraspNet: realsense or kinect.
        best_grasps=0.05,  # GraspNet: the share of each frame's grasps to keep.
    )
    config.model.update(
        name="ggcnn2",  # ggcnn, ggcnn2, ggcnn3 or grconvnet.
        backbone=None,  # ggcnn3: dla34, dla60 (the default), dla102 or dla169.
        width=None,  # Channels. By default as published.
        max_opening=None,  # In the network's pixels. By default it follows the labels.
        remove_table=True,  # Subtract the depth's main plane, and not just its mean.
        depth_gain=10.0,  # Depth is multiplied by this, and clipped to 1.
    )
    config.optimizer.update(clip_norm=5.0, average_decay=0.98)

    config.augment = section(
        rotate="any",  # any, quarter or off.
        zoom=(0.8, 1.25),
        shift=0.3,  # A crop's distance from one label, as a share of it. 0 centres it on them all.
        flip=0.5,
        depth_noise=0.003,  # The height of smooth waves that are added, in metres.
    )
    config.loss = section(name="masked")  # masked, squared (GG-CNN) or smooth_l1 (GR-ConvNet).
    config.test = section(
        grasps=5,  # The most per image, and the N of the top-N score.
        min_quality=0.2,
        blur=None,  # Sigma. This and the next two are in the network's pixels.
        peak_distance=None,
        border=0,  # No grasp is centred this near to the edge.
        paper_crop=None,  # Score a crop of this side around the labels, as the papers do.
        intrinsics=None,  # (fx, fy, cx, cy) or a camera matrix's file, for grasps in metres.
    )
    if preset:
        PRESETS[preset](config)
    return config


def _published(config: ConfigDict, data: str, images: int) -> None:
    config.description = "The original's recipe, for which it reports no score."
    config.preset.update(data=data, classes=0, images=images)
    config.data.update(image_size=(300, 300), split=0.9, split_by="image")
    config.model.update(name="ggcnn", max_opening=150, remove_table=False, depth_gain=1.0)
    config.train.update(epochs=50, steps_per_epoch=1000, batch_size=8)
    config.optimizer.update(name="adam", learning_rate=1e-3, clip_norm=None, average_decay=0)
    config.schedule.update(name="exponential", unit="epochs", every=1, factor=0.95, warmup_steps=0)
    config.eval.update(batch_size=10, max_batches=25)
    config.augment.update(rotate="quarter", zoom=(1, 2), shift=0, flip=0, depth_noise=0)
    config.loss.name = "squared"
    config.test.update(blur=2, peak_distance=20)


def _cornell(config: ConfigDict) -> None:
    data = "the Cornell Grasping Dataset: its folders 01 to 10, with point clouds or depth TIFFs"
    _published(config, data, images=796)
    config.description = "The published score is 0.73, on crops. Foveal has not reproduced it."
    config.data.scale = 1


def _jacquard(config: ConfigDict) -> None:
    _published(config, "Jacquard, from jacquard.liris.cnrs.fr", images=49_000)
    config.data.short_side = 300


def _graspnet(config: ConfigDict) -> None:
    _published(config, "GraspNet-1Billion with its rectangle labels, from graspnet.net", 25_600)
    config.data.update(image_size=(480, 480), channels="rgbd", scale=1)
    config.train.update(steps_per_epoch=800, batch_size=32)


PRESETS: dict[str, Callable[[ConfigDict], None]] = {
    "cornell": _cornell,
    "jacquard": _jacquard,
    "graspnet": _graspnet,
}
