"""cuDNN's fused attention, which never stores the weights of all pairs of tokens."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike


def attend(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    """For `q [N, Q, heads, size]`, and `k` and `v [N, K, heads, size]`, in half precision."""
    return jax.nn.dot_product_attention(q, k, v, implementation="cudnn")


@functools.cache
def is_available(queries: tuple[int, ...], keys: tuple[int, ...], dtype: DTypeLike) -> bool:
    """Whether this GPU and cuDNN compile it, with its gradients, for operands of such shapes."""
    if jax.default_backend() != "gpu" or jnp.dtype(dtype).itemsize != 2:
        return False
    gradients = jax.grad(lambda *x: attend(*x).astype(jnp.float32).sum(), (0, 1, 2))
    operands = (jax.ShapeDtypeStruct(shape, dtype) for shape in (queries, keys, keys))
    try:
        jax.jit(gradients).lower(*operands).compile()
    except Exception:  # Its limits on GPUs, versions and shapes raise several kinds.
        return False
    return True
