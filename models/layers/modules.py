"""Convolution layers as Flax modules."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer
from jax.typing import DTypeLike

from models.layers import ops
from models.layers.norm import BatchNorm
from models.layers.stock import Window

#: Uniform within 1 / sqrt(fan in), PyTorch's default, as in the published recipes.
fan_in_uniform = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


class Conv(nn.Module):
    """A convolution padded equally on every side, also when strided (unlike Flax's `SAME`)."""

    features: int
    size: int = 3
    stride: int = 1
    dilation: int = 1
    depthwise: bool = False
    use_bias: bool = True
    kernel_init: Initializer = fan_in_uniform
    bias_init: Initializer = nn.initializers.zeros
    padding: int | None = None  # By default what keeps the size of an unstrided, odd kernel.
    matmul_dtype: DTypeLike | None = None  # For a wide 1x1 convolution on a CPU.

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.size, self.size, 1 if self.depthwise else x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape, jnp.float32)
        padding = (self.size - 1) // 2 * self.dilation if self.padding is None else self.padding
        window = Window(self.size, self.stride, padding, self.dilation)
        y = ops.conv(x, kernel.astype(x.dtype), window, self.depthwise, self.matmul_dtype)
        if self.use_bias:
            y += self.param("bias", self.bias_init, (self.features,), jnp.float32).astype(x.dtype)
        return y


class ConvTranspose(nn.Module):
    """A transposed convolution; the defaults double height and width."""

    features: int
    size: int = 4
    stride: int = 2
    padding: int = 1
    extra: int = 0  # Output padding: more rows at the bottom and columns at the right.
    kernel_init: Initializer = fan_in_uniform
    bias_init: Initializer | None = None  # None leaves the bias out.

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.size, self.size, self.features, x.shape[-1])
        kernel = self.param("kernel", self.kernel_init, shape, jnp.float32)
        window = Window(self.size, self.stride, self.padding)
        y = ops.conv_transpose(x, kernel.astype(x.dtype), window, self.extra)
        if self.bias_init:
            y += self.param("bias", self.bias_init, (self.features,), jnp.float32).astype(x.dtype)
        return y


class ConvNorm(nn.Module):
    """Convolution, batch norm and, unless switched off, ReLU."""

    features: int
    size: int = 3
    stride: int = 1
    dilation: int = 1
    depthwise: bool = False
    use_bias: bool = False
    relu: bool = True
    matmul_dtype: DTypeLike | None = None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.features, self.size, self.stride, self.dilation)
        x = Conv(
            *shape, self.depthwise, self.use_bias, matmul_dtype=self.matmul_dtype, name="conv"
        )(x)
        x = BatchNorm(name="norm")(x)
        return nn.relu(x) if self.relu else x
