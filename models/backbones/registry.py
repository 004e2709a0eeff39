"""Users' own backbones."""

import importlib.metadata
from collections.abc import Callable

import flax.linen as nn

from models.errors import ModelError

#: Takes `model.width`, and gives a module from images to four maps, at strides 4, 8, 16 and 32.
Backbone = Callable[[int], nn.Module]
_ENTRY_POINTS = "foveal.backbones"
_REGISTERED: dict[str, Backbone] = {}


def register_backbone(name: str, make: Backbone) -> None:
    """Offers it as detection's `model.name` and segmentation's `model.backbone`."""
    if name.startswith(("resnet", "dla", "stdc", "hourglass", "unet")):
        raise ModelError(
            f"A backbone's name cannot begin as a built-in one's does, as {name} does."
        )
    _REGISTERED[name] = make


def find(name: object) -> Backbone | None:
    """One that has been imported, or that an installed package offers."""
    if not isinstance(name, str):
        return None
    if name not in _REGISTERED:
        for entry_point in importlib.metadata.entry_points(group=_ENTRY_POINTS, name=name):
            entry_point.load()
    return _REGISTERED.get(name)
