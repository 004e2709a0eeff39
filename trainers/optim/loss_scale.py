"""Loss scaling, which keeps float16 gradients from rounding to zero."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

_FIRST_DYNAMIC_SCALE = 2.0**15
_GROWTH_INTERVAL = 1000


class LossScale(NamedTuple):
    value: jax.Array
    finite_steps: jax.Array  # Since the scale last changed.

    @classmethod
    def create(cls, setting: float | str | None) -> Self:
        """The initial state for a `train.loss_scale` setting. None gives a scale of 1."""
        value = _FIRST_DYNAMIC_SCALE if setting == "dynamic" else setting or 1
        return cls(jnp.asarray(value, jnp.float32), jnp.zeros((), jnp.int32))

    def adapted(self, finite: jax.Array) -> Self:
        """The next state: halved after an overflow, doubled after 1000 steps without one."""
        stretch = jnp.where(finite, self.finite_steps + 1, 0)
        grown = jnp.where(stretch == _GROWTH_INTERVAL, self.value * 2, self.value)
        value = jnp.clip(jnp.where(finite, grown, self.value / 2), 1, 2.0**24)
        return type(self)(value, stretch % _GROWTH_INTERVAL)
