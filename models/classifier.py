"""An image classifier: a backbone, pooling, and a head."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from models.backbones.dinov2 import Tokens
from models.layers import BatchNorm, standardise
from models.layers.feature_cache import cached
from models.layers.modules import fan_in_uniform
from models.layers.norm import IMAGENET_MEAN, IMAGENET_STD
from models.layers.ops import at_least_float32


class Classifier(nn.Module):
    """RGB images `[N, H, W, 3]` in 0..255 to logits `[N, classes]`.

    It pools a convolutional backbone's last map, or a transformer's tokens at several depths. With
    a `frozen` backbone the pooled values can be cached, which are far smaller than its maps.
    """

    backbone: nn.Module
    classes: int
    hidden: int = 0  # Channels of a hidden layer; 0 makes the head linear.
    dropout: float = 0.0
    frozen: bool = False
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        def pooled() -> jax.Array:
            found = self.backbone(standardise(images, self.dtype, self.mean, self.std))
            maps, class_tokens = found if isinstance(found, Tokens) else (found[-1:], [])
            return jnp.concatenate(
                [at_least_float32(x).mean((1, 2)) for x in maps] + class_tokens, -1
            )

        # A ViT's channels differ in variance a hundredfold, which a layer norm would keep.
        drop = nn.Dropout(self.dropout, deterministic=not self.has_rng("dropout"))
        x = drop(
            BatchNorm(name="norm")(cached(self, "pooled", pooled) if self.frozen else pooled())
        )
        if self.hidden:
            x = nn.gelu(
                nn.Dense(
                    self.hidden, kernel_init=fan_in_uniform, precision="highest", name="hidden"
                )(x)
            )
        # From zero, so that no noise from an untrained head reaches pretrained layers.
        return nn.Dense(
            self.classes, kernel_init=nn.initializers.zeros, precision="highest", name="logits"
        )(x)
