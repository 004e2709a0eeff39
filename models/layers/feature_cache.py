"""Marking the outputs of frozen layers, which the trainer may compute once and keep."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

#: The variable collection that holds the kept arrays.
FEATURES = "features"


def cached(module: nn.Module, name: str, compute: Callable[[], jax.Array]) -> jax.Array:
    """The result of `compute`, without a gradient, or its kept copy if the trainer passes one.

    It must have the batch as its first axis, and depend only on the inputs and on frozen weights.
    A float32 result is kept as float16.
    """
    if module.has_variable(FEATURES, name):
        kept: jax.Array = module.get_variable(FEATURES, name)
        return kept.astype(jnp.float32) if kept.dtype == jnp.float16 else kept
    value = jax.lax.stop_gradient(compute())
    if module.is_mutable_collection(FEATURES) and not module.is_initializing():
        kept = value.astype(jnp.float16) if value.dtype == jnp.float32 else value
        module.put_variable(FEATURES, name, kept)
    return value
