"""Makes float32 mean float32 in matmuls and convolutions.

By default a GPU rounds their float32 operands to TF32's 11 bits, and a TPU to bfloat16's 8. A
network that is content with fewer bits casts its operands instead.
"""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike


def exact(dtype: DTypeLike) -> jax.lax.Precision | None:
    """The `precision` that keeps every bit of operands of `dtype`."""
    return jax.lax.Precision.HIGHEST if jnp.dtype(dtype).itemsize >= 4 else None
