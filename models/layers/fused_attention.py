"""cuDNN's fused attention, which never stores the weights of all pairs of tokens."""

import functools

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from models.layers.batch_sharding import shard_by_image


def attend(q: jax.Array, k: jax.Array, v: jax.Array) -> jax.Array:
    """For `q [N, Q, heads, size]`, and `k` and `v [N, K, heads, size]`, in half precision."""
    n, queries, keys = len(q), q.shape[1], k.shape[1]
    operands = [q, k, v]
    if queries % 2 or keys % 2:  # JAX refuses the gradient for an odd number of tokens.
        operands = [jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, 0), (0, 0))) for x in operands]
        operands += [jnp.full(n, count, jnp.int32) for count in (queries, keys)]
    # JAX's partitioner needs all of them sharded alike, but does nothing to make them so.
    q, k, v, *lengths = shard_by_image(*operands)
    query_lengths, key_lengths = lengths or (None, None)
    y = jax.nn.dot_product_attention(
        q,
        k,
        v,
        query_seq_lengths=query_lengths,
        key_value_seq_lengths=key_lengths,
        implementation="cudnn",
    )
    return shard_by_image(y)[0][:, :queries]


def obstacle(queries: tuple[int, ...], keys: tuple[int, ...], dtype: DTypeLike) -> str | None:
    """Why `attend` cannot take operands of such shapes here, or None if it can."""
    if jax.default_backend() != "gpu":
        return "it needs a GPU"
    if jnp.dtype(dtype).itemsize != 2:
        return "it needs half precision"
    return _compile_error(queries[1:], keys[1:], jnp.dtype(dtype))


@functools.cache
def _compile_error(queries: tuple[int, ...], keys: tuple[int, ...], dtype: DTypeLike) -> str | None:
    """Compiles the kernel and its gradient for one image."""
    gradients = jax.grad(lambda *x: attend(*x).astype(jnp.float32).sum(), (0, 1, 2))
    operands = (jax.ShapeDtypeStruct((1, *shape), dtype) for shape in (queries, keys, keys))
    try:
        jax.jit(gradients).lower(*operands).compile()
    except Exception as error:  # Its limits on GPUs, versions and shapes raise several kinds.
        first_line = str(error).strip().partition("\n")[0]
        return first_line.rstrip(".") or type(error).__name__
    return None
