"""DETR's post-norm encoder and decoder. Tokens are kept flat, as `[N * tokens, width]`."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from models.layers.ops import at_least_float32
from models.layers.transformer import Linear, attend

_EPSILON, _TEMPERATURE = 1e-5, 10_000


class TransformerShape(NamedTuple):
    """The defaults are the published model's."""

    width: int = 256
    heads: int = 8
    feedforward: int = 2048
    encoder_layers: int = 6
    decoder_layers: int = 6
    queries: int = 100


class TokenGrid(NamedTuple):
    """Where the cells of a padded map lie."""

    positions: jax.Array  # [N * cells, width]
    mask: jax.Array  # [N, cells], False for padding.


def token_grid(
    extent: jax.Array, canvas: tuple[int, ...], cells: tuple[int, ...], width: int
) -> TokenGrid:
    """Sine positions, y then x, which run up to 2 pi over the unpadded cells.

    `extent [N, 2]` is each image's (width, height) in pixels, at the top left of the `canvas`.
    That and the map's `cells` are (height, width).
    """
    channel, n = np.arange(width // 2), len(extent)
    frequencies = 2 * np.pi / _TEMPERATURE ** (channel // 2 * 4 / width)
    waves, inside = [], []
    for axis in (0, 1):
        index = np.arange(cells[axis])
        inside.append(extent[:, 1 - axis, None] > index * canvas[axis] // cells[axis])
        count = inside[-1].astype(extent.dtype).sum(1, keepdims=True)
        angles = ((index + 1) / jnp.maximum(count, 1))[..., None] * frequencies
        wave = jnp.expand_dims(jnp.sin(angles + channel % 2 * np.pi / 2), 2 - axis)
        waves.append(jnp.broadcast_to(wave, (n, *cells, width // 2)))
    mask = inside[0][:, :, None] & inside[1][:, None]
    return TokenGrid(jnp.concatenate(waves, -1).reshape(-1, width), mask.reshape(n, -1))


class _TransformerPart(nn.Module):
    shape: TransformerShape
    matmul_dtype: DTypeLike
    dropout: float  # It acts only when there is a `dropout` key.

    @nn.nowrap
    def _linear(self, name: str, x: jax.Array, features: int | None = None) -> jax.Array:
        return Linear(features or self.shape.width, self.matmul_dtype, name=name)(x)

    @nn.nowrap
    def _drop(self, x: jax.Array) -> jax.Array:
        return nn.Dropout(self.dropout, deterministic=not self.has_rng("dropout"))(x)

    @nn.nowrap
    def _add_norm(self, name: str, x: jax.Array, update: jax.Array) -> jax.Array:
        return nn.LayerNorm(_EPSILON, name=f"{name}_norm")(x + self._drop(update))

    @nn.nowrap
    def _attention(
        self, name: str, n: int, inputs: tuple[jax.Array, ...], mask: jax.Array | None
    ) -> jax.Array:
        """`inputs` are the tokens of `n` images that give the queries, the keys and the values."""
        heads = (n, -1, self.shape.heads, self.shape.width // self.shape.heads)
        pairs = zip(("query", "key", "value"), inputs, strict=True)
        q, k, v = (self._linear(f"{name}_{role}", x).reshape(heads) for role, x in pairs)
        return self._linear(f"{name}_output", attend(q, k, v, self.matmul_dtype, mask))

    @nn.nowrap
    def _feedforward(self, x: jax.Array) -> jax.Array:
        hidden = self._drop(nn.relu(self._linear("expand", x, self.shape.feedforward)))
        return self._add_norm("feedforward", x, self._linear("contract", hidden))


class _EncoderLayer(_TransformerPart):
    @nn.compact
    def __call__(self, x: jax.Array, grid: TokenGrid) -> jax.Array:
        placed = x + grid.positions
        update = self._attention("self", len(grid.mask), (placed, placed, x), grid.mask)
        return self._feedforward(self._add_norm("self", x, update))


class _DecoderLayer(_TransformerPart):
    @nn.compact
    def __call__(
        self, x: jax.Array, queries: jax.Array, memory: jax.Array, grid: TokenGrid
    ) -> jax.Array:
        n, placed = len(grid.mask), x + queries
        x = self._add_norm("self", x, self._attention("self", n, (placed, placed, x), None))
        inputs = (x + queries, memory + grid.positions, memory)
        x = self._add_norm("cross", x, self._attention("cross", n, inputs, grid.mask))
        return self._feedforward(x)


class DETREncoder(_TransformerPart):
    """A backbone's map `[N, h, w, C]` to the memory `[N, h, w, width]`."""

    @nn.compact
    def __call__(self, features: jax.Array, grid: TokenGrid) -> jax.Array:
        x = self._linear("projection", at_least_float32(features).reshape(-1, features.shape[-1]))
        for index in range(self.shape.encoder_layers):
            x = _EncoderLayer(self.shape, self.matmul_dtype, self.dropout, name=f"layer{index}")(
                x, grid
            )
        return x.reshape(*features.shape[:-1], -1)


class DETRDecoder(_TransformerPart):
    """The memory `[N, h, w, width]` to each layer's embeddings `[N, layers, queries, width]`."""

    @nn.compact
    def __call__(self, memory: jax.Array, grid: TokenGrid) -> jax.Array:
        n, size = len(memory), (self.shape.queries, self.shape.width)
        learnt = self.param("queries", nn.initializers.normal(1), size, jnp.float32)
        queries = jnp.broadcast_to(learnt, (n, *size)).reshape(-1, size[1])
        x, memory, outputs = jnp.zeros_like(queries), memory.reshape(-1, size[1]), []
        for index in range(self.shape.decoder_layers):
            x = _DecoderLayer(self.shape, self.matmul_dtype, self.dropout, name=f"layer{index}")(
                x, queries, memory, grid
            )
            outputs.append(x.reshape(n, *size))
        return nn.LayerNorm(_EPSILON, name="norm")(jnp.stack(outputs, 1))
