"""Transformer layers in the form that XLA runs fastest: matmuls on two or three axes.

Operands are rounded to `matmul_dtype`. Sums, residuals, norms and softmax stay in float32.
"""

import contextlib
import contextvars
import functools
from collections.abc import Iterator

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from models.layers import fused_attention
from models.layers.precision import exact

_init = nn.initializers.normal(0.02)
_KERNELS: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("kernels", default=None)


def _dot(a: jax.Array, b: jax.Array) -> jax.Array:
    sums = jnp.promote_types(a.dtype, jnp.float32)
    return jnp.matmul(a, b, precision=exact(a.dtype), preferred_element_type=sums)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def matmul(a: jax.Array, b: jax.Array, dtype: DTypeLike) -> jax.Array:
    """`a [..., i, k] @ b [..., k, j]`, with operands rounded to `dtype` and sums in float32.

    JAX's own gradient would multiply in float32, the type of the cotangent.
    """
    return _dot(a.astype(dtype), b.astype(dtype))


def _matmul_forward(
    a: jax.Array, b: jax.Array, dtype: DTypeLike
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    a, b = a.astype(dtype), b.astype(dtype)
    return _dot(a, b), (a, b)


def _matmul_backward(
    dtype: DTypeLike, operands: tuple[jax.Array, jax.Array], grad: jax.Array
) -> tuple[jax.Array, jax.Array]:
    a, b = operands
    if jax.default_backend() != "cpu" or dtype == jnp.float32:
        grad = grad.astype(dtype)
        return _dot(grad, b.mT), _dot(a.mT, grad)
    if a.ndim > 2:  # XLA's CPU runtime refuses some of attention's gradients in bfloat16.
        return grad @ b.astype(grad.dtype).mT, a.astype(grad.dtype).mT @ grad
    grad = grad.astype(dtype)
    return _dot(grad, _transposed(b)), _dot(_transposed(a), grad)


def _transposed(x: jax.Array) -> jax.Array:
    """A real copy. XLA would fold a transpose into the matmul, which halves its speed on CPU."""
    return jax.lax.optimization_barrier(x.mT.ravel()).reshape(x.mT.shape)


matmul.defvjp(_matmul_forward, _matmul_backward)


class Linear(nn.Module):
    """A linear layer on `[rows, channels]` that multiplies in `matmul_dtype`."""

    features: int
    matmul_dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", _init, (x.shape[-1], self.features), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        return matmul(x, kernel, self.matmul_dtype) + bias


def attend(
    q: jax.Array, k: jax.Array, v: jax.Array, dtype: DTypeLike, mask: jax.Array | None = None
) -> jax.Array:
    """Attention of `q [N, Q, heads, size]` to `k` and `v [N, K, heads, size]`: `[N * Q, width]`.

    `mask [N, K]` is False for the keys to ignore.
    """
    n, _, heads, size = q.shape
    if _choose_fused(q, k, dtype, mask):
        y = fused_attention.attend(q.astype(dtype), k.astype(dtype), v.astype(dtype))
        return y.astype(q.dtype).reshape(-1, heads * size)
    q, k, v = (x.swapaxes(1, 2).reshape(n * heads, -1, size) for x in (q, k, v))
    logits = matmul(q * size**-0.5, k.mT, dtype)
    if mask is not None:
        logits = jnp.where(mask.repeat(heads, 0)[:, None], logits, -1e9)
    weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    # Dividing after the matmul touches `size` values per token, not one per pair of tokens.
    y = matmul(weights, v, dtype) / weights.sum(-1, keepdims=True)
    return y.reshape(n, heads, -1, size).swapaxes(1, 2).reshape(-1, heads * size)


def _choose_fused(q: jax.Array, k: jax.Array, dtype: DTypeLike, mask: jax.Array | None) -> bool:
    if mask is not None and jax.default_backend() == "gpu":
        obstacle: str | None = "padding is masked"
    else:
        obstacle = fused_attention.obstacle(q.shape, k.shape, dtype)
    if (kernels := _KERNELS.get()) is not None:
        kernels.append(f"XLA's matmuls (not cuDNN: {obstacle})" if obstacle else "cuDNN")
    return obstacle is None


@contextlib.contextmanager
def recorded_kernels() -> Iterator[list[str]]:
    """A list that gets the name of the kernel for each `attend` traced inside the block."""
    kernels: list[str] = []
    token = _KERNELS.set(kernels)
    try:
        yield kernels
    finally:
        _KERNELS.reset(token)


def gelu(x: jax.Array) -> jax.Array:
    """The exact GELU. JAX's goes through `erfc`, which takes twice as long on CPU."""
    return x * (0.5 + 0.5 * jax.lax.erf(x * 0.5**0.5))
