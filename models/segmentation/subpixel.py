"""A decoder that reads a neck's finest map by a sub-pixel convolution (Shi et al., 2016)."""

import flax.linen as nn
import jax

from models.layers import Conv, resize
from models.segmentation.network import Decoded

# Adam moves each weight at one pace, so few inputs need a gain to keep up with many.
_FINE_GAIN, _COARSE_GAIN = 3.0, 0.3


class SubpixelDecoder(nn.Module):
    """Each cell predicts 2x2 logits, which keeps thin things for less than a finer map costs.

    They are added to a linear classifier's on the last of the maps, which learns rare classes in
    few steps and leaves the outlines to the neck.
    """

    num_classes: int

    @nn.compact
    def __call__(self, maps: list[jax.Array]) -> Decoded:
        (n, rows, columns, _), zeros = maps[0].shape, nn.initializers.zeros
        x = Conv(4 * self.num_classes, 1, kernel_init=zeros, name="logits")(maps[0])
        x = x.reshape(n, rows, columns, 2, -1).swapaxes(2, 3).reshape(n, 2 * rows, 2 * columns, -1)
        coarse = Conv(self.num_classes, 1, kernel_init=zeros, name="coarse_logits")(maps[-1])
        return Decoded(maps[0], [_FINE_GAIN * x + _COARSE_GAIN * resize(coarse, x.shape[1:3])])
