"""Deep Layer Aggregation (DLA) backbones (Yu et al., 2018)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from models.layers import ConvNorm, max_pool


class Design(NamedTuple):
    depths: tuple[int, ...]  # Of the trees at levels 2 to 5.
    bottleneck: bool = True
    residual_root: bool = True


DLAS = {
    "dla34": Design((1, 2, 2, 1), bottleneck=False, residual_root=False),
    "dla60": Design((1, 2, 3, 1), residual_root=False),
    "dla102": Design((1, 3, 4, 1)),
    "dla169": Design((2, 3, 5, 1)),
}


class DLABlock(nn.Module):
    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: jax.Array, shortcut: jax.Array) -> jax.Array:
        if self.bottleneck:
            x = ConvNorm(self.width // 2, 1, name="unit1")(x)
            x = ConvNorm(self.width // 2, 3, self.stride, name="unit2")(x)
            x = ConvNorm(self.width, 1, relu=False, name="unit3")(x)
        else:
            x = ConvNorm(self.width, 3, self.stride, name="unit1")(x)
            x = ConvNorm(self.width, 3, relu=False, name="unit2")(x)
        return nn.relu(x + shortcut)


class Tree(nn.Module):
    """Two blocks or subtrees in a row. The last root node aggregates their outputs and `extras`.

    The original also builds a shortcut for each tree deeper than 1, and never uses it.
    """

    design: Design
    depth: int
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array, extras: list[jax.Array]) -> jax.Array:
        if self.depth > 1:
            first = Tree(self.design, self.depth - 1, self.width, self.stride, name="tree1")(x, [])
            subtree = Tree(self.design, self.depth - 1, self.width, 1, name="tree2")
            return subtree(first, [*extras, first])
        shortcut = max_pool(x, size=2, stride=2) if self.stride > 1 else x
        if x.shape[-1] != self.width:
            shortcut = ConvNorm(self.width, 1, relu=False, name="shortcut")(shortcut)
        first = DLABlock(self.width, self.stride, self.design.bottleneck, name="tree1")(x, shortcut)
        second = DLABlock(self.width, 1, self.design.bottleneck, name="tree2")(first, first)
        children = jnp.concatenate([second, first, *extras], -1)
        root = ConvNorm(self.width, 1, relu=False, name="root")(children)
        return nn.relu(root + second if self.design.residual_root else root)


class DLA(nn.Module):
    """Standardised images `[N, H, W, C]` to five maps, at strides 2, 4, 8, 16 and 32.

    Height and width must be multiples of 32. The published networks have a `width` of 64.
    """

    variant: str = "dla34"
    width: int = 64
    remat: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> list[jax.Array]:
        design, tree = DLAS[self.variant], nn.remat(Tree) if self.remat else Tree
        x = ConvNorm(self.width // 4, name="level0")(ConvNorm(self.width // 4, 7, name="stem")(x))
        features = [x := ConvNorm(self.width // 2, 3, 2, name="level1")(x)]
        for index, depth in enumerate(design.depths):
            extras = [max_pool(x, size=2, stride=2)] if index else []
            width = self.width << index + design.bottleneck
            features.append(x := tree(design, depth, width, 2, name=f"level{index + 2}")(x, extras))
        return features
