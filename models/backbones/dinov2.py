"""The DINOv2 vision transformer (Oquab et al., 2023), and its registers (Darcet et al., 2024)."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from models.layers.feature_cache import cached
from models.layers.ops import at_least_float32, is_portable
from models.layers.transformer import Linear, attend, gelu, matmul

#: Input pixels per token. The image is resampled so that these make one 14-pixel patch.
STRIDE = 16
_PATCH, _POSITION_GRID, _HEAD_SIZE = 14, 37, 64
_init = nn.initializers.normal(0.02)
_LayerNorm = functools.partial(nn.LayerNorm, epsilon=1e-6)


class Tokens(NamedTuple):
    """The normalised tokens after each of several blocks, shallowest first."""

    maps: list[jax.Array]  # Patch tokens, each [N, ceil(H / 16), ceil(W / 16), width].
    class_tokens: list[jax.Array]  # Each [N, width].


class TransformerBlock(nn.Module):
    """A pre-norm block with LayerScale, on `[N, tokens, width]`."""

    matmul_dtype: DTypeLike

    @nn.compact
    def __call__(self, tokens: jax.Array) -> jax.Array:
        (n, count, width), dtype = tokens.shape, self.matmul_dtype
        x = tokens.reshape(-1, width)  # XLA's CPU matmuls are fastest on two axes.
        qkv = Linear(3 * width, dtype, name="qkv")(_LayerNorm(name="norm1")(x))
        qkv = qkv.reshape(n, count, 3, max(1, width // _HEAD_SIZE), -1)
        y = Linear(width, dtype, name="out")(
            attend(qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2], dtype)
        )
        x += y * self.param("layer_scale1", nn.initializers.ones, (width,), jnp.float32)
        y = Linear(4 * width, dtype, name="mlp1")(_LayerNorm(name="norm2")(x))
        y = Linear(width, dtype, name="mlp2")(gelu(y))
        x += y * self.param("layer_scale2", nn.initializers.ones, (width,), jnp.float32)
        return x.reshape(tokens.shape)


def _cubic(d: np.ndarray, a: float) -> np.ndarray:
    """Keys' kernel at distances `d` of up to 2."""
    return np.where(d <= 1, ((a + 2) * d - a - 3) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4))


def _bicubic_matrix(old: int, new: int) -> np.ndarray:
    """`[new, old]` weights of PyTorch's bicubic resize (a = -0.75, corners not aligned)."""
    places = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(places).astype(int) + np.arange(-1, 3)
    weights = _cubic(np.abs(places - taps), a=-0.75)
    matrix = np.zeros((new, old), np.float32)
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), weights)
    return matrix


def _antialiased_matrix(old: int, new: int) -> np.ndarray:
    """The same with `antialias=True`, for which PyTorch takes Pillow's kernel (a = -0.5)."""
    places = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    distances = np.abs(places - np.arange(old)) / max(old / new, 1)
    weights = _cubic(np.minimum(distances, 2), a=-0.5)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _bilinear_matrix(old: int, new: int) -> np.ndarray:
    places = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    return np.maximum(1 - np.abs(places - np.arange(old)), 0).astype(np.float32)


class PatchEmbedding(nn.Module):
    """Images `[N, H, W, 3]` to `[N, tokens, width]`: the class token, registers, then patches."""

    width: int
    matmul_dtype: DTypeLike
    registers: int = 0

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        width, grid = self.width, _POSITION_GRID
        kernel = self.param("kernel", _init, (_PATCH, _PATCH, 3, width), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (width,), jnp.float32)
        class_token = self.param("class_token", _init, (width,), jnp.float32)
        positions = self.param("positions", _init, (1 + grid**2, width), jnp.float32)

        n, (rows, columns) = len(images), _token_grid(images)
        below, right = rows * STRIDE - images.shape[1], columns * STRIDE - images.shape[2]
        x = jnp.pad(at_least_float32(images), ((0, 0), (0, below), (0, right), (0, 0)))
        x = x.reshape(n, rows, STRIDE, columns, -1).swapaxes(2, 3).reshape(n * rows * columns, -1)
        # A bilinear resize by 14/16 never reads across a patch's border, so it folds into the
        # kernel exactly.
        shrink = _bilinear_matrix(STRIDE, _PATCH).T
        kernel = _resample(kernel.reshape(_PATCH, _PATCH, -1), shrink, shrink)
        x = matmul(x, kernel.reshape(-1, width), self.matmul_dtype).reshape(n, -1, width) + bias
        # The models with registers were published with another resize of the positions.
        matrix = _antialiased_matrix if self.registers else _bicubic_matrix
        resize = matrix(grid, rows), matrix(grid, columns)
        x += _resample(positions[1:].reshape(grid, grid, width), *resize).reshape(-1, width)
        first = [jnp.broadcast_to(class_token + positions[0], (n, 1, width))]
        if self.registers:
            registers = self.param("registers", _init, (self.registers, width), jnp.float32)
            first.append(jnp.broadcast_to(registers, (n, *registers.shape)))
        return jnp.concatenate([*first, x], 1)


def _resample(x: jax.Array, rows: np.ndarray, columns: np.ndarray) -> jax.Array:
    """`x [H, W, C]` under the weights `rows [new H, H]` and `columns [new W, W]`."""
    x = jnp.einsum("ih,hwc->iwc", rows, x, precision="highest")
    return jnp.einsum("jw,iwc->ijc", columns, x, precision="highest")


def _token_grid(images: jax.Array) -> tuple[int, int]:
    return -(-images.shape[1] // STRIDE), -(-images.shape[2] // STRIDE)


class DinoV2(nn.Module):
    """Standardised images `[N, H, W, 3]` of any size to `Tokens`, or through `adapter` to maps.

    Attributes:
        width: Channels of a token.
        depth: The number of blocks.
        frozen_blocks: The embedding and this many blocks get no gradient, and their output can be
            cached. With 0, everything trains.
        matmul_dtype: Of the matmuls' operands. Sums, residuals, norms and softmax are float32.
        remat: Recompute each block in the backward pass, to save memory.
        adapter: Makes a feature pyramid from the images and the `Tokens`.
        registers: Learnt tokens without a position, which the blocks use and no output holds.
    """

    width: int = 384
    depth: int = 12
    frozen_blocks: int = 0
    matmul_dtype: DTypeLike = jnp.float32
    remat: bool = False
    adapter: nn.Module | None = None
    registers: int = 0

    @nn.compact
    def __call__(self, images: jax.Array) -> Tokens | list[jax.Array]:
        block = nn.remat(TransformerBlock) if self.remat else TransformerBlock
        taps = {max(1, self.depth * quarters // 4) for quarters in (2, 3, 4)}

        @jax.jit
        def traced_once(params: Any, x: jax.Array) -> Any:
            return block(self.matmul_dtype, parent=None).apply({"params": params}, x)

        def run(x: jax.Array, blocks: range) -> list[jax.Array]:
            """The tokens at each tap before the end of `blocks`, and at their end."""
            outputs = []
            for index in blocks:
                if index in taps:
                    outputs.append(x)
                if self.is_initializing() or is_portable():
                    x = block(self.matmul_dtype, name=f"block{index}")(x)
                else:
                    x = traced_once(self.get_variable("params", f"block{index}"), x)
            return [*outputs, x]

        def run_frozen() -> jax.Array:
            return jnp.stack(run(embed(rgb), range(self.frozen_blocks)), 1)

        embed = PatchEmbedding(self.width, self.matmul_dtype, self.registers, name="embedding")
        # A grasping network's input is depth alone, or depth before colour.
        rgb = jnp.broadcast_to(images[..., -3:], (*images.shape[:3], 3))
        if self.frozen_blocks:
            *tapped, x = jnp.unstack(cached(self, "tokens", run_frozen), axis=1)
        else:
            tapped, x = [], embed(rgb)
        norm = _LayerNorm(name="norm")
        tapped = [norm(x) for x in (*tapped, *run(x, range(self.frozen_blocks, self.depth)))]
        maps = [
            x[:, 1 + self.registers :].reshape(len(x), *_token_grid(images), -1) for x in tapped
        ]
        tokens = Tokens([x.astype(images.dtype) for x in maps], [x[:, 0] for x in tapped])
        return self.adapter(images, tokens) if self.adapter else tokens
