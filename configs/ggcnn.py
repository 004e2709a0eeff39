"""Grasp detection with GG-CNN. See docs/ggcnn.md.

python main.py --config=configs/ggcnn.py[:PRESET] [--config.data.path=DIR]
"""

from collections.abc import Callable

from ml_collections import ConfigDict

from configs.base import default_config


def get_config(preset: str | None = None) -> ConfigDict:
    config = default_config("ggcnn")
    config.optimizer.update(clip_norm=5.0, average_decay=0.98)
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
