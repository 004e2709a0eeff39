"""A backbone of your own, with its strides and its weights: here the stem of timm's ResNet-18.

foveal --import=examples/pretrained_backbone.py --config=classification \\
    --config.model.name=resnet_stem --config.data.path=DIR
"""

import flax.linen as nn
import jax
import numpy as np

from foveal.extend import ConvNorm, max_pool, register_backbone


class Stem(nn.Module):
    """Standardised images `[N, H, W, 3]` to maps at strides 2, 4, 8 and 16."""

    width: int

    @nn.compact
    def __call__(self, images: jax.Array) -> list[jax.Array]:
        maps = [ConvNorm(self.width, 7, stride=2, name="first")(images)]
        for _ in range(3):
            maps.append(max_pool(maps[-1], 3, 2, 1))
        return maps


def from_timm(tensors: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The file's tensors under the module's names, which `describe` lists."""
    norm = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}
    renamed = {f"first/norm/{ours}": tensors[f"bn1.{theirs}"] for ours, theirs in norm.items()}
    return renamed | {"first/conv/kernel": tensors["conv1.weight"].transpose(2, 3, 1, 0)}


register_backbone(
    "resnet_stem", Stem, (2, 4, 8, 16), width=64, weights="timm/resnet18.a1_in1k", convert=from_timm
)
