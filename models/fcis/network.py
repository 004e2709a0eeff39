"""The convolutional part of FCIS: a backbone, the proposal network and the score maps."""

import functools
import math
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from models.fcis.pooling import GROUPS
from models.layers import Conv, resize, standardise
from models.layers.norm import IMAGENET_MEAN, IMAGENET_STD
from models.layers.ops import at_least_float32


class ScoreMaps(NamedTuple):
    """FCIS's outputs for N images, on a grid of h by w cells with A anchors in all."""

    anchor_logits: jax.Array  # [N, A, 2] for background and object.
    anchor_offsets: jax.Array  # [N, A, 4]
    class_maps: jax.Array  # [N, h, w, 7, 7, 2 * (1 + classes)], as pairs of outside and inside.
    box_maps: jax.Array  # [N, h, w, 7, 7, 4]
    extent: jax.Array  # [N, 2] the (width, height) of the image within its padding.
    scale: jax.Array  # [N] the scale factor from the original image to the network's input.


class FCIS(nn.Module):
    backbone: nn.Module
    classes: int
    anchors_per_cell: int = 9
    proposal_width: int = 512
    head_width: int = 1024
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    dtype: DTypeLike = jnp.float32
    level: int = -2  # The backbone's map that sets the grid of cells.

    @nn.compact
    def __call__(self, images: jax.Array, extent: jax.Array, scale: jax.Array) -> ScoreMaps:
        """`images [N, H, W, 3]` are RGB in 0..255. `extent` and `scale` pass through."""
        conv = functools.partial(Conv, kernel_init=nn.initializers.normal(0.01))

        def read(name: str, x: jax.Array, *shape: int) -> jax.Array:
            y = conv(math.prod(shape), 1, name=name)(x)
            return at_least_float32(y).reshape(*y.shape[:3], *shape)

        maps = self.backbone(standardise(images, self.dtype, self.mean, self.std))
        middle, last = maps[self.level], maps[-1]
        if last.shape[1:3] != middle.shape[1:3]:  # The backbone strides where a ResNet dilates.
            last = jnp.concatenate([middle, resize(last, middle.shape[1:3])], -1)
        trunk = nn.relu(conv(self.proposal_width, name="proposal_trunk")(middle))
        reduced = nn.relu(conv(self.head_width, 1, name="reduce")(last))
        logits = read("anchor_logits", trunk, self.anchors_per_cell, 2).reshape(len(images), -1, 2)
        deltas = read("anchor_offsets", trunk, self.anchors_per_cell, 4).reshape(len(images), -1, 4)
        class_maps = read("class_maps", reduced, GROUPS, GROUPS, 2 * (1 + self.classes))
        # The original has offsets for the background too, which nothing reads.
        box_maps = read("box_maps", reduced, 2, GROUPS, GROUPS, 4)[:, :, :, 1]
        return ScoreMaps(logits, deltas, class_maps, box_maps, extent, scale)
