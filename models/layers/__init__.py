"""Flax layers over channels-last maps `[batch, height, width, channels]`.

Parameters are float32. Every layer computes in the dtype of its input, so a network sets its
precision by casting its input once.
"""

from models.layers.deformable import DeformableConvNorm
from models.layers.modules import Conv, ConvNorm, ConvTranspose
from models.layers.norm import BatchNorm, standardise
from models.layers.ops import max_pool
from models.layers.resampling import (
    LearntUpsample,
    adaptive_avg_pool,
    avg_pool,
    repeat_edges,
    resize,
)

__all__ = [
    "BatchNorm",
    "Conv",
    "ConvNorm",
    "ConvTranspose",
    "DeformableConvNorm",
    "LearntUpsample",
    "adaptive_avg_pool",
    "avg_pool",
    "max_pool",
    "repeat_edges",
    "resize",
    "standardise",
]
