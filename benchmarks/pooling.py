"""Position-sensitive pooling as matmuls against an integral image."""

import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from models.fcis.pooling import GROUPS, by_integral, by_matmuls
from trainers.distributed import backend

# Cells (height, width), regions and channels.
CASES = {
    "generated scenes": ((16, 16), 32, 14),
    "one class": ((18, 22), 32, 4),
    "sbd": ((38, 63), 128, 42),
}
ROUNDS = 7


def with_gradient(form: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    return jax.grad(lambda *inputs: jnp.square(form(*inputs)).sum())


if __name__ == "__main__":
    backend.keep_freed_memory()
    rng = np.random.default_rng(0)
    for name, (grid, count, channels) in CASES.items():
        maps = rng.normal(size=(*grid, GROUPS, GROUPS, channels)).astype(np.float32)
        corners = np.sort(rng.random((count, 2, 2)), 1) * grid[::-1]
        inputs = jax.device_put((maps, corners.reshape(-1, 4), np.array(grid[::-1])))
        for kind, wrap in (("forward", lambda form: form), ("with gradient", with_gradient)):
            forms = [jax.jit(wrap(form)) for form in (by_matmuls, by_integral)]
            first, second = (np.asarray(form(*inputs)) for form in forms)
            np.testing.assert_allclose(first, second, atol=1e-3 * np.abs(first).max())
            times = np.zeros((ROUNDS, len(forms)))
            for turn, index in np.ndindex(times.shape):
                began = time.perf_counter()
                jax.block_until_ready(forms[index](*inputs))
                times[turn, index] = 1000 * (time.perf_counter() - began)
            matmuls, integral = np.median(times, 0)
            print(f"{name}, {kind}: matmuls {matmuls:.1f} ms, integral image {integral:.1f} ms")
