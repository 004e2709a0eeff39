"""Flax layers over channels-last maps `[batch, height, width, channels]`.

Parameters are float32. Every layer computes in the dtype of its input, so a network sets its
precision by casting its input once.
"""

from models.layers.modules import Conv, ConvNorm, ConvTranspose
from models.layers.norm import BatchNorm, standardise
from models.layers.ops import max_pool
from models.layers.resampling import adaptive_avg_pool, avg_pool, resize

__all__ = [
    "BatchNorm",
    "Conv",
    "ConvNorm",
    "ConvTranspose",
    "adaptive_avg_pool",
    "avg_pool",
    "max_pool",
    "resize",
    "standardise",
]
