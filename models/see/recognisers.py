"""Networks that read crops `[N, views, T, h, w, 3]`, as logits `[N, T, steps, 1 + characters]`."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from models.layers import BatchNorm, ConvNorm, avg_pool, max_pool
from models.layers.ops import at_least_float32
from models.see.layers import LSTM, ResidualBlock, Unit, halve

#: Input pixels per CTC step of `LineRecogniser`.
LINE_STRIDE = 4


class LineRecogniser(nn.Module):
    """Convolutions, then an LSTM in each direction along the line. It is trained by CTC."""

    classes: int
    width: int = 32

    @nn.compact
    def __call__(self, crops: jax.Array) -> jax.Array:
        x, width = jax.lax.collapse(crops, 0, 3), self.width
        centred = at_least_float32(x) - at_least_float32(x).mean((1, 2), keepdims=True)
        contrast = jnp.square(centred).mean((1, 2, 3), keepdims=True)
        x = (centred * jax.lax.rsqrt(contrast + 1e-3)).astype(x.dtype)
        x = ConvNorm(width, 5, 2, name="unit1")(x)
        x = max_pool(ConvNorm(width * 3 // 2, name="unit2")(x), size=2, stride=2)
        x = ConvNorm(3 * width, name="unit4")(ConvNorm(3 * width, name="unit3")(x))
        x = jnp.maximum(x[:, 0:-1:2], x[:, 1::2])
        x = ConvNorm(4 * width, name="unit5")(x)
        columns = x.swapaxes(1, 2).reshape(len(x), 1, x.shape[2], -1)
        x = at_least_float32(ConvNorm(5 * width, 1, name="columns")(columns)[:, 0])
        both = LSTM(3 * width, name="forward")(x), LSTM(3 * width, name="backward")(x, reverse=True)
        x = nn.Dropout(0.1, deterministic=not self.has_rng("dropout"))(jnp.dstack([x, *both]))
        logits = nn.Dense(self.classes, precision="highest", name="characters")(x)
        return logits.reshape(len(crops), crops.shape[2], *logits.shape[1:])


class SmallRecogniser(nn.Module):
    """Predicts `length` characters per crop; with None, one each, by an LSTM across the crops."""

    classes: int
    length: int | None
    width: int = 32  # Channels of the first convolutions, as published.

    @nn.compact
    def __call__(self, crops: jax.Array) -> jax.Array:
        n, _, regions = crops.shape[:3]
        x = jax.lax.collapse(crops, 0, 3)
        if self.length:
            x = BatchNorm(epsilon=2e-5, name="input_norm")(x)
        x = avg_pool(nn.relu(Unit(self.width, stride=2, name="stem")(x)), size=2, stride=2)
        x = ResidualBlock(self.width, name="block1")(x)
        x = ResidualBlock(2 * self.width, name="block2")(x)
        x = ResidualBlock(4 * self.width, name="block3")(halve(x))
        x = at_least_float32(avg_pool(x, size=5, stride=1)).reshape(len(x), -1)
        x = nn.relu(nn.Dense(8 * self.width, precision="highest", name="reduce")(x))
        lstm = LSTM(8 * self.width, name="lstm")
        x = lstm(x, steps=self.length) if self.length else lstm(x.reshape(n, regions, -1))
        return nn.Dense(self.classes, precision="highest", name="characters")(x).reshape(
            n, regions, -1, self.classes
        )


class SignRecogniser(nn.Module):
    """The FSNS recogniser: joins a word's views, then runs a forward and a backward LSTM."""

    classes: int
    length: int
    backbone: nn.Module

    @nn.compact
    def __call__(self, crops: jax.Array) -> jax.Array:
        n, views, regions = crops.shape[:3]
        x = at_least_float32(self.backbone(jax.lax.collapse(crops, 0, 3))[-1]).mean((1, 2))
        x = x.reshape(n, views, regions, -1).swapaxes(1, 2).reshape(n * regions, -1)
        x = LSTM(512, name="forward")(
            nn.relu(nn.Dense(512, precision="highest", name="reduce")(x)), steps=self.length
        )
        x = LSTM(512, name="backward")(x, reverse=True)
        return nn.Dense(self.classes, precision="highest", name="characters")(x).reshape(
            n, regions, -1, self.classes
        )
