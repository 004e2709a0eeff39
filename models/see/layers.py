"""Recurrent layers, and the blocks of the published networks."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from models.layers import BatchNorm, Conv, max_pool

State = tuple[jax.Array, jax.Array]


class LSTM(nn.Module):
    """An LSTM with a zero initial state. Inputs are projected for all steps outside the loop."""

    width: int

    def setup(self) -> None:
        self.project = nn.Dense(4 * self.width, precision="highest")
        shape = (self.width, 4 * self.width)
        self.kernel = self.param("kernel", nn.initializers.lecun_normal(), shape, jnp.float32)

    def __call__(self, x: jax.Array, steps: int = 0, reverse: bool = False) -> jax.Array:
        """`x [N, S, C]` to `[N, S, width]`. With `steps`, `x [N, C]` is the input of each step."""
        gates = self.project(x)
        gates = jnp.broadcast_to(gates, (steps, *gates.shape)) if steps else gates.swapaxes(0, 1)
        kernel, zeros = self.kernel, jnp.zeros((len(x), self.width), gates.dtype)

        def advance(state: State, gates: jax.Array) -> tuple[State, jax.Array]:
            gates += jnp.matmul(state[1], kernel, precision="highest")
            input_gate, forget, output_gate, new = jnp.split(gates, 4, -1)
            cell = nn.sigmoid(forget + 1) * state[0] + nn.sigmoid(input_gate) * jnp.tanh(new)
            output = nn.sigmoid(output_gate) * jnp.tanh(cell)
            return (cell, output), output

        order = slice(None, None, -1 if reverse else 1)  # A reverse scan has no ONNX form.
        return jax.lax.scan(advance, (zeros, zeros), gates[order])[1][order].swapaxes(0, 1)


class Unit(nn.Module):
    """A biased convolution and batch norm."""

    width: int
    size: int = 3
    stride: int = 1

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = Conv(self.width, self.size, self.stride, name="conv")(x)
        return BatchNorm(epsilon=2e-5, name="norm")(x)


class ResidualBlock(nn.Module):
    """SEE's two-convolution block, which has a shortcut only if it changes the width."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = Unit(self.width, name="unit2")(nn.relu(Unit(self.width, name="unit1")(x)))
        if x.shape[-1] != self.width:
            y += Unit(self.width, 1, name="shortcut")(x)
        return nn.relu(y)


def halve(x: jax.Array) -> jax.Array:
    """Max pooling that rounds an odd side up. `x` must not be negative."""
    return max_pool(jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0))), 2, 2)
