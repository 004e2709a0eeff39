"""Normalisation of images and of activations."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from models.layers import ops

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def standardise(
    images: jax.Array,
    dtype: DTypeLike,
    mean: tuple[float, ...] = IMAGENET_MEAN,
    std: tuple[float, ...] = IMAGENET_STD,
) -> jax.Array:
    """RGB `images [..., 3]` in 0..255 to network input; `mean` and `std` are on a scale of 0..1."""
    if ops.is_portable():  # ONNX Runtime is slow to broadcast along an axis of three.
        rows = images.reshape(*images.shape[:-2], -1)
        centre, spread = (np.tile(np.array(x, np.float32), images.shape[-2]) for x in (mean, std))
        return ((rows / 255 - centre) / spread).reshape(images.shape).astype(dtype)
    return ((images / 255 - jnp.array(mean)) / jnp.array(std)).astype(dtype)


class BatchNorm(nn.Module):
    """Batch normalisation over the global batch.

    It uses and tracks the batch's statistics when the `batch_stats` collection is mutable, unless
    the `frozen` collection marks this layer. Otherwise it uses the stored ones.
    """

    momentum: float = 0.9
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, shape, jnp.float32)
        mean = self.variable("batch_stats", "mean", jnp.zeros, shape, jnp.float32)
        var = self.variable("batch_stats", "var", jnp.ones, shape, jnp.float32)
        wide = ops.at_least_float32(x)
        training = self.is_mutable_collection("batch_stats") and not self.is_initializing()
        if training and not self.has_variable("frozen", "mean"):
            axes = tuple(range(x.ndim - 1))
            mu = wide.mean(axes)
            sigma2 = jnp.maximum(jnp.square(wide).mean(axes) - jnp.square(mu), 0)
            mean.value += (1 - self.momentum) * (mu - mean.value)
            var.value += (1 - self.momentum) * (sigma2 - var.value)
        else:
            mu, sigma2 = mean.value, var.value
        gain = scale * jax.lax.rsqrt(sigma2 + self.epsilon)
        if ops.is_portable():  # Runtimes fold this form into the convolution before it.
            return (wide * gain + (bias - mu * gain)).astype(x.dtype)
        return ((wide - mu) * gain + bias).astype(x.dtype)
