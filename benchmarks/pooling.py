"""Position-sensitive pooling as matmuls, which FCIS uses, against an integral image."""

import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from models.fcis.pooling import BINS, GROUPS, bin_edges, pool
from trainers import backend

# Cells (height, width), regions and channels.
CASES = {
    "generated scenes": ((16, 16), 32, 14),
    "one class": ((18, 22), 32, 4),
    "sbd": ((38, 63), 128, 42),
}
ROUNDS = 7


def by_integral(maps: jax.Array, regions: jax.Array, cells: jax.Array) -> jax.Array:
    sums = jnp.pad(maps.cumsum(0).cumsum(1), [(1, 0), (1, 0), (0, 0), (0, 0), (0, 0)])
    top, bottom = (
        x.astype(int)[:, :, None] for x in bin_edges(regions[:, 1], regions[:, 3], cells[1])
    )
    left, right = (
        x.astype(int)[:, None] for x in bin_edges(regions[:, 0], regions[:, 2], cells[0])
    )
    group = np.arange(BINS) * GROUPS // BINS

    def at(y: jax.Array, x: jax.Array) -> jax.Array:
        return sums.at[y, x, group[:, None], group].get(mode="promise_in_bounds")

    total = at(bottom, right) - at(top, right) - at(bottom, left) + at(top, left)
    return total / jnp.maximum((bottom - top) * (right - left), 1)[..., None]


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
            forms = [jax.jit(wrap(form)) for form in (pool, by_integral)]
            first, second = (np.asarray(form(*inputs)) for form in forms)
            np.testing.assert_allclose(first, second, atol=1e-3 * np.abs(first).max())
            times = np.zeros((ROUNDS, len(forms)))
            for turn, index in np.ndindex(times.shape):
                began = time.perf_counter()
                jax.block_until_ready(forms[index](*inputs))
                times[turn, index] = 1000 * (time.perf_counter() - began)
            matmuls, integral = np.median(times, 0)
            print(f"{name}, {kind}: matmuls {matmuls:.1f} ms, integral image {integral:.1f} ms")
