import math

import jax
import numpy as np
import pytest

from models.layers import DeformableConvNorm, LearntUpsample, resize, stock
from models.layers.deformable import deformable_conv

RNG = np.random.default_rng(0)
X, KERNEL = RNG.normal(size=(2, 5, 6, 3)), RNG.normal(size=(3, 3, 3, 4))
INPUTS = X, RNG.normal(0, 2, (2, 5, 6, 9, 2)), RNG.random((2, 5, 6, 9)), KERNEL


def by_loops(x, offsets, masks, kernel):
    y = np.zeros((*x.shape[:3], kernel.shape[-1]))
    for n, i, j, tap in np.ndindex(masks.shape):
        row, column = offsets[n, i, j, tap] + (i + tap // 3 - 1, j + tap % 3 - 1)
        for r in (math.floor(row), math.floor(row) + 1):
            for c in (math.floor(column), math.floor(column) + 1):
                if 0 <= r < x.shape[1] and 0 <= c < x.shape[2]:
                    share = (1 - abs(row - r)) * (1 - abs(column - c)) * masks[n, i, j, tap]
                    y[n, i, j] += share * x[n, r, c] @ kernel[tap // 3, tap % 3]
    return y


def test_value_equals_plain_loops():
    np.testing.assert_allclose(jax.jit(deformable_conv)(*INPUTS), by_loops(*INPUTS), atol=1e-4)


@pytest.mark.parametrize("which", range(4), ids=["x", "offsets", "masks", "kernel"])
def test_gradient_equals_finite_differences(which):
    rng = np.random.default_rng(which)
    weights, direction = rng.normal(size=(2, 5, 6, 4)), rng.normal(size=INPUTS[which].shape)
    gradient = jax.jit(jax.grad(lambda *inputs: (deformable_conv(*inputs) * weights).sum(), which))(
        *INPUTS
    )

    def moved(step):
        inputs = [x + step * direction if i == which else x for i, x in enumerate(INPUTS)]
        return (by_loops(*inputs) * weights).sum()

    assert (gradient * direction).sum() == pytest.approx((moved(1e-7) - moved(-1e-7)) / 2e-7, 1e-3)


def test_a_fresh_layer_is_half_a_convolution_whose_offsets_can_learn():
    x, layer = X.astype("f"), DeformableConvNorm(4)
    variables = layer.init(jax.random.key(0), x)
    plain = stock.conv(x, variables["params"]["kernel"], stock.Window(3, 1, 1))
    np.testing.assert_allclose(layer.apply(variables, x), np.maximum(plain / 2, 0), atol=1e-5)
    gradient = jax.jit(jax.grad(lambda v: layer.apply(v, x).sum()))(variables)
    assert gradient["params"]["moves"]["bias"].all()


@pytest.mark.parametrize("factor", [2, 4])
def test_learnt_upsampling_is_a_transposed_convolution_that_starts_bilinear(factor):
    x, layer = X.astype("f"), LearntUpsample(factor)
    inner = np.s_[:, factor:-factor, factor:-factor]
    fresh, _ = layer.init_with_output(jax.random.key(0), x)
    np.testing.assert_allclose(fresh[inner], resize(x, fresh.shape[1:3])[inner], atol=1e-5)
    kernel = RNG.normal(size=(2 * factor, 2 * factor, 3)).astype("f")
    dense = kernel[..., None] * np.eye(3, dtype="f")
    expected = stock.conv_transpose(x, dense, stock.Window(2 * factor, factor, factor // 2))
    np.testing.assert_allclose(layer.apply({"params": {"kernel": kernel}}, x), expected, atol=1e-5)
